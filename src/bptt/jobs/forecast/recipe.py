"""The defaults: what follows from the data's size where the user has set nothing."""

from typing import Any, NamedTuple

import numpy as np

from bptt.data.frequency import Frequency
from bptt.data.windows import Panel
from bptt.jobs.forecast.model import Shape, View
from bptt.jobs.forecast.seasons import find_season
from bptt.jobs.job import setting_or
from bptt.nn import checks

LONGEST_LOOKBACK = 1024
PATCHES = 12
JOINT_VALUES = 400  # The most that a joint member's window holds.
MOST_JOINT_TARGETS = 32
MOST_NEGATIVE = 0.05  # With a greater share of its values below zero, a series is not bent.
HIDDEN, MOST_STEPS, BATCH, RATE, DROPOUT = 32, 600, 64, 3e-3, 0.1


class Recipe(NamedTuple):
    steps: int
    batch: int
    rate: float
    dropout: float


def choose_shape(
    settings: dict[str, Any], panel: Panel, heads: np.ndarray, frequency: Frequency
) -> Shape:
    """Of the values, only the first `heads` of each series count."""
    early = panel.cut(0, heads)
    season = find_season(early, frequency) if settings["season"] is None else settings["season"]
    season = checks.whole_number("season", season)
    horizon, rows, given = settings["horizon"], int(np.median(panel.lengths)), settings["lookback"]
    if given is None:
        wanted = min(8 * max(horizon, season), LONGEST_LOOKBACK)
        # A regression needs many windows. The smoother has three gains to choose, and needs few.
        lookback = min(wanted, max(rows // 4, min(season + 1, rows // 2), 2))
        longest = max(lookback, min(wanted, rows // 2))
    else:
        lookback = longest = checks.whole_number("lookback", given)
        if lookback > panel.lengths.max() // 2:
            raise ValueError(
                f"A look-back of {lookback:,} needs at least {2 * lookback:,} rows, but there are "
                f"{panel.lengths.max():,}. Lower --lookback, or leave it out."
            )
    # No one view suits every series, and their mistakes partly cancel.
    bent = bool(early.negative_shares().max() < MOST_NEGATIVE)
    views = [
        View("last", longest),  # The smoother.
        View("last", lookback, _patch(lookback)),
        View("last" if bent else "mean", lookback, _patch(lookback), bent=bent),
        View("last", lookback, bent=bent, smoothed=False),
        View("mean", lookback, smoothed=False),
        *[View("mean", lookback, bent=True)] * bent,
    ]
    channels = panel.values.shape[1]
    if channels > panel.targets or 1 < panel.targets <= MOST_JOINT_TARGETS:
        short = min(lookback, max(2 * horizon, PATCHES), max(1, JOINT_VALUES // channels))
        views.append(View("last", short, _patch(short), joint=True, bent=bent))
    return Shape(
        horizon,
        season,
        panel.targets,
        channels,
        panel.calendar.shape[1],
        settings["cell"],
        checks.whole_number("hidden", setting_or(settings, "hidden", HIDDEN)),
        checks.whole_number("layers", settings["layers"]),
        views,
    )


def choose_recipe(settings: dict[str, Any], panel: Panel) -> Recipe:
    steps = min(MOST_STEPS, 50 + int(panel.known.sum()) // 8)  # More would learn a few by heart.
    return Recipe(
        checks.whole_number("steps", setting_or(settings, "steps", steps)),
        checks.whole_number("batch", setting_or(settings, "batch", BATCH)),
        checks.positive("rate", setting_or(settings, "rate", RATE)),
        checks.fraction("dropout", setting_or(settings, "dropout", DROPOUT)),
    )


def _patch(lookback: int) -> int:
    return max(1, round(lookback / PATCHES))
