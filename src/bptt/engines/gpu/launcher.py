"""Launch a kernel with little work on the host, which is what bounds a short call."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bptt.engines.gpu.card import INTERPRETED

# One stage, as a pipelined time loop would load h before the barrier.
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}


class Launcher:
    """A kernel with its constants. It must list every integer argument in `do_not_specialize`.

    At each call Triton would hash the constants and options to find the compiled kernel. Here
    they are fixed, so the arguments alone tell which one it is, and it is launched directly.
    """

    def __init__(self, kernel: Any, *constants: Any, **options: Any) -> None:
        self.kernel, self.constants, self.options = kernel, constants, OPTIONS | options
        self.compiled: dict[Any, Any] = {}

    def __call__(self, grid: tuple[int, int, int], device: torch.device, *arguments: Any) -> None:
        if INTERPRETED:
            with np.errstate(all="ignore"):  # Values that are then discarded may overflow.
                self.kernel[grid](*arguments, *self.constants, **self.options)
            return
        key = device, _kinds(arguments)
        if (compiled := self.compiled.get(key)) is None:
            self.compiled[key] = self.kernel[grid](*arguments, *self.constants, **self.options)
        else:
            compiled[grid](*arguments, *self.constants)


def _kinds(arguments: tuple) -> tuple:
    """All that Triton compiles apart: types, and whether each array starts on 16 bytes."""
    return tuple(
        [
            (given.dtype, given.data_ptr() % 16 == 0)
            if isinstance(given, Tensor)
            else _kinds(given)
            if type(given) is tuple
            else type(given)
            for given in arguments
        ]
    )
