"""The forecast job's public face."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bptt.data.columns import listing
from bptt.data.layout import read_cells
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.series import RegularSeries, regular_series
from bptt.data.tables import typed
from bptt.data.windows import Panel, evenly
from bptt.jobs.estimator import Estimator
from bptt.jobs.forecast import saving, scoring
from bptt.jobs.forecast.fitting import batch_of, fit_ensemble, heads_of
from bptt.jobs.forecast.intervals import Intervals
from bptt.jobs.forecast.linear import cases_of
from bptt.jobs.forecast.model import Ensemble
from bptt.jobs.forecast.recipe import choose_recipe, choose_shape
from bptt.jobs.forecast.results import Form, Present
from bptt.jobs.forecast.schema import Schema
from bptt.jobs.job import Example
from bptt.nn import checks
from bptt.training import Run

FEWEST_ROWS = 10


class Forecaster(Estimator):
    """Forecasts the `horizon` rows that follow a series. What is left as None comes from the data.

    `target` names one column or several; by default, all that hold numbers. `inputs` names those
    whose past may help; by default, the rest. `time` names the columns that give the time, and `id`
    the one that tells several series apart. `missing` lists numbers that mean "no value".
    `lookback` and `season` count rows. With `warm_start`, `fit` goes on from the present weights.

    After `fit`, `backtest_` holds the scores on the last fifth of the rows, from before the model
    was trained on those too.
    """

    kind = "forecast"
    schema_: Schema
    ensemble_: Ensemble
    intervals_: Intervals
    present_: Present
    backtest_: dict[str, Any]

    def __init__(
        self,
        horizon: int = 12,
        *,
        target: Any = None,
        inputs: Any = None,
        time: Any = None,
        id: Any = None,
        missing: Any = None,
        lookback: int | None = None,
        season: int | None = None,
        cell: str = "gru",
        hidden: int | None = None,
        layers: int = 1,
        dropout: float | None = None,
        steps: int | None = None,
        batch: int | None = None,
        rate: float | None = None,
        engine: str = "cpu",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.horizon, self.target, self.inputs, self.time = horizon, target, inputs, time
        self.id, self.missing, self.lookback, self.season = id, missing, lookback, season
        self.cell, self.hidden, self.layers, self.dropout = cell, hidden, layers, dropout
        self.steps, self.batch, self.rate, self.engine = steps, batch, rate, engine
        self.warm_start, self.random_state = warm_start, random_state

    def fit(self, series: Any, y: None = None, run: Run | None = None) -> Self:
        """Learn from an array of (time,) or (time, columns), a Series or a DataFrame."""
        if y is not None:
            raise ValueError("fit takes the series alone. Put y in it, and name it with target=.")
        horizon = checks.whole_number("horizon", self.horizon)
        before = self.ensemble_ if self.warm_start and hasattr(self, "history_") else None
        if before and horizon != before.shape.horizon:
            raise ValueError(f"A warm start keeps the horizon of {before.shape.horizon}.")
        data = self._regular(series, before is not None)
        heads = heads_of(np.diff(data.bounds))
        inputs = None if self.inputs is None else _listed(self.inputs)
        schema = self.schema_ if before else Schema.of(data, _listed(self.target), inputs, heads)
        panel = schema.panel(data, heads, self.present_.panel if before else None)
        most = np.add.reduceat(panel.known.any(axis=1), panel.bounds[:-1], dtype=int).max()
        if most < (needed := max(2 * horizon, FEWEST_ROWS)):
            raise ValueError(
                f"A horizon of {horizon:,} needs a series of at least {needed:,} values, but the "
                f"longest has {most:,}. Give more rows, or lower --horizon."
            )
        if before:
            shape, held_out = before.shape, panel.lengths - heads
            panel = self._led_in(panel, data)
            heads = panel.lengths - held_out
        else:
            shape = choose_shape(self.settings(), panel, heads, data.frequency)
        recipe = choose_recipe(self.settings(), panel)
        with run or Run() as run:
            seed = run.seed(self.random_state)
            model = Ensemble.untrained(shape, recipe.dropout, self.engine, seed)
            fitted = fit_ensemble(model, before, panel, heads, recipe, schema.targets, seed, run)
            self.intervals_, self.backtest_, self.history_ = fitted
            self.schema_, self.ensemble_ = schema, model
            recent = panel.cut(panel.lengths - shape.lookback, panel.lengths)
            self.present_ = Present(recent, data.frequency, self._form(series))
        return self

    def predict(self, history: Any = None) -> Any:
        """The rows that follow `history`, or the training data: dated pandas, or else an array."""
        present = self._present(history)
        forecast = self.ensemble_.forecast(present.panel, present.panel.ends)
        return present.shaped(forecast, self.schema_)

    def predict_interval(self, history: Any = None, level: float = 0.8) -> tuple[Any, Any]:
        """The lower and upper bounds between which a share `level` of the values should fall."""
        present = self._present(history)
        _, lower, upper = self._with_bounds(present, level)
        return present.shaped(lower, self.schema_), present.shaped(upper, self.schema_)

    def predictions(
        self, data: Any, level: float = 0.8
    ) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        present = self._present(data)
        if not present.panel.known[present.panel.ends].any():
            warnings.warn(
                "The last row has no value of the target, and the forecast begins after that row. "
                "To forecast rows that are empty, remove them.",
                stacklevel=2,
            )
        return present.rows(self._with_bounds(present, level), self.schema_)

    def plot(self, history: Any = None, level: float = 0.8, path: str | Path | None = None) -> Any:
        """A Matplotlib figure of the history, forecast and interval, also saved if given a path."""
        from bptt.jobs.forecast import plot

        present = self._present(history, whole=True)
        figure = plot.draw(present, self._with_bounds(present, level), self.schema_, level)
        if path is not None:
            plot.save(figure, path)
        return figure

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores of forecasts from each row; if some are dated after training, from those alone."""
        self._check_fitted()
        regular, model, trained = self._regular(data, True), self.ensemble_, self.present_.panel
        history = np.clip(np.diff(regular.bounds) // 2, 1, model.shape.lookback)
        panel = self.schema_.panel(regular, history, trained)
        origins, seen = panel.origins(history), False
        if not len(origins):
            raise ValueError("There is nothing to score: give at least 2 known values of a series.")
        if regular.frequency == self.present_.frequency and (self.schema_.dated or regular.time):
            series = trained.places_of(panel.keys)[panel.series_of(origins)]
            new = regular.table.index.values[origins] >= trained.last.values[series]
            new |= series < 0
            origins, seen = (origins[new], False) if new.any() else (origins, True)
        origins = scoring.affordable(origins, model.shape)
        forecast = model.forecast(panel, origins)
        lower, upper = self.intervals_.around(forecast, model, panel, origins, 0.8)
        result = scoring.scored(
            {"mae": forecast}, panel, origins, model.shape, self.schema_.targets
        )
        held = scoring.coverage(lower, upper, panel, origins)
        return {**result, "coverage": held, "seen_in_training": seen}

    def score(self, series: Any, y: None = None) -> float:
        """Minus the mean absolute error, since scikit-learn's searches take higher for better."""
        return -float(self.evaluate(series)["mae"])

    def describe(self, scores: dict[str, Any]) -> str:
        return scoring.described(scores)

    def summary(self) -> str:
        """What was found in the data, and the backtest, for a person to read."""
        self._check_fitted()
        schema, shape = self.schema_, self.ensemble_.shape
        others = schema.columns[len(schema.targets) :]
        targets = listing(schema.targets, 12)
        inputs = f", with {listing(others, 12)} as inputs" if others else ""
        return (
            f"Forecasts {targets} from the last {shape.lookback:,} rows{inputs}.\n"
            "Backtest on the last fifth of the rows, before the model learned from them too.\n"
            + self.describe(self.backtest_)
        )

    def read(self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS) -> RegularSeries:
        trained = hasattr(self, "schema_")
        options = options.also_missing(_listed(self.missing))
        text = [self.id]
        if trained:
            text = [self.schema_.id, *(name for name, _ in self.schema_.categories)]
        numbers = self.schema_.targets if trained else _listed(self.target)
        cells = [read_cells(path, options) for path in paths]

        def series(text: list[Any]) -> RegularSeries:
            tables = [typed(own, options, text, numbers) for own in cells]
            for path, table in zip(paths, tables, strict=True):
                if set(table) != set(tables[0]):
                    raise ValueError(f"{path} must have the same columns as {paths[0]}.")
            return self._regular(pd.concat(tables), trained, options)

        data = series(text)
        # An id column that was found, not named, has been read as numbers: 007 would be 7.0.
        return series([*text, data.id]) if isinstance(data.keys[0], float) else data

    def example(self, data: Any) -> Example:
        """The network that counts most in the forecast."""
        panel, model = self._present(data, whole=True).panel, self.ensemble_
        gains = np.where([m.network is None for m in model.members], -1, model.blend[:, 1])
        member = model.members[int(np.argmax(gains))]
        cases = evenly(cases_of(member, panel), 16)[::-1]
        if not len(cases) or member.network is None:
            raise ValueError("There is nothing to look at: give at least 2 known values.")
        return Example(member.network, batch_of(member, panel.on(member.engine), cases))

    def _led_in(self, panel: Panel, data: RegularSeries) -> Panel:
        """New rows that carry on from the last training rows get those as their history."""
        old, shape = self.present_, self.ensemble_.shape
        series, needed = old.panel.places_of(panel.keys), shape.lookback + shape.horizon
        if data.frequency == old.frequency and (self.schema_.dated or data.time):
            follows = old.times(1).values[series] == data.table.index.values[data.bounds[:-1]]
            panel = panel.after(old.panel, np.where(follows, series, -1))
        elif panel.lengths.max() < needed:
            warnings.warn(
                "These rows are too few to learn from alone, so they are taken to carry on from "
                "the last training rows.",
                stacklevel=3,
            )
            panel = panel.after(old.panel, series)
        if panel.lengths.max() < needed:
            raise ValueError(
                f"To go on learning, the model needs {needed:,} rows, or rows that begin at "
                f"{old.times(1)[0]}, but there are {panel.lengths.max():,}. Give earlier ones too."
            )
        return panel

    def _form(self, data: Any) -> Form:
        return Form.of(data, self.target is not None)

    def _regular(
        self, data: Any, trained: bool, options: ReadOptions | None = None, recent: Any = None
    ) -> RegularSeries:
        if isinstance(data, RegularSeries):
            return data
        options = options or ReadOptions(missing=tuple(_listed(self.missing)))
        if trained:
            return self.schema_.regular(data, options, None if options.missing else recent)
        return regular_series(data, self.time, self.id, keep=_listed(self.target), options=options)

    def _present(self, history: Any, whole: bool = False) -> Present:
        self._check_fitted()
        if history is None:
            return self.present_
        lookback, lone = self.ensemble_.shape.lookback, self.schema_.id is None
        data = self._regular(history, True, recent=lookback if lone and not whole else None)
        if (rows := np.diff(data.bounds).max()) < lookback // 2:
            warnings.warn(
                f"The model reads {lookback:,} rows, but the history has {rows:,}, so the forecast "
                "will be worse. Give more history, or train with a lower --lookback.",
                stacklevel=3,
            )
        panel = self.schema_.panel(data, np.diff(data.bounds), self.present_.panel)
        return Present(panel, data.frequency, self._form(history))

    def _with_bounds(self, present: Present, level: float) -> list[np.ndarray]:
        model, panel = self.ensemble_, present.panel
        forecast = model.forecast(panel, panel.ends)
        return [forecast, *self.intervals_.around(forecast, model, panel, panel.ends, level)]

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        parts = self.schema_, self.ensemble_, self.intervals_, self.present_
        arrays, learned = saving.packed(*parts)
        return arrays, {**learned, "backtest": self.backtest_}

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        parts = saving.unpacked(arrays, learned, self.engine)
        self.schema_, self.ensemble_, self.intervals_, self.present_ = parts
        self.backtest_ = learned["backtest"]


def _listed(names: Any) -> list[Any]:
    if names is None:
        return []
    return [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
