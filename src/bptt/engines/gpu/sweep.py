"""Run a time-loop kernel over every step and row of one direction."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from bptt.cells import Cell
from bptt.engines.gpu import kernels, plans
from bptt.engines.gpu.card import INTERPRETED, card_of
from bptt.engines.gpu.launcher import Launcher
from bptt.engines.gpu.orders import Order
from bptt.engines.gpu.products import COUNTER_SPACING
from bptt.engines.gpu.rendering import render


class Sweep:
    """One pass, forward or backward, with all that its sizes decide worked out beforehand."""

    def __init__(
        self,
        cell: Cell,
        batch: int,
        hidden: int,
        dtype: torch.dtype,
        device: torch.device,
        exact: bool,
        backward: bool,
    ) -> None:
        card, layout = card_of(device), _layout(cell, batch, hidden, exact)
        itemsize = 8 if exact else dtype.itemsize  # An exact product splits each number in two.
        plan = plans.choose(layout.gates, batch, hidden, itemsize, backward, card)
        self.batch, self.device, self.backward = batch, device, backward
        # Groups of rows never wait for each other. The programs within one do, and so must all run
        # at once. Failing that, each launch takes one step.
        self.groups, self.programs = -(-batch // plan.rows), -(-hidden // plan.units)
        self.stepwise = self.programs > (1 if card.serial else card.processors)
        self.meets = plan.design != "row" and not self.stepwise
        self.at_once = card.processors // self.programs if self.meets else max(1, self.groups)

        exact = exact or INTERPRETED  # The interpreter has no `tanh.approx`.
        if backward:
            step = render(cell.backward, (*[cell.states] * 3, cell.saved), exact)
        else:
            step = render(cell.forward, (cell.slots, cell.states), exact)
        self.launch = Launcher(
            kernels.backward_kernel if backward else kernels.forward_kernel,
            *(step, _constant(layout), _constant(plan._replace(stepwise=self.stepwise))),
            num_warps=plan.warps,
            launch_cooperative_grid=self.meets,
        )

    def __call__(
        self,
        arrays: tuple,
        given: Sequence[Tensor | None],
        result: tuple[Tensor, ...],
        order: Order,
        time: int,
    ) -> None:
        """Move one direction's state, or its gradient, through every step.

        `arrays` are the kernel's first six. `given`, where None stands for zeros, and `result` hold
        (directions, batch, hidden) for each array of the state. They may be the same arrays.
        """
        rows = time if order.lengths is None else order.lengths, order.resets
        if order.reverse or self.stepwise:  # Else the address of the whole will do for the kernel.
            direction = int(order.reverse)
            given = [None if part is None else part[direction] for part in given]
            result = tuple([part[direction] for part in result])
        if not self.stepwise:
            self._steps(arrays, given, result, rows, 0, time)
            return
        wide = result[0].new_zeros(len(result), *result[0].shape, dtype=torch.float32)
        carried, spans = wide.unbind(), [(t, t + 1) for t in range(time)]
        for own, part in zip(carried, given, strict=True):
            if part is not None:
                own.copy_(part)
        if self.backward:
            spans = [*reversed(spans), (0, 0)]
        else:  # With no barrier, the kernel cannot store the first state and then read it.
            *_, states, _ = arrays
            states[0] = wide.transpose(0, 1)
        for span in spans:
            self._steps(arrays, carried, carried, rows, *span)
        for own, part in zip(carried, result, strict=True):
            part.copy_(own)

    def _steps(
        self, arrays: tuple, given: Sequence, result: tuple, rows: tuple, start: int, stop: int
    ) -> None:
        present, sources = 0, [*result]  # What is absent still needs an address, to compile alike.
        for i, part in enumerate(given):
            if part is not None:
                present, sources[i] = present | 1 << i, part
        ends = tuple(sources), result
        for first in range(0, self.groups, self.at_once):
            groups, counters = min(self.at_once, self.groups - first), None
            if self.meets:
                counters = result[0].new_zeros(COUNTER_SPACING.value * groups, dtype=torch.int32)
            grid, numbers = (groups, self.programs, 1), (present, first, start, stop, self.batch)
            self.launch(grid, self.device, *arrays, *ends, *rows, counters, *numbers)


sweep_for = lru_cache(maxsize=1024)(Sweep)


def _layout(cell: Cell, batch: int, hidden: int, exact: bool) -> plans.Layout:
    slots = cell.input_slots, cell.hidden_slots
    counts = *map(len, slots), cell.slots, cell.states, cell.saved
    if max(batch, hidden) * max(counts) * hidden >= 2**31:
        raise ValueError(
            f"One step of {batch:,} rows and {hidden:,} units is too large for the gpu engine's "
            "32-bit offsets within a step. Use fewer rows or units."
        )
    return plans.Layout._make([hidden, *slots, *counts, "tf32x3" if exact else "tf32"])


def _constant(fields: Any) -> Any:
    """The compiler wants every field marked as a constant; the interpreter wants none marked."""
    return fields if INTERPRETED else fields._make(map(tl.constexpr, fields))
