"""The same two passes as `on_cpu` has, on CUDA tensors.

Autograd keeps x and the weights, and sees any change to them, so the engine need copy neither.
"""

from typing import Any

import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines import Weights, get_engine
from bptt.engines.gpu import passes
from bptt.engines.gpu.card import capturing, on_card
from bptt.engines.gpu.scan import rows_on
from bptt.nn import checks

ENGINE = get_engine("gpu")


def forward(
    cell: Cell,
    weights: list[Weights],
    x: Tensor,
    batch_first: bool,
    state: list[Tensor],
    shape: tuple[int, int, int],
    lengths: Tensor | None,
    resets: Tensor | None,
    keep: bool,
) -> tuple[list[Tensor], Any]:
    with torch.cuda.device(x.get_device()):
        if lengths is not None or resets is not None:
            sizes = shape[1], x.shape[1 if batch_first else 0]
            marks = checks.reset_marks(ENGINE, resets, *sizes)
            lengths, resets = rows_on(x.device, _checked_lengths(lengths, *sizes), marks)
        first = _contiguous(state) or [None] * cell.states
        last = tuple([x.new_empty(shape) for _ in first])
        y, tape = passes.forward(cell, weights, x, batch_first, first, last, lengths, resets, keep)
    return [y, *last], tape


def backward(
    tape: Any, weights: list[Weights], x: Tensor, dy: Tensor, d_last: list, shape: tuple
) -> tuple[Tensor, tuple[Tensor, ...], list[Any]]:
    d_first = tuple([x.new_empty(shape) for _ in d_last])
    with torch.cuda.device(x.get_device()):
        grads, dx = passes.backward(tape, weights, x, dy, _contiguous(d_last), d_first)
    return dx.contiguous(), d_first, grads


def _contiguous(parts: list[Any]) -> list[Any]:
    return [None if part is None else part.contiguous() for part in parts]


def _checked_lengths(lengths: Tensor | None, batch: int, time: int) -> Any:
    """Nothing can be read while a graph is captured, so the card checks them at each replay."""
    if lengths is None or not (capturing() and on_card(lengths)):
        return checks.row_lengths(ENGINE, lengths, batch, time)
    checks.row_lengths(ENGINE, torch.zeros_like(lengths, device="cpu"), batch, time)
    inside = lengths.clamp(0, time)
    torch._assert_async((inside == lengths).all(), "lengths must be from 0 to the steps of x.")
    return inside
