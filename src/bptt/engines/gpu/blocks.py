"""Where a weight's blocks lie among the cell's slots."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


class Blocks:
    """cuBLAS reads the gradient of the whole run of slots in place, whatever their order.

    It is then the weights that are put in order, as they are far smaller.
    """

    def __init__(self, slots: tuple[int, ...], hidden: int, device: torch.device) -> None:
        low, high = min(slots), max(slots) + 1
        self.start, self.width = low * hidden, (high - low) * hidden  # Of that run.
        self.in_order = slots == tuple(range(low, high))
        columns = (np.array(slots)[:, None] * hidden + np.arange(hidden)).ravel()
        self.columns = torch.tensor(columns, device=device)  # For each row of the weight.
        self.places = torch.tensor(columns - self.start, device=device)
        one_to_one = sorted(slots) == [*range(low, high)]
        self.inverse = torch.tensor(columns.argsort(), device=device) if one_to_one else None

    def spread(self, weight: Tensor) -> Tensor:
        """For each slot of the run, the sum of the blocks that feed it."""
        if self.in_order:
            return weight
        if self.inverse is not None:
            return weight.index_select(0, self.inverse)
        return weight.new_zeros(self.width, weight.shape[1]).index_add_(0, self.places, weight)

    def picked(self, run: Tensor) -> Tensor:
        """For each block, the gradient of the slot that it feeds."""
        return run if self.in_order else run.index_select(0, self.places)


blocks_of = cache(Blocks)
