"""What a cell is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bptt.cells.recording import record

Values = Sequence[Any]  # Arrays of one shape, (rows, hidden); a plain number stands for itself.


@dataclass(frozen=True)
class Cell:
    """One step of a recurrent network and its derivative, as two element-wise NumPy functions.

        forward(pre, previous)                    -> (state, saved)
        backward(d_state, previous, state, saved) -> (d_pre, d_previous)

    The engine does the matrix products. `pre` has one array a *slot*: block g of the input weights
    adds `U_g x + b` to slot `input_slots[g]`, and block g of the recurrent weights adds `W_g h + b`
    to slot `hidden_slots[g]`. A state has `states` arrays, and the first is the output h. `saved`
    is whatever else `backward` needs. `d_previous` is only the direct gradient of the previous
    state: the engine adds the part that flows through the recurrent weights.

    The names label reports and error messages. `initial_biases` has one number a slot.
    """

    forward: Callable[..., tuple[Values, Values]] = field(hash=False)
    backward: Callable[..., tuple[Values, Values]] = field(hash=False)
    input_slots: tuple[int, ...]
    hidden_slots: tuple[int, ...]
    states: int
    _: KW_ONLY
    name: str = "cell"
    slot_names: tuple[str, ...] = ()
    state_names: tuple[str, ...] = ()
    saved_names: tuple[str, ...] = ()
    initial_biases: tuple[float, ...] = ()
    slots: int = field(init=False)
    saved: int = field(init=False)
    # Equal cells share compiled code, so equality must see the constants that the functions read.
    _records: Any = field(init=False, default=None, hash=False, repr=False)

    def __post_init__(self) -> None:
        fed = {*self.input_slots, *self.hidden_slots}
        if not (self.input_slots and self.hidden_slots) or fed != set(range(len(fed))):
            raise ValueError(
                "input_slots and hidden_slots must each name a slot, and together name every slot "
                f"from 0 up, not {self.input_slots} and {self.hidden_slots}."
            )
        if self.states < 1:
            raise ValueError(f"states must be at least 1, for the output h, not {self.states}.")
        slots, saved = len(fed), self._count_saved(len(fed))
        defaults: dict[str, Any] = {
            "slot_names": [f"slot {i}" for i in range(slots)],
            "state_names": ["h", *(f"state {i}" for i in range(1, self.states))],
            "saved_names": [f"saved {i}" for i in range(saved)],
            "initial_biases": [0.0] * slots,
        }
        settled: dict[str, Any] = {"slots": slots, "saved": saved}
        for name in ("input_slots", "hidden_slots", *defaults):
            settled[name] = given = tuple(getattr(self, name) or defaults[name])
            if name in defaults and len(given) != len(defaults[name]):
                raise ValueError(f"{name} must have {len(defaults[name])} entries, not {given}.")
        with suppress(Exception):  # A fast engine will say why; the reference one needs no record.
            settled["_records"] = (
                record(self.forward, slots, self.states),
                record(self.backward, self.states, self.states, self.states, saved),
            )
        self.__dict__.update(settled)

    def _count_saved(self, slots: int) -> int:
        """Try both functions once, so that a slip in their form is reported before any engine."""
        probe = np.full((1, 1), 0.5)
        previous = (probe,) * self.states
        with np.errstate(all="ignore"):
            result = self.forward((probe,) * slots, previous)
            _check_form("forward", result, {"state": self.states, "saved": None})
            result_back = self.backward(previous, previous, *result)
            _check_form("backward", result_back, {"d_pre": slots, "d_previous": self.states})
        return len(result[1])

    def fill_slots(self, from_input: Values, from_hidden: Values) -> Values:
        """`pre`, from the blocks of U x + b and of W h + b."""
        pre: dict[int, Any] = {}
        slots = self.input_slots + self.hidden_slots
        for slot, block in zip(slots, (*from_input, *from_hidden), strict=True):
            pre[slot] = pre[slot] + block if slot in pre else block
        return tuple(pre[slot] for slot in range(self.slots))

    def split_slots(self, d_pre: Values) -> tuple[Values, Values]:
        """The backward of `fill_slots`: each block gets the gradient of the slot that it fed."""
        return [d_pre[s] for s in self.input_slots], [d_pre[s] for s in self.hidden_slots]


def _check_form(function: str, result: Any, counts: dict[str, int | None]) -> None:
    paired = isinstance(result, tuple | list) and len(result) == 2
    if not paired or not all(isinstance(part, tuple | list) for part in result):
        raise ValueError(
            f"A cell's {function} must return two tuples, ({', '.join(counts)}). "
            "Write a tuple of one as (value,) and an empty one as ()."
        )
    for (name, count), part in zip(counts.items(), result, strict=True):
        if count not in (None, len(part)):
            raise ValueError(
                f"This cell's {function} must return {count} values in {name}, not {len(part)}."
            )
