"""One layer's two passes on CPU tensors, which the CPU engine reads as arrays with no copy."""

import ctypes
import os
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines import Weights, get_engine
from bptt.engines.cpu.threads import borrowed_threads
from bptt.nn import checks

ENGINE = get_engine("cpu")


class OpenMP:
    """PyTorch's threads spin after each of its operators, so we work on them, not beside them."""

    def __init__(self) -> None:
        entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
        self.address = ctypes.cast(entry, ctypes.c_void_p).value or 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.give_up)

    def give_up(self) -> None:
        """In a forked child, OpenMP would wait for ever on threads that were left behind."""
        self.address = 0

    def borrowed(self) -> AbstractContextManager:
        return borrowed_threads(self.address, torch.get_num_threads())


OPENMP = OpenMP()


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
    """y and the last state's arrays, each of that `shape`, and a tape."""
    inputs = _batch_major(x, batch_first)
    rows = checks.row_lengths(ENGINE, _array(lengths), *inputs.shape[:2])
    marks = checks.reset_marks(ENGINE, _array(resets), *inputs.shape[:2])
    carried = _stacked(state, (cell.states, *shape), inputs.dtype)
    with OPENMP.borrowed():
        scan = ENGINE.scan(cell, [Weights._make(map(_array, own)) for own in weights], keep)
        y, tape = scan.forward(inputs, carried, rows, marks, keep)
    return [_sequence(y, batch_first), *_parts(carried)], (scan, tape, batch_first)


def backward(
    kept: Any, weights: list[Weights], x: Tensor, dy: Tensor, d_last: list, shape: tuple
) -> tuple[Tensor, list[Tensor], list[Any]]:
    """The gradients of x, the first state and each direction's weights."""
    scan, tape, batch_first = kept
    outputs = _batch_major(dy, batch_first)
    carried = _stacked(d_last, (len(d_last), *shape), outputs.dtype)
    with OPENMP.borrowed():
        grads, dx = scan.backward(tape, outputs, carried)
    return _sequence(dx, batch_first), _parts(carried), [[*map(torch.from_numpy, g)] for g in grads]


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy(force=True)


def _batch_major(sequence: Tensor, batch_first: bool) -> np.ndarray:
    return _array(sequence) if batch_first else _array(sequence).swapaxes(0, 1)


def _sequence(values: np.ndarray, batch_first: bool) -> Tensor:
    """Contiguous in the caller's layout, as callers of torch.nn count on for `.view`."""
    return torch.from_numpy(values if batch_first else values.swapaxes(0, 1)).contiguous()


def _stacked(parts: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    stacked = np.zeros(shape, dtype)
    for i, part in enumerate(parts):
        if part is not None:
            stacked[i] = _array(part)
    return stacked


def _parts(stacked: np.ndarray) -> list[Tensor]:
    """An operator's results may not share a storage. Each made from NumPy has its own."""
    return [torch.from_numpy(stacked[i]) for i in range(len(stacked))]
