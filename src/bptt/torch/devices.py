"""Which engine serves a tensor, and how it reads one. No data is copied either way."""

import ctypes
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor

from bptt.engines import Array
from bptt.engines.cpu.threads import borrowed_threads


class Device(NamedTuple):
    engine: str
    array: Callable[[Tensor], Array]
    tensor: Callable[[Array], Tensor]
    running: Callable[[Tensor], AbstractContextManager]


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

    def borrowed(self, _: Tensor) -> AbstractContextManager:
        return borrowed_threads(self.address, torch.get_num_threads())


OPENMP = OpenMP()
CPU = Device("cpu", lambda tensor: tensor.numpy(force=True), torch.from_numpy, OPENMP.borrowed)
# Detached, a result is no view of the engine's arrays, so its owner may change it in place.
GPU = Device("gpu", lambda tensor: tensor, Tensor.detach, torch.cuda.device_of)


def device_of(tensor: Tensor) -> Device:
    if tensor.is_cpu:
        return CPU
    if tensor.is_cuda:
        return GPU
    raise ValueError(
        f"bptt.torch runs on CPU and CUDA tensors, not {tensor.device.type}. Use torch.nn there."
    )
