"""The forecaster from Python: what it learns, what it returns and what it refuses."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import bptt
from bptt.data.tables import read_table
from bptt.jobs.forecast import fitting
from bptt.training.files import read_arrays, write_arrays


def quick(horizon=6, **settings):
    return bptt.Forecaster(horizon, **{"steps": 4, "hidden": 8, "random_state": 0, **settings})


def wave(rows, period=12, noise=0.1, seed=0):
    steps = np.arange(rows)
    return (
        10 + np.sin(2 * np.pi * steps / period) + np.random.default_rng(seed).normal(0, noise, rows)
    )


def shops(rows=60):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=rows, tz="Asia/Tokyo")
    return pd.concat(
        pd.DataFrame({"day": days, "shop": name, "sales": size * wave(rows, 7, seed=size)}).assign(
            price=rng.random(rows), sky=rng.choice(["sun", "rain"], rows)
        )
        for name, size in (("a", 1), ("b", 1000))
    )


@pytest.fixture(scope="module")
def monthly():
    series = pd.Series(wave(120), pd.date_range("2000-01-31", periods=120, freq="ME"), name="y")
    return series, quick().fit(series)


@pytest.fixture(scope="module")
def panel_model():
    return quick(3, target="sales", id="shop").fit(shops())


STEPS = np.arange(212)
PATTERNS = {  # A series, and the error allowed.
    "constant": (np.full(212, 7.5), 1e-9),
    "zero": (np.zeros(212), 1e-9),
    "rising": (3.0 * STEPS, 0.5),
    "falling, below zero": (-50 - 3.0 * STEPS, 0.5),
    "seasonal": (wave(212, 17, noise=0), 0.02),
    "far from zero": (1e9 + wave(212, noise=0), 0.02),
    "tiny": (1e-12 * wave(212, noise=0), 2e-14),
    "growing by a factor": (1.015**STEPS * wave(212, noise=0), 2.0),  # It ends near 230.
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_plain_pattern_is_continued(name):
    series, allowed = PATTERNS[name]
    assert_allclose(quick(12).fit(series[:200]).predict(), series[200:], atol=allowed, rtol=0)


def test_the_network_learns_what_no_linear_map_can():
    series = [0.3]
    for _ in range(1500):
        series.append(3.99 * series[-1] * (1 - series[-1]))
    scores = quick(1, hidden=16, steps=300, rate=1e-2).fit(series).backtest_
    assert scores["mae"] < 0.3 * scores["linear_mae"]


def test_an_input_that_leads_the_target_is_used():
    rng = np.random.default_rng(0)
    push, sky = rng.normal(size=603), rng.choice(["sun", "rain"], 603)
    table = pd.DataFrame({"y": push[:-3] + 2 * (sky[:-3] == "sun"), "x": push[3:], "sky": sky[3:]})
    assert quick(3, target="y").fit(table).backtest_["mae"] < 0.3
    assert quick(3, target="y", inputs=[]).fit(table).backtest_["mae"] > 1


def test_an_intermittent_series_is_never_forecast_below_zero():
    rng = np.random.default_rng(0)
    model = quick().fit(rng.poisson(5, 300) * (rng.random(300) < 0.2))
    assert model.predict_interval(level=0.99)[0].min() == 0


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_intervals_hold_their_share_of_new_values(level):
    series = wave(2300, noise=0.5)
    model = quick(4).fit(series[:1500])
    origins = range(1500, 2296, 8)
    lower, upper = np.swapaxes([model.predict_interval(series[:t], level) for t in origins], 0, 1)
    actual = np.array([series[t : t + 4] for t in origins])
    assert ((lower <= actual) & (actual <= upper)).mean() == pytest.approx(level, abs=0.06)


def test_evaluate_agrees_with_predict_at_each_origin_after_training(monthly):
    series, model = monthly
    longer = pd.Series(wave(132), pd.date_range(series.index[0], periods=132, freq="ME"))
    errors = [(model.predict(longer[:t]) - longer).dropna() for t in range(120, 132)]
    naive = [longer.iloc[t : t + 6] - longer.iloc[t - 1] for t in range(120, 132)]
    seasonal = [longer.diff(12).iloc[t : t + 6] for t in range(120, 132)]
    scores = model.evaluate(longer)
    for key, own in {"mae": errors, "naive_mae": naive, "seasonal_naive_mae": seasonal}.items():
        assert scores[key] == pytest.approx(pd.concat(own).abs().mean(), rel=1e-4), key
    assert not scores["seen_in_training"]
    assert model.evaluate(series)["seen_in_training"]


def test_the_held_out_rows_do_not_reach_the_model_that_is_judged_on_them(monkeypatch):
    judged, judge = [], fitting._judge

    def spy(model, *rest):
        judged.append({name: module.state_dict() for name, module in model.modules().items()})
        return judge(model, *rest)

    monkeypatch.setattr(fitting, "_judge", spy)
    table = shops(100).query("shop == 'a'").drop(columns="shop")
    table.loc[76:79, "sales"] = np.nan  # A gap that runs up to the held-out rows.
    changed = table.copy()
    changed.loc[80:, ["sales", "price", "sky"]] = -500.0, 9.0, "snow"
    for data in (table, changed):
        quick(target="sales").fit(data)
    np.testing.assert_equal(*judged)


def test_the_forecast_has_the_form_of_the_input(monthly):
    series, model = monthly
    assert list(model.predict().index) == list(pd.date_range("2010-01-31", periods=6, freq="ME"))
    assert model.predict().name == "y"
    assert model.predict(series.to_period()).index[0] == pd.Period("2010-01")
    assert quick().fit(pd.Series(wave(40), range(1980, 2020))).predict().index[0] == 2020
    two = np.c_[wave(60), -wave(60, 5)]
    for data, shape in (
        (two[:, 0], (6,)),
        (list(two[:, 0]), (6,)),
        (two[:, :1], (6, 1)),
        (two, (6, 2)),
    ):
        fitted = quick().fit(data)
        assert fitted.predict().shape == fitted.predict_interval(data)[1].shape == shape
    assert quick(target=1).fit(two).predict(two).max() < 0
    assert list(quick().fit(pd.DataFrame(two, columns=["p", "q"])).predict()) == ["p", "q"]


def test_many_series_keep_their_own_sizes_and_a_new_one_needs_no_training(panel_model):
    forecast = panel_model.predict()
    assert forecast.index[0] == ("a", pd.Timestamp("2024-03-01", tz="Asia/Tokyo"))
    assert_allclose(forecast["b"], 1000 * forecast["a"], rtol=0.03)
    new = shops().query("shop == 'b'").assign(shop="c", sales=lambda t: t.sales * 50, sky="hail")
    assert_allclose(panel_model.predict(new)["c"], 50 * forecast["b"], rtol=0.03)


def test_the_order_of_rows_changes_nothing(panel_model):
    shuffled = shops().sample(frac=1, random_state=0)
    expected = panel_model.predict()
    assert clone(panel_model).fit(shuffled).predict().equals(expected)
    assert panel_model.predict(shuffled[shuffled.columns[::-1]]).equals(expected)
    assert panel_model.predict(shuffled.set_index(["shop", "day"])).equals(expected)


def test_absent_rows_and_sentinels_count_as_missing_values(monthly):
    series, _ = monthly
    holes = series.index[[5, 6, 50, 110, 117]]
    expected = quick().fit(series.mask(series.index.isin(holes))).predict()
    assert quick().fit(series.drop(holes)).predict().equals(expected)
    marked = series.mask(series.index.isin(holes), -200)
    assert quick(missing=[-200]).fit(marked).predict(marked).equals(expected)


def test_reading_only_the_recent_rows_of_a_history_gives_the_same_forecast():
    series = wave(400)
    series[-150:-3] = np.nan
    model = quick(lookback=24).fit(series)
    assert_array_equal(model.predict(series), model.predict())


@pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
def test_saving_and_pickling_keep_the_forecast(cell, panel_model, tmp_path):
    model = clone(panel_model).set_params(cell=cell, layers=2).fit(shops())
    model.save(tmp_path / "model")
    for twin in (bptt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert list(twin.predictions(None)[1]) == list(model.predictions(shops())[1])
        assert twin.summary() == model.summary()
    assert_allclose(bptt.load(tmp_path / "model", "reference").predict(), model.predict(), 1e-5)


@pytest.mark.parametrize(
    "name", ["blend", "recent.values", "intervals.growth", "member1.linear.bias"]
)
def test_an_inconsistent_file_is_refused(name, panel_model, tmp_path):
    panel_model.save(path := tmp_path / "model")
    arrays, info = read_arrays(path)
    write_arrays(path, {**arrays, name: arrays[name][1:]}, info)
    with pytest.raises(ValueError, match="not a consistent model"):
        bptt.load(path)


def test_a_warm_start_keeps_what_was_learned_and_moves_to_the_new_rows():
    series = wave(460, 40)
    model = quick(warm_start=True).fit(series[:430])
    with pytest.warns(UserWarning, match="taken to carry on"):
        model.fit(series[430:454])  # Less than a season.
    assert_allclose(model.predict(), wave(460, 40, noise=0)[454:], atol=0.25)
    with pytest.raises(ValueError, match="keeps the horizon of 6"):
        model.set_params(horizon=3).fit(series)


@pytest.mark.filterwarnings("ignore:The model reads")
def test_a_grid_search_finds_the_look_back_that_holds_the_season():
    series = np.tile(np.random.default_rng(0).normal(size=10), 40)
    search = GridSearchCV(quick(2, season=1), {"lookback": [3, 20]}, cv=TimeSeriesSplit(2))
    assert search.fit(series).best_params_ == {"lookback": 20}


def test_the_example_is_a_batch_that_its_network_takes(panel_model):
    network, batch, *_ = panel_model.example(shops())
    loss, grads = network.gradients(batch.x, batch.targets, weights=batch.weights)
    assert loss > 0
    assert grads["weight_hh_l0"].any()


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, wave(11), "at least 12 values, but the longest has 11"),
        ({"horizon": 0}, wave(50), "horizon must be a whole number"),
        ({"season": 0}, wave(50), "season must be a whole number"),
        ({"lookback": 40}, wave(50), "needs at least 80 rows"),
        ({}, np.zeros((5, 5, 5)), r"shape \(time,\) or"),
        ({}, np.r_[wave(50), 1e30], "holds 1e.30 at 50, which is too far out"),
        ({}, np.r_[wave(50), np.inf], "Use NaN"),
        ({}, np.r_[wave(30), np.full(30, np.nan)], "last fifth"),
        ({"target": "sale", "id": "shop"}, shops(), "no column 'sale'. Choose one of: .*'sales'"),
        ({"target": "sales"}, shops(), "--id .perhaps 'shop'"),
    ],
)
def test_bad_training_input_is_explained(settings, data, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(data)


def test_a_bad_history_is_explained(monthly, panel_model):
    series, model = monthly
    with pytest.raises(NotFittedError):
        quick().predict()
    with pytest.raises(ValueError, match=r"0\.8 for 80%"):
        model.predict_interval(level=80)
    with pytest.raises(ValueError, match=r"shape \(time, 1\)"):
        model.predict(np.zeros((50, 2)))
    with pytest.raises(ValueError, match="expected every month"):
        model.predict(series.set_axis(pd.date_range("2000-01-01", periods=120)))
    with pytest.raises(ValueError, match="no column 'price'"):
        panel_model.predict(shops().drop(columns="price"))
    with pytest.warns(UserWarning, match="has no dates"):
        model.predict(series.to_numpy())
    with pytest.warns(UserWarning, match="the history has 5"):
        model.predict(series[:5])


def test_work_that_cannot_fit_is_refused(monthly):
    with pytest.raises(MemoryError, match="--batch"):
        copy.copy(monthly[1]).set_params(batch=10**12).fit(monthly[0])


@pytest.mark.parametrize(
    ("name", "target", "horizon"),
    [("airline-passengers", "Passengers", 12), ("monthly-sunspots", "Sunspots", 12)],
)
def test_the_defaults_beat_the_naive_forecasts_on_real_series(name, target, horizon, data):
    table = read_table(data / "series" / f"{name}.csv")
    model = bptt.Forecaster(horizon, target=target, random_state=0)
    scores = model.fit(table.iloc[: int(0.8 * len(table))]).evaluate(table)
    assert scores["mae"] < 0.85 * min(scores["naive_mae"], scores["seasonal_naive_mae"])
