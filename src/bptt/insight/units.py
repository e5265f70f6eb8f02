"""Saturated and dead units, for any cell."""

from typing import NamedTuple

import numpy as np

from bptt.cells import Cell, Values
from bptt.insight.recording import Recording

MARGIN = 0.025  # Of a value's range: so |tanh| above 0.95, or a gate beyond 0.025 or 0.975.
NEARLY_ALWAYS = 0.9
STILL = 1e-3


class Saturation(NamedTuple):
    share: float  # Of all units and steps, those at either end of the value's range.
    stuck: list[int]  # The units that are there nearly always.


class Units(NamedTuple):
    """One layer's units, numbered from 0, the reverse direction's last."""

    size: int
    dead: list[int]  # Their output does not change.
    saturation: dict[str, Saturation]  # For each state or saved value that has a range.


def ranges(cell: Cell) -> dict[str, tuple[float, float]]:
    """The values that stay within 0..1 or -1..1 however hard the cell is driven."""
    rng, seen = np.random.default_rng(0), []
    state: Values = (np.zeros((1, 512)),) * cell.states
    with np.errstate(all="ignore"):
        for _ in range(16):
            state, saved = cell.forward(tuple(30 * rng.normal(size=(cell.slots, 1, 512))), state)
            seen.append([np.broadcast_to(value, (1, 512)) for value in (*state, *saved)])
            state = tuple(seen[-1][: cell.states])
    values = zip(cell.state_names + cell.saved_names, np.swapaxes(seen, 0, 1), strict=True)
    return {name: (-float(v.min() < 0), 1.0) for name, v in values if np.abs(v).max() < 1.001}


def survey(recording: Recording) -> list[Units]:
    cell = recording.net.layer.cell
    bounds, found = ranges(cell), []
    for values in recording.values:
        swing = np.ptp(values[cell.state_names[0]][recording.real], axis=0)
        dead = np.flatnonzero(swing <= STILL * min(1.0, swing.max()))
        saturation = {n: _saturation(values[n][recording.real], *r) for n, r in bounds.items()}
        found.append(Units(len(swing), dead.tolist(), saturation))
    return found


def _saturation(values: np.ndarray, low: float, high: float) -> Saturation:
    at_an_end = np.minimum(values - low, high - values) < MARGIN * (high - low)
    stuck = np.flatnonzero(at_an_end.mean(axis=0) >= NEARLY_ALWAYS)
    return Saturation(float(at_an_end.mean()), stuck.tolist())
