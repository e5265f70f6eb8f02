"""Ranks sum their gradients, which makes sense only at the same weights and on the same batch."""

from typing import Any

import numpy as np

from bptt.gradients import Batch, Network
from bptt.training.ranks import Ranks

ROUNDING = 0.01  # Of a batch's deviation. Unlike machines may prepare the same data a little apart.


def start_alike(ranks: Ranks, net: Network, first: Batch, settings: dict[str, Any]) -> None:
    """Give every rank the weights of rank 0, and refuse ranks whose `first` batch is another."""
    batch = net.checked(first)
    x = net.engine.to_numpy(batch.x)
    if batch.lengths is not None:
        x = x[np.arange(x.shape[1]) < batch.lengths[:, None]]
    sizes = {"the number of weights": net.weight_count, "the first batch's shape": x.shape}
    ranks.check_alike(settings | sizes)

    x = np.nan_to_num(x.astype(float), posinf=0, neginf=0)
    distance = np.abs(x - ranks.from_first(x)).sum()
    differ = ranks.from_all(bool(x.size and distance > ROUNDING * x.size * x.std()))
    if any(differ):
        raise ValueError(
            f"The first batch of rank {differ.index(True)} is not that of rank 0. Give every rank "
            "all the data, in the same order: each takes its own share of a batch's rows."
        )
    net.load_state_dict({name: ranks.from_first(w) for name, w in net.state_dict().items()})
