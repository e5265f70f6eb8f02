"""One layer's two passes, from tensors to an engine and back.

An operator can return only tensors, and a tape is an engine's own object. So the forward pass
returns a *ticket*, a small tensor whose storage carries the tape: PyTorch then frees the tape
just when it would free a saved tensor. A copy of a ticket carries none, and the backward pass
then runs the forward pass again.
"""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bptt.cells import GRU_CELL, LSTM_CELL, Cell, elman
from bptt.engines import Weights
from bptt.nn.initial import weight_shapes
from bptt.torch import on_cpu

# An operator takes a cell by name. These are torch.nn's names; users' cells are added.
CELLS = {"RNN_TANH": elman("tanh"), "RNN_RELU": elman("relu"), "GRU": GRU_CELL, "LSTM": LSTM_CELL}
DTYPES = {getattr(torch, name): name for name in ("float32", "float64", "bfloat16", "float16")}


class Kept(NamedTuple):
    """What a ticket carries."""

    runner: Any  # The module `on_cpu` or `on_gpu`.
    tape: Any
    shapes: list[Any]  # Of x, y, each weight and each array of the state.
    dtype: torch.dtype
    device: torch.device


def register(cell: Cell) -> str:
    """The name by which the operators know this cell."""
    name = next((name for name, known in CELLS.items() if known == cell), None)
    name = name or f"{cell.name} {len(CELLS)} with {cell.states} states"
    CELLS[name] = cell
    return name


def forward(
    x: Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    resets: Tensor | None,
    cell: str,
    directions: int,
    batch_first: bool,
    keep: bool,
) -> list[Tensor]:
    """y, each array of the last state, and a ticket. An empty `state` means zeros."""
    runner, known = _runner(x), CELLS[cell]
    if DTYPES.get(x.dtype) not in runner.ENGINE.dtypes:
        raise ValueError(
            f"On {x.device}, dtype must be one of {runner.ENGINE.dtypes}, not {x.dtype}."
        )
    (*leading, features), hidden = x.shape, weights[1].shape[-1]
    shape = directions, leading[0 if batch_first else 1], hidden
    matrices = weight_shapes(known, features, hidden)[: len(weights) // directions] * directions
    _check_tensors(x, [*state, *weights], [shape] * len(state) + matrices)
    if len(leading) != 2 or len(state) not in (0, known.states):
        raise ValueError(f"x must have three axes, and the state {known.states} arrays or none.")

    each = _by_direction(weights, directions)
    outputs, tape = runner.forward(known, each, x, batch_first, state, shape, lengths, resets, keep)
    ticket: Any = torch.from_numpy(np.zeros(1, np.uint8))
    if keep:
        shapes = [x.shape, outputs[0].shape, *matrices, *[shape] * known.states]
        ticket.untyped_storage().kept = Kept(runner, tape, shapes, x.dtype, x.device)
    return [*outputs, ticket]


def backward(
    d_outputs: list[Tensor | None],
    ticket: Any,
    x: Tensor,
    state: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    resets: Tensor | None,
    cell: str,
    directions: int,
    batch_first: bool,
) -> list[Tensor]:
    """From the gradients of y and the last state, None for zeros, those of x, state and weights."""
    if not hasattr(ticket.untyped_storage(), "kept"):
        layer = x, state, weights, lengths, resets, cell, directions, batch_first
        ticket = forward(*layer, keep=True)[-1]
    kept = ticket.untyped_storage().kept
    # The dispatcher leaves these as they come, and a lazy zero has no memory for a kernel to read.
    dy, *d_last = [None if d is None or d._is_zerotensor() else d.resolve_neg() for d in d_outputs]
    dy = x.new_zeros(kept.shapes[1]) if dy is None else dy
    _check_tensors(kept, [x, dy, *weights, *d_last], kept.shapes)
    each = _by_direction(weights, directions)
    dx, d_state, grads = kept.runner.backward(kept.tape, each, x, dy, d_last, kept.shapes[-1])
    d_weights = [d for own in grads for d in own[: len(weights) // directions]]
    return [dx, *(d_state if state else ()), *d_weights]


def _runner(x: Tensor) -> Any:
    if x.is_cpu:
        return on_cpu
    if x.is_cuda:
        return _on_gpu()
    raise ValueError(
        f"bptt.torch runs on CPU and CUDA tensors, not {x.device.type}. Use torch.nn there."
    )


@cache
def _on_gpu() -> Any:
    """Imported on first use, since it needs Triton and a card."""
    return import_module("bptt.torch.on_gpu")


def _by_direction(weights: list[Tensor], directions: int) -> list[Weights]:
    """Contiguous, and with zeros for the biases of a layer that has none."""
    weights, count = [weight.contiguous() for weight in weights], len(weights) // directions
    each = [weights[i : i + count] for i in range(0, len(weights), count)]
    if count == 2:
        each = [own + [matrix.new_zeros(len(matrix)) for matrix in own] for own in each]
    return [Weights(*own) for own in each]


def _check_tensors(like: Any, tensors: list[Any], shapes: list[Any]) -> None:
    """The kernels take raw addresses, and anyone can assign to a module's weights."""
    dtype, place = like.dtype, like.device
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor is not None and (
            tensor.shape != shape or tensor.dtype != dtype or tensor.device != place
        ):
            raise ValueError(
                f"For this call, the input, a weight, state or gradient must be {tuple(shape)} "
                f"of {dtype} on {place}, not {tuple(tensor.shape)} of {tensor.dtype} on "
                f"{tensor.device}."
            )
