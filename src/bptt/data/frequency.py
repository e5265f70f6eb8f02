"""The spacing of a series' timestamps: find it, count it and continue it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

MICROSECONDS = 10**6
JITTER = 0.1  # A clock or a rounded number may miss its step by this share of a step.


class Frequency(NamedTuple):
    """`step` times a `unit`. JSON holds it as a list; `Frequency(*that_list)` brings it back.

    The unit is "step" (times are plain numbers), "second", "day", "business day", "month" or
    "month end". So hourly is ("second", 3600), weekly ("day", 7) and quarterly ("month", 3).
    """

    unit: str
    step: float

    def __str__(self) -> str:
        unit, step = self
        larger = {"second": {"hour": 3600, "minute": 60}, "day": {"week": 7}}
        larger["month"] = {"year": 12, "quarter": 3}
        for name, size in larger.get(unit, {}).items():
            if step % size == 0:
                unit, step = name, step / size
                break
        return f"every {unit}" if step == 1 else f"every {step:g} {unit}s"

    def advance(self, times: pd.Index, counts: np.ndarray) -> pd.Index:
        """Each of `times`, moved on by its own count of steps."""
        amount = counts * self.step
        if self.unit == "step":
            return times + amount
        if self.unit == "second":
            return times + np.round(amount * MICROSECONDS).astype("timedelta64[us]")
        local, amount = times.tz_localize(None).to_numpy(), amount.astype(np.int64)
        days, months = local.astype("datetime64[D]"), local.astype("datetime64[M]")
        if self.unit == "day":
            moved = days + amount
        elif self.unit == "business day":
            moved = np.busday_offset(days, amount, roll="backward")
        else:
            moved = (months + amount + 1).astype("datetime64[D]") - 1
            if self.unit == "month":
                moved = np.minimum(moved, (months + amount) + (days - months))
        result = pd.DatetimeIndex(np.where(counts == 0, days, moved) + (local - days))
        summer = np.ones(len(result), bool)
        return result.tz_localize(times.tz, ambiguous=summer, nonexistent="shift_forward")

    def following(self, last: pd.Index, count: int) -> pd.Index:
        """The `count` times after each of `last`, end to end."""
        counts = np.tile(np.arange(1, count + 1), len(last))
        return self.advance(last.repeat(count), counts).rename(last.name)

    def between(self, times: pd.Index) -> np.ndarray:
        """How many steps lie between each time and the next, as floats."""
        if self.unit == "step":
            return np.diff(times.to_numpy()) / self.step
        if self.unit == "second":
            return (times[1:] - times[:-1]).total_seconds().to_numpy() / self.step
        local = times.tz_localize(None).to_numpy()
        days = local.astype("datetime64[D]")
        if self.unit == "day":
            return np.diff(local) / np.timedelta64(1, "D") / self.step
        if self.unit == "business day":
            return np.where(np.is_busday(days[1:]), np.busday_count(days[:-1], days[1:]), 0.5)
        return np.diff(local.astype("datetime64[M]")).astype(float) / self.step


def find_frequency(times: pd.Index, follows: np.ndarray) -> Frequency:
    """The usual spacing of sorted times; `follows[i]` is whether i + 1 is in the series of i."""
    if not follows.any():
        if isinstance(times, pd.DatetimeIndex):
            raise ValueError("A series needs at least 2 rows to show its frequency, but has 1.")
        return Frequency("step", 1)
    unit = _find_unit(times, follows) if isinstance(times, pd.DatetimeIndex) else "step"
    distances = Frequency(unit, 1).between(times)[follows]
    # The shortest common distance: longer ones are gaps, and a rare shorter one is a mistake.
    short = np.quantile(distances, 0.1, method="lower")
    step = float(np.median(distances[(distances >= short) & (distances <= 1.25 * short)]))
    if step >= 1 and (unit != "step" or step.is_integer()):
        whole = round(step)
        step = whole if abs(step - whole) < JITTER * step / 2 else step
    return Frequency(unit, step)


def on_grid(steps: np.ndarray) -> np.ndarray:
    """Which distances, counted in steps, are whole."""
    return (np.abs(steps - np.round(steps)) <= JITTER) & (steps > 0.5)


def _find_unit(times: pd.DatetimeIndex, follows: np.ndarray) -> str:
    local = times.tz_localize(None)
    days = Frequency("day", 1).between(times)[follows]
    if (days % 1).any() or not days.all():
        return "second"
    if days.min() >= 26 and Frequency("month", 1).between(times)[follows].all():
        if local.is_month_end.all():
            return "month end"
        if not np.diff(local.day)[follows].any():
            return "month"
        if (days % days.min()).any():  # The first or last working day moves about.
            if (local.days_in_month - local.day).max() <= 4:
                return "month end"
            if np.abs(np.diff(local.day)[follows]).max() <= 4:
                return "month"
    if days.min() == 1 and days.max() >= 3 and local.day_of_week.max() < 5:
        return "business day"
    return "day"
