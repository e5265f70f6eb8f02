"""One layer's two passes, from tensors to an engine and back.

An operator can return only tensors, and a tape is an engine's own object. So the forward pass
returns a *ticket*, a small tensor whose storage carries the tape: PyTorch then frees the tape
just when it would free a saved tensor. A copy of a ticket carries none, and the backward pass
then runs the forward pass again.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bptt.cells import GRU_CELL, LSTM_CELL, Cell, elman
from bptt.engines import Weights, get_engine
from bptt.nn import checks
from bptt.nn.initial import weight_shapes
from bptt.torch.devices import Device, device_of

# An operator takes a cell by name. These are torch.nn's names; users' cells are added.
CELLS = {"RNN_TANH": elman("tanh"), "RNN_RELU": elman("relu"), "GRU": GRU_CELL, "LSTM": LSTM_CELL}
DTYPES = {getattr(torch, name): name for name in ("float32", "float64", "bfloat16", "float16")}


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
    device, count = device_of(x), CELLS[cell].states
    engine, dtype = get_engine(device.engine), DTYPES.get(x.dtype)
    if dtype not in engine.dtypes:
        raise ValueError(f"On {x.device}, dtype must be one of {engine.dtypes}, not {x.dtype}.")
    inputs = device.array(x) if batch_first else device.array(x).swapaxes(0, 1)
    (batch, time, features), hidden = inputs.shape, weights[1].shape[-1]
    shape = directions, batch, hidden
    matrices = weight_shapes(CELLS[cell], features, hidden)[: len(weights) // directions]
    _check_tensors(x, [*state, *weights], [shape] * len(state) + matrices * directions)
    rows = checks.row_lengths(engine, _on_host(lengths), batch, time)
    marks = checks.reset_marks(engine, _on_host(resets), batch, time)

    with device.running(x):
        arrays = [device.array(weight) for weight in weights]
        each = [arrays[i : i + len(matrices)] for i in range(0, len(arrays), len(matrices))]
        if len(matrices) == 2:
            each = [own + [engine.zeros((len(m),), dtype) for m in own] for own in each]
        scan = engine.scan(CELLS[cell], [Weights(*own) for own in each], keep)
        carried = _stacked(device, state, (count, *shape), dtype)
        y, tape = scan.forward(inputs, carried, rows, marks, keep)
    ticket: Any = torch.from_numpy(np.zeros(1, np.uint8))
    if keep:
        ticket.untyped_storage().kept = (
            scan,
            tape,
            (*x.shape[:2], directions * hidden),
            shape,
            dtype,
        )
    return [_sequence(device, y, batch_first), *_parts(device, carried), ticket]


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
    scan, tape, y_shape, shape, dtype = ticket.untyped_storage().kept
    device, (dy, *d_last) = device_of(x), d_outputs
    dy = x.new_zeros(y_shape) if dy is None else dy
    _check_tensors(x, [dy], [y_shape])
    dy = device.array(dy)
    with device.running(x):
        carried = _stacked(device, d_last, (CELLS[cell].states, *shape), dtype)
        grads, dx = scan.backward(tape, dy if batch_first else dy.swapaxes(0, 1), carried)
    d_weights = [device.tensor(d) for own in grads for d in own[: len(weights) // directions]]
    d_state = _parts(device, carried) if state else []
    return [_sequence(device, dx, batch_first), *d_state, *d_weights]


def _check_tensors(x: Tensor, tensors: list[Tensor], shapes: list[Any]) -> None:
    """The kernels take raw addresses, and anyone can assign to a module's weights."""
    dtype, place = x.dtype, x.device
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor.shape != shape or tensor.dtype != dtype or tensor.device != place:
            raise ValueError(
                f"For this input, a weight, state or gradient must be {shape} of {dtype} on "
                f"{place}, not {tuple(tensor.shape)} of {tensor.dtype} on {tensor.device}."
            )


def _on_host(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy(force=True)


def _stacked(device: Device, parts: list[Any], shape: tuple[int, ...], dtype: str) -> Any:
    stacked = get_engine(device.engine).zeros(shape, dtype)
    for i, part in enumerate(parts):
        if part is not None:
            stacked[i] = device.array(part)
    return stacked


def _parts(device: Device, stacked: Any) -> list[Tensor]:
    """An operator's results may not share a storage. Each made from NumPy has its own."""
    parts = [device.tensor(stacked[i]) for i in range(len(stacked))]
    return parts if device.engine == "cpu" else parts[:1] + [part.clone() for part in parts[1:]]


def _sequence(device: Device, values: Any, batch_first: bool) -> Tensor:
    """Contiguous in the caller's layout, as callers of torch.nn count on for `.view`."""
    return device.tensor(values if batch_first else values.swapaxes(0, 1)).contiguous()
