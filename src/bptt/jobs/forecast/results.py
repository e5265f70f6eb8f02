"""Forecasts in the forms that callers want: arrays, dated pandas objects, or rows of a CSV file."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bptt.data.frequency import Frequency
from bptt.data.windows import Panel
from bptt.jobs.forecast.schema import Schema


class Form(NamedTuple):
    """What a history came as, which is what its forecast goes out as."""

    pandas: bool = True
    flat: bool = True  # Whether a lone target has no axis of its own.
    period: str | None = None  # A PeriodIndex's frequency.
    labels: tuple[int, int] | None = None  # An evenly numbered index: its last label, and its step.

    @classmethod
    def of(cls, data: Any, target_named: bool) -> "Form":
        if isinstance(data, np.ndarray | list | tuple):
            return cls(False, target_named or np.ndim(data) == 1)
        index = getattr(data, "index", None)
        if isinstance(index, pd.PeriodIndex):
            return cls(period=index.freqstr)
        if isinstance(index, pd.Index) and index.dtype.kind == "i" and len(index) > 1:
            steps = np.diff(index)
            if steps[0] > 0 and (steps == steps[0]).all():
                return cls(labels=(int(index[-1]), int(steps[0])))
        return cls()


class Present(NamedTuple):
    """Series up to the rows from which they are to be forecast."""

    panel: Panel
    frequency: Frequency
    form: Form

    def times(self, horizon: int) -> pd.Index:
        return self.frequency.following(self.panel.last, horizon)

    def shaped(self, values: np.ndarray, schema: Schema) -> Any:
        """From (series, horizon, targets)."""
        form, keys, (_, horizon, targets) = self.form, self.panel.keys, values.shape
        values, flat = values.reshape(-1, targets), targets == 1 and form.flat
        if not form.pandas:
            return values[:, 0] if flat else values
        index = self.times(horizon)
        if form.period:
            index = index.to_period(form.period)
        if keys != [None]:
            ids = pd.Index(keys, name=schema.id).repeat(horizon)
            index = pd.MultiIndex.from_arrays([ids, index])
        elif form.labels and index.name == "step" and not schema.time:
            index = pd.Index(form.labels[0] + form.labels[1] * np.arange(1, horizon + 1))
        if flat:
            return pd.Series(values[:, 0], index, name=schema.targets[0])
        return pd.DataFrame(values, index, schema.targets)

    def rows(self, columns: list[np.ndarray], schema: Schema) -> tuple[list[str], Iterator[tuple]]:
        """A row for each series, target and step, from the forecast and its bounds."""
        series, horizon, targets = columns[0].shape
        times, keys = self.times(horizon), self.panel.keys
        labels = {"id": np.array(keys, object)[:, None, None]} if keys != [None] else {}
        if targets > 1:
            labels["target"] = np.array(schema.targets, object)[:, None]
        labels["time"] = _spelled(times).reshape(series, 1, horizon)
        names = {"id": schema.id or "id", "target": "target", "time": times.name or "time"}
        header = [str(names[key]) for key in labels] + ["forecast", "lower", "upper"]
        if len(set(header)) < len(header):
            header[: len(labels)] = labels
        cells = [np.broadcast_to(c, (series, targets, horizon)).ravel() for c in labels.values()]
        # Five digits of the series' own deviation, however far from zero it lies.
        places = (5 - np.floor(np.log10(self.panel.spread[:, :targets]))).astype(int)
        digits = places.repeat(horizon).tolist()
        numbers = [map(round, c.swapaxes(1, 2).ravel().tolist(), digits) for c in columns]
        return header, zip(*cells, *numbers, strict=True)


def _spelled(times: pd.Index) -> np.ndarray:
    if isinstance(times, pd.DatetimeIndex):
        return times.astype(str).to_numpy(object)
    return np.array([f"{time:.15g}" for time in times], object)
