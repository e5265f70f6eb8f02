import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import bptt


@pytest.fixture
def exported(tmp_path):
    def export(model):
        bptt.onnx.export(model, tmp_path / "model.onnx")
        runtime = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        metadata = runtime.get_modelmeta().custom_metadata_map
        return runtime, {key: json.loads(value) for key, value in metadata.items()}

    return export


def padded(rows, dtype="float32"):
    x = np.full((len(rows), max(map(len, rows)) + 1, *rows[0].shape[1:]), 1, dtype)
    for target, row in zip(x, rows, strict=True):
        target[: len(row)] = row
    return {"x": x, "lengths": np.array([len(row) for row in rows], np.int32)}


def signals(gaps):
    rng = np.random.default_rng(0)
    X = [np.float32(50 + 9 * rng.normal(size=(n, 2)).cumsum(0)) for n in rng.integers(1, 60, 30)]
    if gaps:
        for case in X:
            case[rng.random(case.shape) < 0.2] = np.nan
    return X


@pytest.mark.parametrize("gaps", [False, True])
def test_classifier_from_raw_numbers(gaps, exported):
    X = signals(gaps)
    model = bptt.SequenceClassifier(steps=20, random_state=0).fit(X, ["a", "b", "c"] * 10)
    runtime, metadata = exported(model)
    assert metadata["labels"] == ["a", "b", "c"]
    np.testing.assert_allclose(runtime.run(None, padded(X))[0], model.predict_proba(X), 0, 1e-5)


def test_regressor_in_the_targets_units(exported):
    X = signals(True)
    y = 100 + np.random.default_rng(0).normal(size=(30, 2))
    model = bptt.SequenceRegressor(steps=20, random_state=0).fit(X, y)
    np.testing.assert_allclose(exported(model)[0].run(None, padded(X))[0], model.predict(X), 1e-5)


@pytest.mark.parametrize("words", [False, True])
def test_tagger(words, exported):
    X = [["The", "cat", "sat"], ["Dogs", "bark"]] if words else signals(False)
    model = bptt.SequenceTagger(steps=10, random_state=0).fit(X, [np.arange(len(s)) % 3 for s in X])
    runtime, metadata = exported(model)
    feed = padded(list(model.encoding_(X)), "int64") if words else padded(X)
    if words:
        assert metadata["vocabulary"][feed["x"][0, 1, 0]] == "= cat"
    for got, expected in zip(runtime.run(None, feed)[0], model.predict_proba(X), strict=True):
        np.testing.assert_allclose(got[: len(expected)], expected, 0, 1e-5)


def test_text_model_continues_a_stream(exported):
    model = bptt.LanguageModel(hidden=8, tied=True, steps=9, random_state=0).fit("abc abd\n" * 30)
    runtime, metadata = exported(model)
    x = np.array([[metadata["vocabulary"].index(character) for character in "abc ab"]])
    state, found = {name: np.zeros((1, 1, 8), "f") for name in "hc"}, []
    for piece in np.split(x, 2, axis=1):
        logits, state["h"], state["c"] = runtime.run(None, {"x": piece, "lengths": [3], **state})
        found.append(logits)
    np.testing.assert_allclose(np.hstack(found), model.network_(x)[0], 0, 1e-5)


def with_every_member(model):
    """Validation may have silenced some, which would leave them untested."""
    model.ensemble_.blend[:] = 1 / len(model.ensemble_.members), 0.1
    return model


@pytest.mark.filterwarnings("ignore:The model reads")
def test_forecaster_on_a_plain_series_of_any_length(exported):
    series = np.float32(20 + 5 * np.sin(np.arange(200) * np.pi / 6) + np.arange(200) / 20)
    model = with_every_member(bptt.Forecaster(4, steps=10, random_state=0).fit(series))
    histories = [series, series[:77], series[:15]]
    (got,) = exported(model)[0].run(None, padded([history[:, None] for history in histories]))
    np.testing.assert_allclose(got[..., 0], list(map(model.predict, histories)), 1e-5)


def test_forecaster_with_dates_inputs_categories_gaps_and_several_series(exported):
    rng, dates = np.random.default_rng(0), pd.date_range("1969-10-01", periods=150)
    table = pd.DataFrame({"shop": np.repeat(["north", "south"], 150), "date": [*dates, *dates]})
    for name, level in {"sales": 90, "visits": 500, "heat": 0}.items():
        table[name] = np.where(rng.random(300) < 0.1, np.nan, level + rng.normal(0, 5, 300))
    table["sky"] = rng.choice(["sun", "rain"], 300)
    model = bptt.Forecaster(3, target=["sales", "visits"], id="shop", steps=10, random_state=0)
    runtime, metadata = exported(with_every_member(model.fit(table)))
    columns = pd.get_dummies(table, columns=["sky"], prefix_sep="=")
    rows = [
        columns[table.shop == key][metadata["channels"]].to_numpy("f") for key in ("south", "north")
    ]
    day = (dates[-1] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    assert metadata["series"] == ["north", "south"]
    (got,) = runtime.run(None, padded(rows) | {"day": [day] * 2, "series": [1, 0]})
    expected = model.predict(table)[["sales", "visits"]].to_numpy().reshape(2, 3, 2)
    np.testing.assert_allclose(got[::-1], expected, 1e-5)
