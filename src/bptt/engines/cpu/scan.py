"""One layer on the CPU: plan the work, find the memory, and call the kernels."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import Cell, Values, record
from bptt.engines.contract import Array, Scan, Weights
from bptt.engines.cpu import memory, scan_kernels
from bptt.engines.cpu.products import FEW_ROWS, even_size, product, room_to_pack
from bptt.engines.cpu.programs import compile_program
from bptt.engines.cpu.scan_kernels import GROUP_ROWS, ONE
from bptt.engines.cpu.threads import WORTH_SHARING, parts_for
from bptt.engines.threads import get_threads

CHUNK_POSITIONS = 192
CACHE_BYTES = 768 << 10  # Weights up to this size stay in a core's own cache from step to step.
WORK_PER_CALL = 4e9  # Multiply-adds between returns to Python, where Ctrl-C is heard.

NO_RESETS, NO_IDS = np.zeros((0, 0), bool), np.zeros((0, 0), np.int64)


class Plan(NamedTuple):
    """How one call is cut up. Threads take either rows and directions, or columns of products."""

    parts: int
    column_threads: int
    steps_per_call: int
    order: np.ndarray  # The rows, longest first,
    lengths: np.ndarray  # their lengths,
    bounds: np.ndarray  # and where each thread's share of them starts.
    group: int  # The most rows that a thread runs at once,
    chunk: int  # and the most positions that it buffers.


class Tape(NamedTuple):
    lines: np.ndarray  # (directions, batch * (time + 1), columns)
    plan: Plan
    resets: np.ndarray
    ids: np.ndarray
    time: int


def contiguous_rows(array: np.ndarray) -> np.ndarray:
    """The kernels take any strides but the last."""
    return array if array.strides[-1] == array.itemsize else np.ascontiguousarray(array)


@cache
def forward_program(cell: Cell, itemsize: int, keep: bool) -> int:
    def step(from_input: Values, from_hidden: Values, previous: Values) -> list[Values]:
        state, saved = cell.forward(cell.fill_slots(from_input, from_hidden), previous)
        return [state, (*state, *saved)] if keep else [state]

    sizes = len(cell.input_slots), len(cell.hidden_slots), cell.states
    return compile_program(record(step, *sizes), len(sizes), itemsize)


@cache
def backward_program(cell: Cell, itemsize: int) -> int:
    def step(d_state: Values, previous: Values, kept: Values) -> list[Values]:
        state, saved = kept[: cell.states], kept[cell.states :]
        d_pre, d_previous = cell.backward(d_state, previous, state, saved)
        d_input, d_hidden = cell.split_slots(d_pre)
        alike = cell.input_slots == cell.hidden_slots  # Then one buffer serves for both.
        return [d_previous, d_hidden] if alike else [d_previous, d_hidden, d_input]

    sizes = cell.states, cell.states, cell.states + cell.saved
    return compile_program(record(step, *sizes), len(sizes), itemsize)


def make_plan(lengths: np.ndarray, sizes: tuple[int, int, int, int], threads: int) -> Plan:
    directions, input_weights, hidden_weights, itemsize = sizes
    batch, order = len(lengths), np.argsort(-lengths, kind="stable")
    lengths = lengths[order]
    work_per_position = input_weights + hidden_weights + 2000  # The cell is not free either.
    done = np.cumsum(lengths)
    positions = int(done[-1]) if batch else 0
    parts = parts_for(positions * work_per_position * directions / 4, threads)
    # With few rows and large weights, threads do better to cache a part of the weights each.
    large = hidden_weights * itemsize > CACHE_BYTES and directions < parts
    if batch * directions < (8 if large else 1) * parts and (large or batch * directions == 1):
        shares, parts = 1, 1
        shared = max(positions, FEW_ROWS) * max(input_weights, hidden_weights) >= 2 * WORTH_SHARING
        column_threads = threads if shared else 1
    else:
        shares, column_threads = max(1, min(batch, parts // directions)), 1
    middles = done - lengths / 2
    bounds = np.searchsorted(middles, np.arange(shares + 1) * positions / shares)
    bounds[-1] = batch
    group = max(1, min(batch, GROUP_ROWS))
    steps = int(WORK_PER_CALL / (max(batch, FEW_ROWS) * work_per_position * directions)) + 1
    chunk = min(CHUNK_POSITIONS, 1 << (positions + group).bit_length())
    return Plan(shares * directions, column_threads, steps, order, lengths, bounds, group, chunk)


@lru_cache(maxsize=256)
def even_plan(batch: int, time: int, sizes: tuple[int, int, int, int], threads: int) -> Plan:
    return make_plan(np.full(batch, time), sizes, threads)


class CpuScan(Scan):
    def __init__(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> None:
        u, w = directions[0][:2]
        self.cell, self.dtype, self.directions = cell, u.dtype, len(directions)
        (self.fed_by_input, self.inputs), (self.fed_by_hidden, self.hidden) = u.shape, w.shape
        self.sizes = self.directions, u.size, w.size, u.itemsize
        self.programs: dict[bool, int] = {}
        self.product = product.address(u.dtype)
        self.nothing = np.empty((self.directions, 0, 0), u.dtype)
        shapes = [u.shape[::-1], w.shape[::-1], *([u.shape, w.shape] if backward else [(0, 0)] * 2)]
        self.packed = [room_to_pack(*shape, u.dtype, self.directions) for shape in shapes]
        parts = parts_for(8 * (u.size + w.size), self.fed_by_hidden)
        for d, weights in enumerate(directions):
            targets = [packed[d] for packed in self.packed]
            scan_kernels.pack_direction(u.dtype, parts, *targets, *map(contiguous_rows, weights))

    def _run(self, kernel: Any, program: int, tape: Tape, backward: bool, *arrays: Any) -> None:
        plan, time = tape.plan, tape.time
        rows = plan.order, plan.lengths, plan.bounds, tape.resets, tape.ids
        starts = range(0, time or 1, plan.steps_per_call)
        for start in reversed(starts) if backward else starts:
            stop = min(start + plan.steps_per_call, time)
            settings = program, self.product, plan.column_threads, start, stop
            kernel(self.dtype, plan.parts, settings, rows, *arrays, nested=plan.column_threads > 1)

    def forward(
        self, x: Array, state: Array, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Array, Any]:
        cell, dtype, hidden, (batch, time) = self.cell, self.dtype, self.hidden, x.shape[:2]
        if keep not in self.programs:
            self.programs[keep] = forward_program(cell, dtype.itemsize, keep)
        if lengths is None:
            plan = even_plan(batch, time, self.sizes, get_threads())
        else:
            plan = make_plan(lengths, self.sizes, get_threads())
        x, ids = (self.nothing, x.copy()) if x.ndim == 2 else (contiguous_rows(x), NO_IDS)
        lines = self.nothing
        if keep:
            columns = (cell.states + cell.saved) * hidden + 1 + x.shape[2]
            shape = self.directions, batch * (time + 1), memory.padded(columns, dtype)
            lines = memory.empty(shape, dtype)[:, :, :columns]
        tape = Tape(lines, plan, NO_RESETS if resets is None else resets.copy(), ids, time)
        scratch = memory.workspace.arrays(
            dtype,
            plan.parts,
            (plan.group, cell.states * hidden),
            (plan.group, self.fed_by_hidden),
            (plan.chunk, self.fed_by_input),
            (plan.chunk, 1 + x.shape[2]),
        )
        y = memory.empty((batch, time, self.directions * hidden), dtype)
        arrays = *self.packed[:2], state, x, y, lines, scratch
        self._run(scan_kernels.forward, self.programs[keep], tape, False, *arrays)
        return y, tape if keep else None

    def backward(self, tape: Any, dy: Array, d_state: Array) -> tuple[list[Weights], Array]:
        cell, dtype, hidden, plan = self.cell, self.dtype, self.hidden, tape.plan
        batch, inputs = len(dy), self.inputs if tape.ids is NO_IDS else 0
        alike = cell.input_slots == cell.hidden_slots
        carried, previous, dx_chunk, d_input, d_hidden, du, dw = memory.workspace.arrays(
            dtype,
            plan.parts,
            (plan.group, cell.states * hidden),
            (plan.chunk, ONE + 1 + cell.states * hidden),
            (plan.chunk, inputs),
            (0 if alike else plan.chunk, self.fed_by_input),
            (plan.chunk, self.fed_by_hidden),
            (1 + self.inputs, self.fed_by_input),
            (1 + hidden, self.fed_by_hidden),
        )
        scratch = carried, previous, dx_chunk, d_hidden if alike else d_input, d_hidden, du, dw
        dx = memory.empty((self.directions * batch, tape.time, inputs), dtype)
        arrays = *self.packed[2:], d_state, dx, contiguous_rows(dy), tape.lines, scratch
        self._run(
            scan_kernels.backward, backward_program(cell, dtype.itemsize), tape, True, *arrays
        )

        grads = []
        shapes = (self.fed_by_input, self.inputs), (self.fed_by_hidden, hidden)
        parts = parts_for(8 * (self.sizes[1] + self.sizes[2]), self.fed_by_hidden)
        for d in range(self.directions):
            weights = [memory.empty(shape, dtype) for shape in shapes]
            weights += [np.empty(shape[0], dtype) for shape in shapes]
            sums = du[d :: self.directions], dw[d :: self.directions]
            scan_kernels.collect_direction(dtype, parts, *weights, *sums)
            grads.append(Weights(*weights))
        if self.directions == 2:
            dx[:batch] += dx[batch:]
        return grads, dx[:batch]

    def read(self, tape: Any) -> Array:
        plan, count = tape.plan, self.cell.states + self.cell.saved
        shape = count, self.directions, len(plan.order), tape.time, self.hidden
        values = np.zeros(shape, self.dtype)
        for low, high in zip(plan.bounds[:-1], plan.bounds[1:], strict=True):
            size = even_size(high - low, GROUP_ROWS)
            for first in range(low, high, size):
                lengths = plan.lengths[first : min(first + size, high)]
                steps, rows = np.nonzero(np.arange(tape.time)[:, None] < lengths)
                line = first * (tape.time + 1) + len(lengths)
                kept = tape.lines[:, line : line + len(steps), : count * self.hidden]
                for d, times in enumerate([steps, lengths[rows] - 1 - steps][: self.directions]):
                    lines = kept[d].reshape(len(steps), count, self.hidden)
                    values[:, d, plan.order[first + rows], times] = lines.swapaxes(0, 1)
        return values
