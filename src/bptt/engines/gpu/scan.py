"""One layer on the GPU: the products over all steps at once, and a launch for each direction.

Here arrays are time-major and in *running order*: for the second direction, each row is turned
round within its own length. So the kernels know only one direction.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines.contract import Scan, Weights
from bptt.engines.gpu.card import INTERPRETED, upload, wants_exact
from bptt.engines.gpu.launching import prepare


class Order(NamedTuple):
    """How one direction reads the batch."""

    reverse: bool
    lengths: Tensor | None  # int32 (batch,)
    resets: Tensor | None  # int8 (time, batch), in running order
    sources: Tensor | None  # (time, batch, 1): where each step comes from, in a ragged reversal

    def turned(self, values: Tensor) -> Tensor:
        """From time to running order, or back."""
        if not self.reverse:
            return values
        if self.sources is None:
            return values.flip(0)
        return values.gather(0, self.sources.expand_as(values))


class Direction(NamedTuple):
    order: Order
    x: Tensor  # (time, batch, inputs)
    states: Tensor  # (time + 1, batch, states, H), the first state first
    saved: Any  # (time, batch, saved, H), if there is a tape


class Tape(NamedTuple):
    directions: list[Direction]
    real: Tensor | None  # (time, batch, 1), false in the padding
    exact: bool


def _orders(x: Tensor, lengths: Any, resets: Any, directions: int) -> list[Order]:
    """Worked out on the host, where the lengths are, so that the card is never waited for."""
    on_card = None if lengths is None else upload(lengths.astype(np.int32), x.device)
    marks = None if resets is None else upload(resets.T.astype(np.int8), x.device)
    orders = [Order(False, on_card, marks, None)]
    if directions == 2:
        sources = None
        if lengths is not None or resets is not None:
            steps, ends = np.arange(len(x))[:, None], len(x) if lengths is None else lengths
            times = np.where(steps < ends, ends - 1 - steps, steps)
            sources = None if lengths is None else upload(times[:, :, None], x.device)
        if resets is not None:  # Read backward, a sequence begins just before the next one's start.
            after = np.take_along_axis(np.roll(resets.T, -1, axis=0), times, axis=0) & (steps > 0)
            marks = upload(after.astype(np.int8), x.device)
        orders.append(Order(True, on_card, marks, sources))
    return orders


class Blocks(NamedTuple):
    """Where a weight's blocks lie among the slots.

    cuBLAS reads the gradient of the whole run of slots in place. It is then the weights that are
    put in order, as they are far smaller.
    """

    columns: slice
    slots: int  # In that run.
    places: Tensor  # Each block's place in it.
    in_order: bool

    def spread(self, weight: Tensor) -> Tensor:
        """For each slot, the sum of the blocks that feed it."""
        if self.in_order:
            return weight
        blocks = weight.unflatten(0, (len(self.places), -1))
        slots = weight.new_zeros(self.slots, *blocks.shape[1:])
        return slots.index_add_(0, self.places, blocks).flatten(0, 1)

    def picked(self, slots: Tensor) -> Tensor:
        """For each block, the gradient of the slot that it feeds."""
        if self.in_order:
            return slots
        return slots.unflatten(0, (self.slots, -1)).index_select(0, self.places).flatten(0, 1)


@cache
def _blocks(slots: tuple[int, ...], hidden: int, device: torch.device) -> Blocks:
    low, high = min(slots), max(slots) + 1
    places, in_order = torch.tensor(slots, device=device) - low, slots == tuple(range(low, high))
    return Blocks(slice(low * hidden, high * hidden), high - low, places, in_order)


class GpuScan(Scan):
    def __init__(self, cell: Cell, directions: Sequence[Weights]) -> None:
        self.cell, self.hidden = cell, directions[0].hidden.shape[1]
        # One launch copies them all. Launches, not arithmetic, bound a small layer.
        copies = torch._foreach_mul([w.contiguous() for own in directions for w in own], 1.0)
        self.weights = [Weights(*copies[i : i + 4]) for i in range(0, len(copies), 4)]
        if INTERPRETED:  # NumPy, which does its arithmetic, has no bfloat16.
            self.weights = [w._replace(hidden=w.hidden.float()) for w in self.weights]

    def forward(
        self, x: Tensor, state: Tensor, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Tensor, Any]:
        cell, hidden, (batch, time, _) = self.cell, self.hidden, x.shape
        batch_major, exact, x = x.is_contiguous(), wants_exact(x.dtype), x.transpose(0, 1)
        orders, real = _orders(x, lengths, resets, len(self.weights)), None
        if lengths is None:
            x = x.clone(memory_format=torch.contiguous_format) if keep else x.contiguous()
        else:  # 0 * NaN in the padding would poison the gradient of U.
            real = upload(np.arange(time)[:, None, None] < lengths[:, None], x.device)
            x = torch.where(real, x, 0).contiguous()

        kept, outputs = [], []
        for d, (order, w) in enumerate(zip(orders, self.weights, strict=True)):
            own, carried = order.turned(x), state.select(1, d)
            states = x.new_empty(time + 1, batch, cell.states, hidden)
            saved = x.new_empty(time, batch, cell.saved, hidden) if keep else None
            states[0] = carried.transpose(0, 1)
            if batch and time:
                projected = torch.nn.functional.linear(own, w.input)
                arrays = projected, w.input_bias, w.hidden_bias, w.hidden, states, saved
                launch = prepare(cell, state, exact, False)
                launch(arrays, carried, order.lengths, order.resets, time)
            kept.append(Direction(order, own, states, saved))
            outputs.append(order.turned(states[1:, :, 0]))
        if batch_major:  # y is a copy in any case, so it may as well be laid out as x is.
            y = torch.cat([output.transpose(0, 1) for output in outputs], 2)
        else:
            y = torch.cat(outputs, 2).transpose(0, 1)
        return y, Tape(kept, real, exact) if keep else None

    def backward(self, tape: Any, dy: Tensor, d_state: Tensor) -> tuple[list[Weights], Tensor]:
        cell, hidden, (batch, time, _) = self.cell, self.hidden, dy.shape
        by_input = _blocks(cell.input_slots, hidden, dy.device)
        by_hidden = _blocks(cell.hidden_slots, hidden, dy.device)
        grads, dxs = [], []
        for d, own_dy in enumerate(dy.transpose(0, 1).chunk(len(self.weights), 2)):
            (order, x, states, saved), w = tape.directions[d], self.weights[d]
            d_pres = dy.new_empty((time + 1) * batch, cell.slots * hidden)  # The last step is idle.
            d_bias = dy.new_empty(batch if time else 0, cell.slots * hidden, dtype=torch.float32)
            if batch and time:
                arrays = order.turned(own_dy).contiguous(), d_pres, d_bias, w.hidden, states, saved
                launch = prepare(cell, d_state, tape.exact, True)
                launch(arrays, d_state.select(1, d), order.lengths, order.resets, time)

            h = states[:-1, :, 0]
            if order.resets is not None:
                h = torch.where(order.resets[:, :, None] == 0, h, 0)
            d_input = d_pres[: time * batch, by_input.columns]
            d_hidden = d_pres[: time * batch, by_hidden.columns]
            d_bias = d_bias.sum(0).to(dy.dtype)
            grads.append(
                Weights(
                    by_input.picked(d_input.T @ x.flatten(0, 1)),  # sum_t d_t x_t^T
                    by_hidden.picked(d_hidden.T @ h.flatten(0, 1)),  # sum_t d_t h_{t-1}^T
                    by_input.picked(d_bias[by_input.columns]),
                    by_hidden.picked(d_bias[by_hidden.columns].clone()),
                )
            )
            dxs.append(order.turned((d_input @ by_input.spread(w.input)).view(x.shape)))
        return grads, sum(dxs[1:], dxs[0]).transpose(0, 1)

    def read(self, tape: Any) -> Tensor:
        directions = []
        for order, _, states, saved in tape.directions:
            values = order.turned(torch.cat([states[1:], saved], 2).flatten(2))
            directions.append(values if tape.real is None else torch.where(tape.real, values, 0))
        count = self.cell.states + self.cell.saved
        return torch.stack(directions).unflatten(3, (count, self.hidden)).permute(3, 0, 2, 1, 4)
