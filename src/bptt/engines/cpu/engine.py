"""The CPU engine's primitives. None calls BLAS, whose idle threads would spin against ours."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import types

from bptt.cells import Cell, Values, record
from bptt.engines.contract import Array, Engine, Scan, Weights
from bptt.engines.cpu import memory, primitives
from bptt.engines.cpu.planning import PASS_WORK, WORK_PER_CALL
from bptt.engines.cpu.products import pack, packed_shape, product, product_work, span
from bptt.engines.cpu.programs import compile_program, run_columns
from bptt.engines.cpu.scan import CpuScan, contiguous_rows
from bptt.engines.cpu.threads import kernel, parts_for

STRIP = 1024  # Numbers summed in their own precision before float64 takes over.


@kernel(lambda real: [types.int64, types.int64, types.int64[::1]])
def _update(job: Any, part: int, parts: int) -> None:
    _, program, size, operands = job[0]
    start, stop = span(size // 16 + 1, part, parts)  # Threads must not share a cache line.
    run_columns(program, min(16 * start, size), min(16 * stop, size), operands)


@kernel(lambda real: [real[:, :], real[:], real[:]])
def _softmax(job: Any, part: int, parts: int) -> None:
    _, logits, scale, log_totals = job[0]
    for row in range(*span(len(logits), part, parts)):
        log_totals[row] = primitives.softmax(logits[row], scale[row])


@kernel(lambda real: [real[::1], types.float64, types.float64, types.int64[:]])
def _draw(job: Any, part: int, parts: int) -> None:
    _, chances, sharpness, uniform, drawn = job[0]
    for i in range(len(chances)):
        chances[i] *= sharpness
    primitives.softmax(chances, chances.dtype.type(1))
    for i in range(len(chances)):
        if chances[i] > 0:  # Should rounding leave a little over, the last of these takes it.
            drawn[0], uniform = i, uniform - chances[i]
            if uniform < 0:
                break


@kernel(lambda real: [real[:, :], real[:, :], types.int64[:]])
def _sum_rows(job: Any, part: int, parts: int) -> None:
    _, sums, rows, ids = job[0]
    left, right = span(sums.shape[1] // 16 + 1, part, parts)
    for i in range(len(sums)):
        primitives.clear(sums[i, 16 * left : 16 * right])
    for i in range(len(ids)):
        primitives.add(sums[ids[i], 16 * left : 16 * right], rows[i, 16 * left :])


@kernel(lambda real: [real[:], types.float64[:]])
def _sum_squares(job: Any, part: int, parts: int) -> None:
    _, values, totals = job[0]
    first, last = span(len(values), part, parts)
    total = 0.0
    for start in range(first, last, STRIP):
        total += primitives.sum_squares(values[start : min(start + STRIP, last)])
    totals[part] = total


@cache
def _rule_program(rule: Callable, arrays: int, numbers: int, itemsize: int) -> int:
    def grouped(*groups: Values) -> list[Values]:
        return [(result,) for result in rule(*(value for group in groups for value in group))]

    return compile_program(record(grouped, *[1] * arrays, numbers), arrays + 1, itemsize, arrays)


class CpuEngine(Engine):
    name = "cpu"
    takes_ids = True

    def scan(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> Scan:
        return CpuScan(cell, directions, backward)

    def affine(self, weight: Array, bias: Array | None) -> Callable[[Array], Array]:
        (depth, columns), dtype = weight.shape, weight.dtype
        if weight.itemsize not in weight.strides:
            weight = np.ascontiguousarray(weight)
        bias = np.empty(0, dtype) if bias is None else contiguous_rows(bias)
        packed = memory.recycled(packed_shape(depth, columns, dtype), dtype)
        pack(dtype, parts_for(PASS_WORK * weight.size, len(packed)), packed, weight, bias)
        most = int(4 * WORK_PER_CALL / (weight.size + 1)) + 1

        def apply(a: Array) -> Array:
            c = memory.empty((len(a), columns), dtype)
            parts = parts_for(product_work(len(a), depth * columns), len(a) + len(packed))
            if len(a) <= most:
                product(dtype, parts, c, a, packed, 0, 0)
            else:
                for top in range(0, len(a), most):
                    product(dtype, parts, c[top : top + most], a[top : top + most], packed, 0, 0)
            return c

        return apply

    def update(self, rule: Callable, arrays: Sequence[Array], numbers: Sequence[float]) -> None:
        dtype, size = arrays[0].dtype, arrays[0].size
        program = _rule_program(rule, len(arrays), len(numbers), dtype.itemsize)
        flat = [np.ascontiguousarray(array) for array in arrays]
        flat.append(np.array(numbers, dtype))
        addresses = [array.ctypes.data for array in flat]
        operands = np.zeros(4 * len(flat), np.int64)
        operands[::2] = addresses + addresses  # Results take the places of the first arguments.
        _update(dtype, parts_for(2 * PASS_WORK * size, size), program, size, operands)
        for array, changed in zip(arrays, flat, strict=False):
            if changed is not array and array.flags.writeable:
                array[...] = changed

    def softmax(self, logits: Array, scale: Array) -> Array:
        log_totals = np.empty(len(logits), logits.dtype)
        parts = parts_for(2 * PASS_WORK * logits.size, len(logits))
        _softmax(logits.dtype, parts, logits, scale, log_totals)
        return log_totals

    def draw(self, logits: Array, sharpness: float, uniform: float) -> int:
        drawn = np.zeros(1, np.int64)
        _draw(logits.dtype, 1, logits, sharpness, uniform, drawn)
        return drawn.item()

    def sum_rows(self, rows: Array, ids: Array, count: int) -> Array:
        sums = memory.empty((count, rows.shape[1]), rows.dtype)
        parts = parts_for(PASS_WORK * (rows.size + sums.size), rows.shape[1] // 64)
        _sum_rows(rows.dtype, parts, sums, contiguous_rows(rows), ids)
        return sums

    def sum_squares(self, arrays: Sequence[Array]) -> float:
        total = 0.0
        for array in arrays:
            totals = np.empty(parts_for(PASS_WORK * array.size, array.size))
            _sum_squares(array.dtype, len(totals), array.ravel(), totals)
            total += sum(totals.tolist())
        return total
