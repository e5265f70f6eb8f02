"""All that can be settled about a scan before its data comes, and so need be settled only once."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from bptt.cells import Cell, Values, record
from bptt.engines.cpu.memory import Arrangement, Scratch
from bptt.engines.cpu.products import FEW_ROWS, packed_shape, product, product_work
from bptt.engines.cpu.programs import compile_program
from bptt.engines.cpu.scan_kernels import GROUP_ROWS, ONE
from bptt.engines.cpu.threads import WORTH_SHARING, parts_for

# Work is counted in multiply-adds, or in as many as would take the same time.
PASS_WORK = 8  # Reading and writing one number.
POSITION_WORK = 2000  # The cell, and the copies, for one step of one row.
WORK_PER_CALL = 4e9  # Between returns to Python, where Ctrl-C is heard.

CHUNK_POSITIONS = 256
CACHE_BYTES = 768 << 10  # Weights up to this size stay in a core's own cache from step to step.


class Layout:
    """A layer's sizes, and the machine code for its cell."""

    def __init__(self, cell: Cell, dtype: np.dtype, directions: int, inputs: int, hidden: int):
        self.cell, self.dtype, self.directions, self.hidden = cell, dtype, directions, hidden
        self.u = len(cell.input_slots) * hidden, inputs
        self.w = len(cell.hidden_slots) * hidden, hidden
        self.input_weights, self.hidden_weights = self.u[0] * inputs, self.w[0] * hidden
        self.pass_work = PASS_WORK * (self.input_weights + self.hidden_weights)
        self.kept = (cell.states + cell.saved) * hidden
        self.alike = cell.input_slots == cell.hidden_slots  # Then one gradient serves both weights.
        self.product, self.nothing = product.address(dtype), np.empty((directions, 0, 0), dtype)
        transposed = [self.u[::-1], self.w[::-1]]
        self.packing = {  # By whether there will be a backward pass.
            backward: Arrangement(dtype, [(directions, *packed_shape(*m, dtype)) for m in matrices])
            for backward, matrices in [
                (False, [*transposed, (0, 0), (0, 0)]),
                (True, [*transposed, self.u, self.w]),
            ]
        }

    def _forward_program(self, keep: bool) -> int:
        cell = self.cell

        def step(from_input: Values, from_hidden: Values, previous: Values) -> list[Values]:
            state, saved = cell.forward(cell.fill_slots(from_input, from_hidden), previous)
            return [state, (*state, *saved)] if keep else [state]

        sizes = len(cell.input_slots), len(cell.hidden_slots), cell.states
        return compile_program(record(step, *sizes), len(sizes), self.dtype.itemsize)

    @cached_property
    def inference_program(self) -> int:
        return self._forward_program(keep=False)

    @cached_property
    def taping_program(self) -> int:
        return self._forward_program(keep=True)

    @cached_property
    def backward_program(self) -> int:
        cell = self.cell

        def step(d_state: Values, previous: Values, kept: Values) -> list[Values]:
            state, saved = kept[: cell.states], kept[cell.states :]
            d_pre, d_previous = cell.backward(d_state, previous, state, saved)
            d_input, d_hidden = cell.split_slots(d_pre)
            return [d_previous, d_hidden] if self.alike else [d_previous, d_hidden, d_input]

        sizes = cell.states, cell.states, cell.states + cell.saved
        return compile_program(record(step, *sizes), len(sizes), self.dtype.itemsize)


layout_of = lru_cache(maxsize=256)(Layout)


class Plan(NamedTuple):
    """How one call is cut up. Threads take either rows and directions, or columns of products."""

    parts: int
    nested: bool
    calls: list[tuple[int, int, int, int]]  # For each kernel call: `product`, threads, start, stop.
    rows: tuple[np.ndarray, ...]  # The rows, longest first; their lengths; where each share starts.
    forward_scratch: Scratch
    backward_scratch: Scratch


def make_plan(layout: Layout, lengths: np.ndarray, time: int, inputs: int, threads: int) -> Plan:
    """`inputs` is 0 if x holds ids."""
    batch, directions, order = len(lengths), layout.directions, np.argsort(-lengths, kind="stable")
    lengths = lengths[order]
    done = np.cumsum(lengths)
    positions = int(done[-1]) if batch else 0
    step_work = directions * (layout.w[0] * layout.hidden + layout.u[0] * inputs + POSITION_WORK)
    parts = parts_for(positions * step_work / 4, threads)  # Each part has sums to clear and add.

    # With few rows and large weights, threads do better to cache a part of the weights each.
    large = layout.hidden_weights * layout.dtype.itemsize > CACHE_BYTES
    shares, column_threads = max(1, min(batch, parts // directions)), 1
    if batch * directions < (FEW_ROWS * threads if large else 2) and directions < threads:
        largest = product_work(positions, max(layout.input_weights, layout.hidden_weights))
        shares, column_threads = 1, threads if largest >= 2 * WORTH_SHARING else 1
    bounds = np.searchsorted(done - lengths / 2, np.arange(shares + 1) * (positions / shares))
    bounds[-1] = batch

    steps = 1 + int(WORK_PER_CALL / (max(batch, FEW_ROWS) * step_work))
    starts = range(0, time or 1, steps)
    calls = [(layout.product, column_threads, start, min(start + steps, time)) for start in starts]
    group = min(GROUP_ROWS, 1 << batch.bit_length())
    chunk = min(CHUNK_POSITIONS, 1 << (positions + group).bit_length())
    scratch = _scratch(layout, shares * directions, group, chunk, inputs)
    return Plan(shares * directions, column_threads > 1, calls, (order, lengths, bounds), *scratch)


@lru_cache(maxsize=256)
def even_plan(layout: Layout, batch: int, time: int, inputs: int, threads: int) -> Plan:
    return make_plan(layout, np.full(batch, time), time, inputs, threads)


@lru_cache(maxsize=256)
def _scratch(layout: Layout, parts: int, group: int, chunk: int, inputs: int) -> tuple:
    """The buffers of each kernel, for `group` rows at a time and a `chunk` of positions."""
    state, u, w = layout.cell.states * layout.hidden, layout.u, layout.w
    forward = {
        "carried": (group, state),
        "from_hidden": (group, w[0]),
        "from_input": (chunk, u[0]),
        "no_tape": (chunk, 1 + inputs),
    }
    backward = {
        "carried": (group, state),
        "previous": (chunk, ONE + 1 + state),
        "dx_chunk": (chunk, inputs),
        "d_input": (0 if layout.alike else chunk, u[0]),
        "d_hidden": (chunk, w[0]),
        "du": (1 + u[1], u[0]),
        "dw": (1 + w[1], w[0]),
    }
    return tuple(Scratch(layout.dtype, parts, *own.values()) for own in (forward, backward))
