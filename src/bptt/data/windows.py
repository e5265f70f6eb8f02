"""Series as arrays, and windows cut from them on demand: they are never all copied out at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bptt.engines import Array, Engine, get_engine
from bptt.training.limits import kept_on

VALUES_AT_ONCE = 2**20
MOST_OFFSET = 16
ROUNDING = 1e-5
ROW_ARRAYS = ("values", "known", "calendar")


@dataclass(frozen=True)
class Panel:
    """Series end to end. An *origin* is the last row that a forecast may see.

    values      (rows, channels), targets first: (raw - centre) / spread, and where a value is
                missing, the one before it
    known       (rows, targets): which of the targets' values are real
    calendar    (rows, features): where each row stands in the day, the week and the year
    bounds      series i is rows bounds[i] to bounds[i + 1]
    centre      (series, numeric channels), and likewise `spread`
    keys, last  each series' id, and its last time
    engine      where `past`, `future` and `calendar_at` cut their arrays, from rows kept there
    """

    values: np.ndarray
    known: np.ndarray
    calendar: np.ndarray
    bounds: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    keys: list[Any]
    last: pd.Index
    engine: Engine = field(default_factory=lambda: get_engine("reference"))

    def on(self, engine: Engine) -> "Panel":
        return self if engine is self.engine else replace(self, engine=engine)

    @cached_property
    def _stored(self) -> dict[str, Array]:
        return {name: kept_on(self.engine, getattr(self, name)) for name in ROW_ARRAYS}

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def targets(self) -> int:
        return self.known.shape[1]

    @property
    def ends(self) -> np.ndarray:
        """The origins from which each series goes on."""
        return self.bounds[1:] - 1

    def series_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def past(self, origins: np.ndarray, length: int, season: int = 1, channel: Any = None) -> Array:
        """(origins, length, channels), or with a `channel` for each origin, that one alone.

        Before its start, a series is taken to have repeated its first season.
        """
        xp, starts = self.engine.xp, self.bounds[self.series_of(origins)]
        at, first, channel = self._columns(origins, starts, channel)
        rows = at + (self.engine.arange(length) + (1 - length))
        if (origins - starts < length - 1).any():
            rows = xp.where(rows < first, xp.minimum(first + (rows - first) % season, at), rows)
        return self._gather("values", rows, channel)

    def future(self, origins: np.ndarray, horizon: int, channel: Any = None) -> tuple[Array, Array]:
        """The targets that follow, (origins, horizon, targets), and which of them are known."""
        at, end, channel = self._columns(origins, self.ends[self.series_of(origins)], channel)
        rows = at + (self.engine.arange(horizon) + 1)
        inside = self.engine.xp.minimum(rows, end)
        known = self._gather("known", inside, channel) & (rows == inside)[:, :, None]
        return self._gather("values", inside, channel)[:, :, : self.targets], known

    def calendar_at(self, origins: np.ndarray) -> Array:
        return self._gather("calendar", self.engine.asarray(origins, "int64"), None)

    def _columns(self, origins: np.ndarray, edges: np.ndarray, channel: Any) -> tuple[Any, ...]:
        """Each as a column on the engine, sent in one piece. `channel` may be None."""
        if channel is None:
            return *self.engine.asarray([origins, edges], "int64")[:, :, None], None
        return tuple(self.engine.asarray([origins, edges, channel], "int64")[:, :, None])

    def _gather(self, name: str, rows: Array, channel: Any) -> Array:
        array = self._stored[name]
        if channel is None:
            return self.engine.take(array, rows)
        return self.engine.take(array.reshape(-1, 1), rows * array.shape[1] + channel)

    def origins(self, history: Any) -> np.ndarray:
        """The rows that end at least `history` rows of their series, and have a known value next.

        `history` is a number, or one for each series.
        """
        known = self.known.any(axis=1)
        usable = places(self.bounds) + 1 >= np.broadcast_to(history, len(self.keys)).repeat(
            self.lengths
        )
        seen = np.cumsum(known)
        usable &= seen > (seen - known)[self.bounds[:-1]].repeat(self.lengths)
        usable[self.ends] = False
        return np.flatnonzero(usable[:-1] & known[1:])

    def cut(self, start: Any, stop: Any) -> "Panel":
        """Rows start..stop of each series. `last` stays that of the whole."""
        start, stop = (np.clip(edge, 0, self.lengths) for edge in (start, stop))
        place = places(self.bounds)
        kept = (place >= start.repeat(self.lengths)) & (place < stop.repeat(self.lengths))
        arrays = {name: getattr(self, name)[kept] for name in ROW_ARRAYS}
        return replace(self, **arrays, bounds=np.r_[0, np.cumsum(stop - start)])

    def after(self, earlier: "Panel", series: np.ndarray) -> "Panel":
        """With series i led in by `earlier`'s series[i], which is scaled alike; -1 is none."""
        added = np.where(series < 0, 0, earlier.lengths[series])
        rows = earlier.bounds[series].repeat(added) + places(np.r_[0, np.cumsum(added)])
        at = self.bounds[:-1].repeat(added)
        arrays = {
            name: np.insert(getattr(self, name), at, getattr(earlier, name)[rows], axis=0)
            for name in ROW_ARRAYS
        }
        return replace(self, **arrays, bounds=np.r_[0, np.cumsum(self.lengths + added)])

    def places_of(self, keys: list[Any]) -> np.ndarray:
        """Which series has each key, or -1. An id of 7 in Python is "7" in a file."""
        known = {str(key): i for i, key in enumerate(self.keys)}
        return np.array([known.get(str(key), -1) for key in keys])

    def negative_shares(self) -> np.ndarray:
        """For each target, the share of its values that are below zero."""
        zero = -(self.centre / self.spread)[:, : self.targets] - ROUNDING
        return (self.values[:, : self.targets] < zero.repeat(self.lengths, axis=0)).mean(axis=0)

    def raw(self, scaled: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """(origins, steps, targets), back in the data's own units."""
        centre = self.centre[self.series_of(origins), None, : self.targets]
        return centre + self.units(origins) * scaled

    def units(self, origins: np.ndarray) -> np.ndarray:
        """The targets' spreads, as (origins, 1, targets)."""
        return self.spread[self.series_of(origins), None, : self.targets]

    def offsets(self, origins: np.ndarray, channel: Any = None) -> np.ndarray:
        """centre / spread of the targets, as (origins, 1, targets), within what float32 can add."""
        series = self.series_of(origins)[:, None]
        targets = np.arange(self.targets) if channel is None else channel[:, None]
        ratios = self.centre[series, targets] / self.spread[series, targets]
        return ratios[:, None].clip(-MOST_OFFSET, MOST_OFFSET).astype(np.float32)

    def rounding(self, origins: np.ndarray) -> np.ndarray:
        """By how much `raw` may miss a value, such as 0, that has been through float32."""
        return ROUNDING * self.units(origins)


def places(bounds: np.ndarray) -> np.ndarray:
    """Each row's number within its own series."""
    return np.arange(bounds[-1]) - bounds[:-1].repeat(np.diff(bounds))


def evenly(origins: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of them, from all over. A fixed stride could keep to one hour of the day."""
    if len(origins) <= most:
        return origins
    edges = np.arange(most + 1) * len(origins) // most
    return origins[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def in_pieces(origins: np.ndarray, values_each: int) -> Iterator[np.ndarray]:
    size = max(1, VALUES_AT_ONCE // values_each)
    return (origins[start : start + size] for start in range(0, len(origins), size))
