"""The tables of docs/forecast.md: python -m benchmarks.forecast FOLDER_OF_SERIES

A model is fitted on the first 80% of the rows, and forecasts from every row after, with no refit.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import RidgeCV

from benchmarks.timing import geometric_mean
from bptt import Forecaster
from bptt.data.series import regular_series
from bptt.data.tables import read_table
from bptt.jobs.forecast import scoring

SERIES = [  # File, target, horizon, and the season that the baselines are given.
    ("airline-passengers", "Passengers", 12, 12),
    ("daily-min-temperatures", "Temp", 7, 365),
    ("monthly-sunspots", "Sunspots", 12, 12),
    ("pollution", "pm2.5", 24, 24),
    ("ETTh1", "OT", 24, 24),
]
SEEDS = range(3)
NO_NETWORK = {"steps": 1, "rate": 1e-30}  # A network starts by correcting nothing.
ETT_TRAIN, ETT_TEST, ETT_END = 8640, 11520, 14400  # 12, 4 and 4 months of 30 days.


def forecasts(table, trained, first, horizon, **settings):
    """Forecasts, their bounds and what happened, for each whole horizon from row `first` on."""
    started = time.perf_counter()
    model = Forecaster(horizon, **settings).fit(table.iloc[:trained])
    seconds = time.perf_counter() - started
    data = regular_series(table)
    panel = model.schema_.panel(data, np.diff(data.bounds), model.present_.panel)
    origins = np.arange(first - 1, len(table) - horizon)
    forecast = model.ensemble_.forecast(panel, origins)
    public = np.reshape(model.predict(table.iloc[:first]).to_numpy(), forecast[0].shape)
    np.testing.assert_allclose(forecast[0], public, atol=1e-3 * public.std())
    lower, upper = model.intervals_.around(forecast, model.ensemble_, panel, origins, 0.8)
    errors = forecast - scoring.outcomes(panel, origins, horizon)
    return errors, scoring.coverage(lower, upper, panel, origins), seconds


def baselines(series, split, horizon, season):
    """The errors of the last value and season, and of ridge on the window, plain and anchored."""
    values, actual = series.ffill().bfill().to_numpy(), series.to_numpy()
    starts, steps = np.arange(split, len(values) - horizon + 1)[:, None], np.arange(horizon)
    lookback = min(8 * max(horizon, season), split // 4)
    windows = sliding_window_view((values - values[:split].mean()), lookback + horizon)
    train, test = windows[: split - lookback - horizon + 1], windows[split - lookback :]

    def ridge(anchored):
        past, future = np.split(train - anchored * train[:, [lookback - 1]], [lookback], axis=1)
        fitted = RidgeCV(values[:split].var() * np.logspace(-3, 5, 17)).fit(past, future)
        anchor = anchored * test[:, [lookback - 1]]
        return fitted.predict(test[:, :lookback] - anchor) + anchor + values[:split].mean()

    guesses = [values[starts - 1], values[starts - season + steps % season], ridge(0), ridge(1)]
    return [np.nanmean(abs(guess - actual[starts + steps])) for guess in guesses]


def five_series(folder):
    rows = {}
    for name, target, horizon, season in SERIES:
        table = regular_series(read_table(folder / f"{name}.csv")).table
        split = int(0.8 * len(table))
        problem = table, split, split, horizon
        linear = forecasts(*problem, target=target, random_state=0, **NO_NETWORK)[0]
        runs = [forecasts(*problem, target=target, random_state=seed) for seed in SEEDS]
        errors, held, seconds = zip(*runs, strict=True)
        rows[f"{name}, {target} ({horizon})"] = [
            *baselines(table[target], split, horizon, season),
            *(np.nanmean(np.abs(linear)), np.nanmean(np.abs(errors))),
            *(100 * np.mean(held), np.median(seconds)),
        ]
    columns = [
        "naive",
        "seasonal naive",
        "ridge",
        "anchored ridge",
        "no networks",
        "bptt",
        "held, %",
        "fit, s",
    ]
    results = pd.DataFrame(rows, columns).T
    print(results.to_string(float_format="{:.4g}".format))
    for rival in ("ridge", "anchored ridge", "no networks"):
        ratio = geometric_mean(results["bptt"] / results[rival])
        print(f"bptt over {rival}, geometric mean: {ratio:.3f}")
    print(f"The 80% intervals held {results['held, %'].mean():.1f}% on average.")


def standard_etth1(folder):
    table = regular_series(read_table(folder / "ETTh1.csv")).table.iloc[:ETT_END]
    deviations = table.iloc[:ETT_TRAIN].std(ddof=0).to_numpy()
    for label, settings in {
        "defaults": {},
        "defaults, no networks": NO_NETWORK,
        "lookback=96": {"lookback": 96},
    }.items():
        errors, _, seconds = forecasts(table, ETT_TRAIN, ETT_TEST, 96, random_state=0, **settings)
        errors /= deviations
        print(
            f"ETTh1, 7 columns, horizon 96, {label}: squared error {np.mean(errors**2):.4f}, "
            f"absolute error {np.mean(abs(errors)):.4f}, fit {seconds:.1f} s"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    five_series(Path(sys.argv[1]))
    standard_etth1(Path(sys.argv[1]))
