"""The kernels outside the time loop: an optimiser's rule, and random numbers."""
# mypy: ignore-errors

from collections.abc import Callable, Sequence
from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from bptt.cells import Values
from bptt.engines.gpu.card import INTERPRETED
from bptt.engines.gpu.launcher import Launcher
from bptt.engines.gpu.rendering import render
from bptt.engines.gpu.tiles import widen

UPDATE_BLOCK = 1 << 15 if INTERPRETED else 1024  # The interpreter's cost is by the program.
DRAWS_BLOCK = 128  # Each draw gives 16 numbers.


@triton.jit(do_not_specialize=["size"])
def update_kernel(arrays, numbers, size: tl.int64, RULE: tl.constexpr, BLOCK: tl.constexpr):
    """An optimiser's rule, in one pass. Its results take the places of the first arrays."""
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = [tl.load(array + places, places < size, 0.0) for array in arrays]
    results = RULE(widen(values), numbers)[0]
    for i in tl.static_range(len(results)):
        tl.store(arrays[i] + places, results[i], places < size)


@cache
def _updater(rule: Callable, arrays: int, numbers: int) -> Launcher:
    def grouped(values: Values, settings: Values) -> list[Values]:
        return [rule(*values, *settings)]

    return Launcher(update_kernel, render(grouped, (arrays, numbers), True), UPDATE_BLOCK)


def update(rule: Callable, arrays: Sequence[Tensor], numbers: Sequence[float]) -> None:
    flat, size = tuple([array.contiguous() for array in arrays]), arrays[0].numel()
    launch, grid = _updater(rule, len(arrays), len(numbers)), (-(-size // UPDATE_BLOCK), 1, 1)
    launch(grid, flat[0].device, flat, tuple(map(float, numbers)), size)
    for array, changed in zip(arrays, flat, strict=True):
        if changed is not array and 0 not in array.stride():  # A broadcast array is only read.
            array.copy_(changed)


@triton.jit(do_not_specialize=["key", "first", "second", "start", "size"])
def uniform_kernel(
    out, key: tl.int64, first: tl.int64, second: tl.int64, start: tl.int64, size: tl.int64,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """`Engine.uniform`, bit for bit: Triton and NumPy have the same Philox generator."""
    draws = start // 16 + tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    zero, lane = 0 * draws, tl.arange(0, 16)[None, :]
    a, b, c, d = tl.philox(
        key, draws + 1, zero + first, zero + second, zero
    )  # NumPy counts from 1.
    words = tl.where(lane < 8, tl.where(lane < 4, a, b), tl.where(lane < 12, c, d))
    bits = (words >> (lane % 4 * 16).to(tl.uint64)).to(tl.uint16)
    places = draws * 16 + lane - start
    tl.store(out + places, bits.to(tl.float32) * 2.0**-16, (places >= 0) & (places < size))


_draw = Launcher(uniform_kernel, DRAWS_BLOCK)


def fill_uniform(out: Tensor, stream: tuple[int, int, int], start: int) -> Tensor:
    programs = -(-(start % 16 + out.numel()) // (16 * DRAWS_BLOCK))
    _draw((programs, 1, 1), out.device, out, *stream, start, out.numel())
    return out
