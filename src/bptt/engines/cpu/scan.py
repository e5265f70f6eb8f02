"""One layer on the CPU: find the memory, and call the kernels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import Cell
from bptt.engines.contract import Array, Scan, Weights
from bptt.engines.cpu import memory, scan_kernels
from bptt.engines.cpu.planning import Plan, even_plan, layout_of, make_plan
from bptt.engines.cpu.products import even_size
from bptt.engines.cpu.threads import parts_for
from bptt.engines.threads import get_threads

NO_MARKS = np.zeros((0, 0), bool), np.zeros((0, 0), np.int64)


class Tape(NamedTuple):
    lines: np.ndarray  # (directions, batch * (time + 1), columns)
    plan: Plan
    marks: tuple[np.ndarray, np.ndarray]  # The resets and the ids, each empty if there are none.
    shape: tuple[int, int, int]  # Of x. With ids, it has no inputs.


def contiguous_rows(array: np.ndarray) -> np.ndarray:
    """The kernels take any strides but the last."""
    return array if array.strides[-1] == array.itemsize else np.ascontiguousarray(array)


def room_like(given: np.ndarray, batch: int, width: int) -> np.ndarray:
    """(batch, time, width). If `given` lies time-major, as PyTorch's sequences do, so does this."""
    time, (row_stride, step_stride, _) = given.shape[1], given.strides
    if 0 < row_stride < step_stride:
        return memory.empty((time, batch, width), given.dtype).swapaxes(0, 1)
    return memory.empty((batch, time, width), given.dtype)


class CpuScan(Scan):
    def __init__(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> None:
        u, w = directions[0][:2]
        self.layout = layout = layout_of(cell, u.dtype, len(directions), u.shape[1], w.shape[1])
        self.packed = tuple(layout.packing[backward].new())
        parts = parts_for(layout.pass_work, len(w))
        for d, weights in enumerate(directions):
            given = map(contiguous_rows, weights)
            scan_kernels.pack_direction(u.dtype, parts, d, self.packed, *given)

    def forward(
        self, x: Array, state: Array, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Array, Any]:
        layout, marks = self.layout, NO_MARKS
        dtype, lines = layout.dtype, layout.nothing
        if x.ndim == 2:
            x, marks = np.empty((*x.shape, 0), dtype), (marks[0], x.copy())
        if resets is not None:
            marks = resets.copy(), marks[1]
        batch, time, inputs = shape = x.shape
        if lengths is None:
            plan = even_plan(layout, batch, time, inputs, get_threads())
        else:
            plan = make_plan(layout, lengths, time, inputs, get_threads())
        if keep:
            columns = layout.kept + 1 + inputs
            room = layout.directions, batch * (time + 1), memory.padded(columns, dtype)
            lines = memory.empty(room, dtype)[:, :, :columns]
        y = room_like(x, batch, layout.directions * layout.hidden)
        program = layout.taping_program if keep else layout.inference_program
        scratch = memory.workspace.arrays(plan.forward_scratch)
        arrays = *self.packed[:2], state, contiguous_rows(x), y, lines, scratch
        for call in plan.calls:
            scan_kernels.forward(
                dtype, plan.parts, program, call, plan.rows, marks, arrays, nested=plan.nested
            )
        return y, Tape(lines, plan, marks, shape) if keep else None

    def backward(self, tape: Any, dy: Array, d_state: Array) -> tuple[list[Weights], Array]:
        layout, (lines, plan, marks, (batch, _, inputs)) = self.layout, tape
        dtype, directions, program = layout.dtype, layout.directions, layout.backward_program
        scratch = memory.workspace.arrays(plan.backward_scratch)
        dx = room_like(dy, directions * batch, inputs)
        arrays = *self.packed[2:], d_state, dx, contiguous_rows(dy), lines, scratch
        for call in reversed(plan.calls):
            scan_kernels.backward(
                dtype, plan.parts, program, call, plan.rows, marks, arrays, nested=plan.nested
            )

        grads, parts = [], parts_for(layout.pass_work, layout.w[0])
        for d in range(directions):
            matrices = memory.empty(layout.u, dtype), memory.empty(layout.w, dtype)
            biases = np.empty(layout.u[0], dtype), np.empty(layout.w[0], dtype)
            scan_kernels.collect(dtype, parts, d, directions, *matrices, *biases, *scratch[-2:])
            grads.append(Weights(*matrices, *biases))
        if directions == 2:
            dx = np.add(dx[:batch], dx[batch:], out=dx[:batch])
        return grads, dx

    def read(self, tape: Any) -> Array:
        layout, (batch, time, _), (order, all_lengths, bounds) = (
            self.layout,
            tape.shape,
            tape.plan.rows,
        )
        count = layout.kept // layout.hidden
        values = np.zeros((count, layout.directions, batch, time, layout.hidden), layout.dtype)
        for low, high in pairwise(bounds):
            size = even_size(high - low, scan_kernels.GROUP_ROWS)
            for first in range(low, high, size):
                lengths = all_lengths[first : min(first + size, high)]
                steps, rows = np.nonzero(np.arange(time)[:, None] < lengths)
                line = first * (time + 1) + len(lengths)
                kept = tape.lines[:, line : line + len(steps), : layout.kept]
                for d, times in enumerate([steps, lengths[rows] - 1 - steps][: layout.directions]):
                    lines = kept[d].reshape(len(steps), count, layout.hidden)
                    values[:, d, order[first + rows], times] = lines.swapaxes(0, 1)
        return values
