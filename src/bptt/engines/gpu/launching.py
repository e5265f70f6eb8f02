"""Start the kernels. What depends only on a layer's sizes is worked out once, and kept."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from bptt.cells import Cell, Values
from bptt.engines.gpu import kernels, plans
from bptt.engines.gpu.card import INTERPRETED, Card, card_of
from bptt.engines.gpu.products import COUNTER_SPACING
from bptt.engines.gpu.rendering import render

# One stage, as a pipelined time loop would load h before the barrier.
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}
UPDATE_BLOCK = 1 << 15 if INTERPRETED else 1024  # The interpreter's cost is by the program.


class Launch(NamedTuple):
    """One pass of one direction, for one batch size."""

    kernel: Any
    backward: bool
    constants: tuple[Any, ...]
    options: dict[str, Any]
    groups: int  # Of batch rows. Groups never wait for each other.
    groups_at_once: int
    programs: int  # In each group.
    counted: bool  # Whether a group's programs meet at a barrier.
    persistent: bool  # Whether one launch can run every step.

    def __call__(
        self, arrays: tuple, carried: Tensor, lengths: Any, resets: Any, time: int
    ) -> None:
        """Move a state or its gradient, (states, batch, H), through every step, in place."""
        rows = time if lengths is None else lengths, resets
        if self.persistent and (time > 1 or not self.backward):
            self._steps(arrays, carried, rows, 0, time)
            return
        # A barrier needs all programs to run at once. Failing that, each launch takes one step.
        wide, spans = carried.float(), [(t, t + 1) for t in range(time)]
        for span in [*reversed(spans), (0, 0)] if self.backward else spans:
            self._steps(arrays, wide, rows, *span)
        carried.copy_(wide)

    def _steps(self, arrays: tuple, carried: Tensor, rows: tuple, start: int, stop: int) -> None:
        for first in range(0, self.groups, self.groups_at_once):
            groups, counters = min(self.groups_at_once, self.groups - first), None
            if self.counted:
                counters = carried.new_zeros(COUNTER_SPACING.value * groups, dtype=torch.int32)
            given = *arrays, carried, carried.stride(0), *rows, counters
            sizes = first, start, stop, carried.shape[1]
            with _quietly():
                self.kernel[groups, self.programs](*given, *sizes, *self.constants, **self.options)


def prepare(cell: Cell, state: Tensor, exact: bool, backward: bool) -> Launch:
    """The launch for a state of this type and shape, (..., batch, H)."""
    card, itemsize = card_of(state.device), 8 if exact else state.itemsize  # Exact: two parts each.
    batch, hidden = state.shape[-2:]
    plan = plans.choose(len(cell.hidden_slots), batch, hidden, itemsize, backward, card)
    return _launch(cell, batch, hidden, exact, backward, plan, card)


@lru_cache(maxsize=1024)
def _launch(
    cell: Cell, batch: int, hidden: int, exact: bool, backward: bool, plan: plans.Plan, card: Card
) -> Launch:
    slots = cell.input_slots, cell.hidden_slots
    counts = *map(len, slots), cell.slots, cell.states, cell.saved
    if max(batch, hidden) * max(counts) * hidden >= 2**31:
        raise ValueError(
            f"One step of {batch:,} rows and {hidden:,} units is too large for the gpu engine's "
            "32-bit offsets within a step. Use fewer rows or units."
        )
    layout = plans.Layout._make([hidden, *slots, *counts, "tf32x3" if exact else "tf32"])
    exact = exact or INTERPRETED  # The interpreter has no `tanh.approx`.
    if backward:
        step = render(cell.backward, (*[cell.states] * 3, cell.saved), exact)
    else:
        step = render(cell.forward, (cell.slots, cell.states), exact)
    groups, programs = -(-batch // plan.rows), -(-hidden // plan.units)
    counted = plan.design != "row"
    # The interpreter runs programs one after another.
    persistent = programs <= (1 if INTERPRETED else card.processors)
    together = counted and persistent
    return Launch(
        kernels.backward_kernel if backward else kernels.forward_kernel,
        backward,
        (step, _constant(layout), _constant(plan)),
        {**OPTIONS, "num_warps": plan.warps, "launch_cooperative_grid": together},
        groups,
        card.processors // programs if together else groups,
        programs,
        counted,
        persistent,
    )


def _constant(fields: Any) -> Any:
    """The compiler wants every field marked as a constant; the interpreter wants none marked."""
    return fields if INTERPRETED else fields._make(map(tl.constexpr, fields))


def _quietly() -> AbstractContextManager:
    """The interpreter's NumPy would warn of overflow in values that are then discarded."""
    return np.errstate(all="ignore") if INTERPRETED else nullcontext()


@cache
def _rendered_rule(rule: Callable, arrays: int, numbers: int) -> Any:
    def grouped(values: Values, settings: Values) -> list[Values]:
        return [rule(*values, *settings)]

    return render(grouped, (arrays, numbers), True)


def update(rule: Callable, arrays: Sequence[Tensor], numbers: Sequence[float]) -> None:
    flat, size = tuple(array.contiguous() for array in arrays), arrays[0].numel()
    rendered = _rendered_rule(rule, len(arrays), len(numbers))
    with _quietly():
        kernels.update_kernel[(-(-size // UPDATE_BLOCK),)](
            flat, tuple(map(float, numbers)), size, rendered, UPDATE_BLOCK, **OPTIONS
        )
    for array, changed in zip(arrays, flat, strict=True):
        if changed is not array and 0 not in array.stride():  # A broadcast array is only read.
            array.copy_(changed)
