"""The defaults: what follows from the data's size where the user has set nothing."""

from typing import Any, NamedTuple

import numpy as np

from bptt.data.windows import Panel
from bptt.jobs.forecast.model import Shape, View
from bptt.nn import checks

LONGEST_LOOKBACK = 1024
PATCHES = 12
JOINT_VALUES = 400  # The most that a joint member's window holds.
MOST_JOINT_TARGETS = 32
K = dict(mult=8, share=4, steps=600, rate=1e-3, batch=64, drop=0.1, hidden=64)


class Recipe(NamedTuple):
    steps: int
    batch: int
    rate: float
    dropout: float


def choose_shape(settings: dict[str, Any], panel: Panel, season: int) -> Shape:
    horizon, rows = settings["horizon"], int(np.median(panel.lengths))
    room = max(rows // K["share"], min(season + 1, rows // 2), 2)
    lookback = min(K["mult"] * max(horizon, season), room, LONGEST_LOOKBACK)
    lookback = checks.whole_number("lookback", _given(settings, "lookback", lookback))
    if settings["lookback"] is not None and lookback > panel.lengths.max() // 2:
        raise ValueError(
            f"A look-back of {lookback:,} needs at least {2 * lookback:,} rows, but there are "
            f"{panel.lengths.max():,}. Lower --lookback, or leave it out."
        )
    views = [View("last", lookback, 0), _view("last", lookback), _view("mean", lookback)]
    channels = panel.values.shape[1]
    if channels > panel.targets or 1 < panel.targets <= MOST_JOINT_TARGETS:
        short = min(lookback, max(2 * horizon, PATCHES), max(1, JOINT_VALUES // channels))
        views.append(_view("last", short, joint=True))
    return Shape(
        horizon,
        season,
        panel.targets,
        channels,
        panel.calendar.shape[1],
        settings["cell"],
        checks.whole_number("hidden", _given(settings, "hidden", K["hidden"])),
        checks.whole_number("layers", settings["layers"]),
        views,
    )


def choose_recipe(settings: dict[str, Any], panel: Panel) -> Recipe:
    return Recipe(
        checks.whole_number("steps", _given(settings, "steps", K["steps"])),
        checks.whole_number("batch", _given(settings, "batch", K["batch"])),
        checks.positive("rate", _given(settings, "rate", K["rate"])),
        checks.fraction("dropout", _given(settings, "dropout", K["drop"])),
    )


def _view(anchor: str, lookback: int, joint: bool = False) -> View:
    return View(anchor, lookback, max(1, round(lookback / PATCHES)), joint)


def _given(settings: dict[str, Any], name: str, default: Any) -> Any:
    return default if settings[name] is None else settings[name]
