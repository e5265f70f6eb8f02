"""Refuse work that cannot fit in memory before it starts."""

import math
from pathlib import Path

import psutil

from bptt.engines.threads import CGROUP, get_threads
from bptt.gradients import Network

MOST_WEIGHTS = 2_000_000_000
COPIES_OF_WEIGHTS = 12  # Packed twice, gradient, moments, average, best, and a checkpoint's copies.


def available_memory() -> int:
    """The bytes that this process can still get, given the machine, a container and `ulimit -v`."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if hasattr(process, "rlimit"):
        caps = [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, getattr(used, "data", 0))]
        limits += [cap - taken for kind, taken in caps if (cap := process.rlimit(kind)[0]) > 0]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        if (path := Path(CGROUP / name)).exists() and (cap := path.read_text().strip()).isdecimal():
            limits.append(int(cap) - used.rss)
    return max(0, min(limits))


def check_memory(needed: float, what: str, remedy: str, free: int | None = None) -> None:
    if needed > 1e7 and needed > (available := available_memory() if free is None else free):
        raise MemoryError(
            f"{what} needs about {needed / 1e9:,.2f} GB of memory, but {available / 1e9:,.2f} GB "
            f"is available. {remedy}"
        )


def check_training_fits(net: Network, batch: int, time: int) -> None:
    """Call this before the network's weights are first used, which is when they are allocated."""
    layer, itemsize = net.layer, 8 if net.dtype == "float64" else 4
    weights = sum(map(math.prod, net.weight_shapes.values()))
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
