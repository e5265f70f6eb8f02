"""Refuse work that cannot fit in memory before it starts."""

import numpy as np

from bptt.engines import Array, Engine
from bptt.engines.host_memory import check_memory
from bptt.engines.threads import get_threads
from bptt.gradients import Network

__all__ = ["check_memory", "check_training_fits", "kept_on"]

MOST_WEIGHTS = 2_000_000_000
COPIES_OF_WEIGHTS = 12  # Packed twice, gradient, moments, average, best, and a checkpoint's copies.


def kept_on(engine: Engine, data: np.ndarray) -> Array:
    """Data that batches will be cut from, moved to the engine once and for all."""
    if (free := engine.free_memory()) is not None:
        check_memory(data.nbytes, "Keeping the data on the GPU", "Use the cpu engine.", free)
    return engine.asarray(data, data.dtype.name)


def check_training_fits(net: Network, batch: int, time: int) -> None:
    """Call this before the network's weights are first used, which is when they are allocated."""
    layer, itemsize = net.layer, net.itemsize
    weights = net.weight_count
    smaller = "Lower --hidden or --layers."
    if weights > MOST_WEIGHTS:
        raise ValueError(f"A network can have {MOST_WEIGHTS:,} weights, not {weights:,}. {smaller}")
    for_weights = itemsize * weights * (COPIES_OF_WEIGHTS + min(get_threads(), batch))
    check_memory(for_weights, f"Training {weights:,} weights", smaller)
    values = layer.num_layers * (layer.cell.states + layer.cell.saved + 3) * layer.output_size
    values += 3 * layer.input_size + (0 if net.pooling else net.outputs)
    what = f"Training on {batch:,} rows of {time:,} steps"
    remedy = "Lower --batch or --hidden, or use shorter sequences (for text, --truncate)."
    needed = for_weights + itemsize * values * batch * time
    check_memory(needed, what, remedy, net.engine.free_memory())
