"""One layer's two passes: the products over all steps at once, and a sweep for each direction.

A short layer takes less time on the card than its launches take on the host, so nothing here is
copied or filled unless it must be. A tape keeps no weights, and x only where that had to be put in
order or cleared: `backward` is given both again, as they were.

A state is a tensor of (directions, batch, hidden) for each of the cell's arrays, contiguous along
its last two axes. In one that is only read, None stands for zeros. Weights are contiguous.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines.contract import Weights
from bptt.engines.gpu.blocks import blocks_of
from bptt.engines.gpu.card import INTERPRETED, in_own_type, wants_exact
from bptt.engines.gpu.orders import Order, orders_of
from bptt.engines.gpu.sweep import sweep_for

Given = Sequence[Tensor | None]


class Direction(NamedTuple):
    order: Order
    x: Tensor | None  # (time, batch, inputs) in running order; None if the caller's x is just that.
    states: Tensor  # (time + 1, batch, states, hidden), the first state first
    saved: Any  # (time, batch, saved, hidden), if there is a tape


class Tape(NamedTuple):
    cell: Cell
    exact: bool
    batch_first: bool
    directions: list[Direction]


@in_own_type
def forward(
    cell: Cell,
    weights: Sequence[Weights],
    x: Tensor,
    batch_first: bool,
    first: Given,
    last: tuple[Tensor, ...],
    lengths: Tensor | None,
    resets: Tensor | None,
    keep: bool,
) -> tuple[Tensor, Tape | None]:
    """y, contiguous, with the same leading axes as x, and a tape. The last state goes to `last`."""
    given = x = x.transpose(0, 1) if batch_first else x
    (time, batch, _), hidden, exact = x.shape, last[0].shape[2], wants_exact(x.dtype)
    sweep = sweep_for(cell, batch, hidden, x.dtype, x.device, exact, False)
    orders = orders_of(time, lengths, resets, len(weights))
    if orders[0].real is not None:  # 0 * NaN in the padding would poison the gradient of U.
        x = torch.where(orders[0].real, x, 0)
    x = x.contiguous()

    kept, outputs = [], []
    for order, w in zip(orders, weights, strict=True):
        own = order.turned(x)
        projected = torch.nn.functional.linear(own, w.input)
        states = x.new_empty(time + 1, batch, cell.states, hidden)
        saved = x.new_empty(time, batch, cell.saved, hidden) if keep else None
        arrays = projected, w.input_bias, w.hidden_bias, _recurrent(w), states, saved
        sweep(arrays, first, last, order, time)
        kept.append(Direction(order, None if own is given else own, states, saved))
        step, row = states.stride()[:2]
        y = order.turned(states.as_strided((time, batch, hidden), (step, row, 1), step))
        outputs.append(y.transpose(0, 1) if batch_first else y)
    if len(outputs) == 1:
        y = outputs[0].clone(memory_format=torch.contiguous_format)
    else:
        y = torch.cat(outputs, 2).contiguous()
    return y, Tape(cell, exact, batch_first, kept) if keep else None


@in_own_type
def backward(
    tape: Tape,
    weights: Sequence[Weights],
    x: Any,
    dy: Tensor,
    d_last: Given,
    d_first: tuple[Tensor, ...],
) -> tuple[list[Weights], Tensor]:
    """The gradients of each direction's weights, and of x. The first state's goes to `d_first`.

    x is read only if the tape's first direction holds none.
    """
    cell, exact, batch_first, directions = tape
    dy = dy.transpose(0, 1) if batch_first else dy
    (time, batch, _), hidden, dtype, device = dy.shape, d_first[0].shape[2], dy.dtype, dy.device
    sweep = sweep_for(cell, batch, hidden, dtype, device, exact, True)
    by_input = blocks_of(cell.input_slots, hidden, device)
    by_hidden = blocks_of(cell.hidden_slots, hidden, device)
    positions, width = time * batch, cell.slots * hidden

    grads, dxs = [], []
    for d, own_dy in enumerate(dy.chunk(2, 2) if len(weights) == 2 else [dy]):
        (order, own, states, saved), w = directions[d], weights[d]
        if own is None:
            own = x.transpose(0, 1) if batch_first else x
        d_pres = dy.new_empty(positions + batch, width)  # The last step is read, and discarded.
        d_bias = dy.new_empty(batch, width, dtype=torch.float32)
        arrays = order.turned(own_dy).contiguous(), d_pres, d_bias, _recurrent(w), states, saved
        sweep(arrays, d_last, d_first, order, time)

        h = states.as_strided((positions, hidden), (cell.states * hidden, 1))
        if order.resets is not None:
            h = torch.where(order.resets.view(-1, 1) == 0, h, 0)
        d_input, d_hidden = [  # Each is (its slots * hidden, positions).
            d_pres.as_strided((blocks.width, positions), (1, width), blocks.start)
            for blocks in (by_input, by_hidden)
        ]
        dx = d_input.T.mm(by_input.spread(w.input)).view(own.shape)  # U^T d_t
        d_bias = d_bias.sum(0).to(dtype)
        whole = by_input.in_order and by_input.width == width
        grads.append(
            Weights(
                by_input.picked(d_input.mm(own.flatten(0, 1))),  # sum_t d_t x_t^T
                by_hidden.picked(d_hidden.mm(h)),  # sum_t d_t h_{t-1}^T
                d_bias if whole else d_bias.index_select(0, by_input.columns),
                d_bias.index_select(0, by_hidden.columns),
            )
        )
        dxs.append(order.turned(dx))
    dx = sum(dxs[1:], dxs[0])
    return grads, dx.transpose(0, 1) if batch_first else dx


def _recurrent(weights: Weights) -> Tensor:
    """NumPy, which does the interpreter's arithmetic, has no bfloat16."""
    return weights.hidden.float() if INTERPRETED else weights.hidden
