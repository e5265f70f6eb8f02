"""What a model's data looks like, and how a table of that kind becomes a `Panel`."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bptt.data.columns import find_column, listing
from bptt.data.frequency import Frequency
from bptt.data.options import ReadOptions
from bptt.data.series import RegularSeries, regular_series
from bptt.data.windows import Panel, places
from bptt.jobs.forecast.seasons import calendar_features, calendar_periods

MOST_CATEGORIES = 16
MOST_DEVIATIONS, LARGEST = 1e12, 1e150  # Their squares must fit in float32 and float64.


@dataclass(frozen=True)
class Schema:
    """The channels are the `targets`, the numeric `inputs`, then a 0 or 1 for each category."""

    targets: list[Any]
    inputs: list[Any]
    categories: list[tuple[Any, list[str]]]  # A column, and its commonest values.
    time: list[Any]
    id: Any
    frequency: Frequency
    periods: list[float]  # Of the calendar's waves, in days.

    @classmethod
    def of(
        cls, data: RegularSeries, targets: list[Any], inputs: list[Any] | None, heads: np.ndarray
    ) -> "Schema":
        """Only the first `heads` rows of each series decide which categories there are."""
        table = data.table
        numeric = [name for name in table if is_numeric_dtype(table[name])]
        if inputs is not None:
            inputs = [find_column(table, name) for name in inputs]
        targets = [find_column(table, name) for name in targets]
        targets = list(dict.fromkeys(targets)) or [n for n in numeric if n not in (inputs or ())]
        if not targets:
            raise ValueError("Every column of numbers is an input. Name one with --target.")
        others = [n for n in table if n not in targets and (inputs is None or n in inputs)]
        seen, categories = _within(data, heads), []
        for name in (name for name in others if name not in numeric):
            counts = table[name][seen].value_counts().sort_index()
            common = counts[counts > 1].nlargest(MOST_CATEGORIES).index.tolist()
            if common:
                categories.append((name, common))
        periods = calendar_periods(data.frequency, int(heads.max()))
        inputs = [name for name in others if name in numeric]
        return cls(targets, inputs, categories, data.time, data.id, data.frequency, periods)

    @property
    def numeric(self) -> list[Any]:
        return self.targets + self.inputs

    @property
    def columns(self) -> list[Any]:
        return self.numeric + [name for name, _ in self.categories]

    @property
    def channels(self) -> int:
        return len(self.numeric) + sum(len(values) for _, values in self.categories)

    @property
    def dated(self) -> bool:
        return self.frequency.unit != "step"

    def regular(self, data: Any, options: ReadOptions, recent: int | None = None) -> RegularSeries:
        """More data, read as the training data was."""
        table = data if isinstance(data, pd.DataFrame) else self._named(data)
        if table.index.nlevels > 1 or (self.id is not None and table.index.name == self.id):
            table = table.reset_index()
        found = {find_column(table, name): name for name in self.columns}
        time, id = _present(table, self.time), _present(table, [self.id] * (self.id is not None))
        if time or id or table.index.dtype.kind not in "iuf":
            table = table[[*time, *id, *found]]
        table = table.rename(columns=found)
        if self.categories:
            table = table.astype({name: "category" for name, _ in self.categories})
        # Where only one side has times, the data's own spacing is all there is to go by.
        timed = bool(time) or (self.dated and table.index.dtype.kind not in "iuf")
        return regular_series(
            table,
            time or None,
            id[0] if id else None,
            keep=self.numeric,
            frequency=self.frequency if timed else None,
            options=options,
            recent=recent,
        )

    def _named(self, data: Any) -> pd.DataFrame:
        """An array or a Series as a table. Its columns are the training data's, in order."""
        array, names = np.asarray(data), self.columns
        if all(isinstance(name, int) for name in names):
            names = sorted(names)
        if array.ndim not in (1, 2) or array.size != len(array) * len(names):
            raise ValueError(
                f"The history must have shape (time, {len(names)}), for the columns "
                f"{listing(names)}, not {array.shape}."
            )
        index = data.index if isinstance(data, pd.Series) else None
        return pd.DataFrame(array.reshape(-1, len(names)), index, names)

    def panel(self, data: RegularSeries, heads: np.ndarray, like: Panel | None = None) -> Panel:
        """A series is scaled as it is in `like`, or failing that by its first `heads` rows."""
        table, bounds, lengths = data.table, data.bounds, np.diff(data.bounds)
        if self.dated and data.frequency.unit != "step" and data.frequency != self.frequency:
            raise ValueError(
                f"The model was trained on a row {self.frequency}, but these come "
                f"{data.frequency}. Resample them, or train another model."
            )
        if self.periods and data.frequency.unit == "step":
            warnings.warn(
                "The model uses the calendar, but this history has no dates, so its forecasts "
                "will be worse. Give it dates, as in training.",
                stacklevel=4,
            )
        raw = np.column_stack([table[name].to_numpy(float) for name in self.numeric])
        known = ~np.isnan(raw)
        empty = ~np.logical_or.reduceat(known, bounds[:-1])[:, : len(self.targets)]
        if empty.any():
            series, target = np.argwhere(empty)[0]
            raise ValueError(
                f"Series {data.keys[series]!r} has no value of {self.targets[target]!r}. "
                "Remove its rows, or fill some in."
            )
        with np.errstate(all="ignore"):
            centre, spread = _scales(raw, data, heads, like)
            scaled = (raw - centre.repeat(lengths, axis=0)) / spread.repeat(lengths, axis=0)
        if (wild := (abs(scaled) > MOST_DEVIATIONS) | (abs(raw) > LARGEST)).any():
            row, column = np.argwhere(wild)[0]
            raise ValueError(
                f"Column {self.numeric[column]!r} holds {raw[row, column]:g} at "
                f"{table.index[row]}, which is too far out to compute with. Rescale the column, "
                "or if that means 'no value', name it with --missing."
            )
        channels = [_filled(scaled, known, bounds, len(self.targets))]
        for name, values in self.categories:
            column = table[name] if name in table else np.full(len(table), None)
            channels.append(pd.Index(values).get_indexer(column)[:, None] == range(len(values)))
        return Panel(
            np.ascontiguousarray(np.concatenate(channels, axis=1, dtype=np.float32)),
            known[:, : len(self.targets)].copy(),
            calendar_features(table.index, self.periods),
            bounds,
            centre,
            spread,
            data.keys,
            table.index[bounds[1:] - 1],
        )


def _present(table: pd.DataFrame, names: list[Any]) -> list[Any]:
    """The table's own spelling of all of `names`, or nothing if it lacks one."""
    try:
        return [find_column(table, name) for name in names]
    except ValueError:
        return []


def _within(data: RegularSeries, heads: np.ndarray) -> np.ndarray:
    return places(data.bounds) < heads.repeat(np.diff(data.bounds))


def _scales(
    raw: np.ndarray, data: RegularSeries, heads: np.ndarray, like: Panel | None
) -> tuple[np.ndarray, np.ndarray]:
    if like is not None and like.keys == data.keys:
        return like.centre, like.spread
    starts, lengths = data.bounds[:-1], np.diff(data.bounds)
    counted = ~np.isnan(raw) & _within(data, heads)[:, None]
    late = ~np.logical_or.reduceat(counted, starts)  # These begin after their heads.
    counted |= ~np.isnan(raw) & late.repeat(lengths, axis=0)

    def mean(values: np.ndarray) -> np.ndarray:
        counts = np.add.reduceat(counted, starts, dtype=float)
        return np.add.reduceat(np.where(counted, values, 0), starts) / np.maximum(counts, 1)

    centre = mean(raw)
    spread = np.sqrt(mean((raw - centre.repeat(lengths, axis=0)) ** 2))
    spread = np.where(spread > 1e-13 * abs(centre), spread, np.where(centre, abs(centre), 1))
    if like is not None:
        before = like.places_of(data.keys)
        centre[before >= 0] = like.centre[before[before >= 0]]
        spread[before >= 0] = like.spread[before[before >= 0]]
    return centre, spread


def _filled(scaled: np.ndarray, known: np.ndarray, bounds: np.ndarray, targets: int) -> np.ndarray:
    """A gap takes the value before it. At the start, a target takes its first, an input 0."""
    if known.all():
        return scaled
    rows, lengths = np.arange(len(scaled))[:, None], np.diff(bounds)
    first = np.minimum.reduceat(np.where(known, rows, len(scaled) - 1), bounds[:-1])
    latest = np.maximum.accumulate(np.where(known, rows, -1))
    leading = latest < bounds[:-1].repeat(lengths)[:, None]
    filled = np.take_along_axis(scaled, np.where(leading, first.repeat(lengths, 0), latest), 0)
    filled[:, targets:][leading[:, targets:]] = 0
    return filled
