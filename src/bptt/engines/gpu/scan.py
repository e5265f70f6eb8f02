"""The two passes as a `Scan`, which must outlive any change to x and the weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines.contract import Scan, Weights
from bptt.engines.gpu import passes
from bptt.engines.gpu.card import on_card, upload


def rows_on(device: torch.device, lengths: Any, resets: Any) -> tuple[Any, Any]:
    """Checked lengths and resets, from the host or the card, as the passes take them."""
    if isinstance(lengths, np.ndarray):
        lengths = upload(lengths.astype(np.int32), device)
    elif lengths is not None:
        lengths = lengths.to(device, torch.int32).contiguous()
    if isinstance(resets, Tensor) and not on_card(resets):
        resets = resets.numpy()
    if isinstance(resets, np.ndarray):
        resets = upload(resets, device)
    return lengths, None if resets is None else resets.to(device)


class GpuScan(Scan):
    def __init__(self, cell: Cell, directions: Sequence[Weights]) -> None:
        # One launch copies them all.
        copies = torch._foreach_mul([w.contiguous() for own in directions for w in own], 1.0)
        self.cell = cell
        self.weights = [Weights(*copies[i : i + 4]) for i in range(0, len(copies), 4)]

    def forward(
        self, x: Tensor, state: Tensor, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Tensor, Any]:
        batch_first = x.is_contiguous()  # y is a copy anyway, so it is laid out as x is.
        x, parts = x if batch_first else x.transpose(0, 1), state.unbind()
        rows = rows_on(x.device, lengths, resets)
        y, tape = passes.forward(self.cell, self.weights, x, batch_first, parts, parts, *rows, keep)
        kept = tape and (tape, x.clone() if tape.directions[0].x is None else None)
        return y if batch_first else y.transpose(0, 1), kept

    def backward(self, tape: Any, dy: Tensor, d_state: Tensor) -> tuple[list[Weights], Tensor]:
        (tape, x), parts = tape, d_state.unbind()
        dy = dy if tape.batch_first else dy.transpose(0, 1)
        grads, dx = passes.backward(tape, self.weights, x, dy, parts, parts)
        return grads, dx if tape.batch_first else dx.transpose(0, 1)

    def read(self, tape: Any) -> Tensor:
        directions = []
        for order, _, states, saved in tape[0].directions:
            values = order.turned(torch.cat([states[1:], saved], 2).flatten(2))
            directions.append(values if order.real is None else torch.where(order.real, values, 0))
        sizes = self.cell.states + self.cell.saved, self.weights[0].hidden.shape[1]
        return torch.stack(directions).unflatten(3, sizes).permute(3, 0, 2, 1, 4)
