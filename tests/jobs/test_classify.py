import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.exceptions import NotFittedError

import bptt
from bptt import SequenceClassifier, SequenceRegressor
from bptt.training.files import read_arrays, write_arrays

QUICK = {"members": 2, "steps": 30, "hidden": 16, "random_state": 0}
TINY = QUICK | {"steps": 2}


def waves(count=40, seed=0):
    """Ragged cases of two channels. The first has a slow or a fast wave, in any phase."""
    rng, cases = np.random.default_rng(seed), []
    speeds = np.resize([0.3, 1.2], count)
    for speed in speeds:
        time = np.arange(rng.integers(20, 50))
        wave = np.sin(speed * time + rng.uniform(0, 6))
        cases.append(np.c_[wave, 0 * time] + 0.1 * rng.normal(size=(len(time), 2)))
    return cases, np.where(speeds > 1, "fast", "slow")


@pytest.fixture(scope="module")
def model():
    return SequenceClassifier(**QUICK).fit(*waves())


def test_it_classifies_unseen_cases(model):
    X, y = waves(seed=1)
    assert model.score(X, y) == 1
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_case_gets_the_same_answer_alone_as_among_others(model):
    X, _ = waves(9, seed=2)
    alone = np.concatenate([model.predict_proba([case]) for case in X])
    assert_allclose(model.predict_proba(X), alone, atol=1e-7)


def test_the_forms_of_x_give_one_model():
    X, y = np.random.default_rng(0).normal(size=(10, 9)), [0, 1] * 5
    forms = X, X[..., None], list(X), X.tolist(), pd.DataFrame(X), pd.Series(list(X[..., None]))
    found = [SequenceClassifier(**TINY).fit(form, y).predict_proba(form) for form in forms]
    for other in found[1:]:
        assert_array_equal(other, found[0])


def test_units_do_not_matter():
    X, y = waves()
    huge = [1e12 * case for case in X]
    found = [SequenceClassifier(**TINY).fit(own, y).predict_proba(own) for own in (X, huge)]
    assert_allclose(*found, atol=1e-2)


def test_missing_values_in_training_or_only_later(model):
    X, y = waves(seed=3)
    rng = np.random.default_rng(0)
    holed = [np.where(rng.random(case.shape) < 0.1, np.nan, case) for case in X]
    holed[0][:, 1] = np.nan
    assert model.score(holed, y) > 0.9
    assert SequenceClassifier(**QUICK).fit(holed, y).score(*waves(seed=4)) > 0.9


@pytest.mark.parametrize(
    "labels",
    [[3, 7], ["b", "α"], [False, True], [1.0, 2.0], np.int8([1, 2]), np.array(["x", "y"], object)],
    ids=repr,
)
def test_labels_and_answers_survive_saving(labels, tmp_path):
    X, y = waves(4)[0], np.tile(labels, 2)
    model = SequenceClassifier(**TINY, class_weight={y.tolist()[0]: 2.0}).fit(X, y)
    model.save(tmp_path / "m")
    for copy in (bptt.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(X).dtype == y.dtype
        assert copy.get_params() == model.get_params()
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("1/filters/channels", lambda a: a + 4),
        ("1/filters/span", lambda a: 0 * a),
        ("1/filters/biases", lambda a: a[1:]),
        ("scaling/spread", lambda a: a[1:]),
        ("0/network/readout.bias", lambda a: a[1:]),
    ],
)
def test_an_inconsistent_file_is_refused(model, tmp_path, name, change):
    model.save(tmp_path / "m")
    arrays, info = read_arrays(tmp_path / "m")
    write_arrays(tmp_path / "m", arrays | {name: change(arrays[name])}, info)
    with pytest.raises(ValueError, match="not a consistent model"):
        bptt.load(tmp_path / "m")


def test_weights_move_the_probabilities_and_zero_removes_a_case():
    X, y = np.zeros((40, 3)), np.array([0] * 36 + [1] * 4)

    def chance(weights=None, **settings):
        model = SequenceClassifier(**QUICK | {"members": 1, "steps": 80}, **settings).fit(
            X, y, weights
        )
        return model.predict_proba(X[:1])[0, 1]

    assert chance() < 0.2 < 0.4 < chance(class_weight="balanced") < 0.6 < chance(1 + 99 * y)
    X, y = waves(6)
    without = SequenceClassifier(**TINY).fit(X[:4], y[:4])
    zeroed = SequenceClassifier(**TINY).fit(X, y, [1, 1, 1, 1, 0, 0])
    assert_array_equal(zeroed.predict_proba(X), without.predict_proba(X))


@pytest.mark.parametrize(
    ("texts", "unseen"),
    [
        (["a fine film", "a dull film", "fine acting", "dull acting"], ["so FINE", "so dull!"]),
        (["这很好看", "这很差劲", "好极了", "差极了"], ["真好", "真差"]),
        (["ACGTTT", "ACGCCC", "TTTGA", "CCCGA"], ["GATTTG", "GACCCG"]),
    ],
)
def test_texts_by_word_or_by_character(texts, unseen):
    model = SequenceClassifier(**QUICK).fit(pd.Series(texts * 3), [1, 0] * 6)
    assert model.predict(unseen).tolist() == [1, 0]
    assert np.isfinite(model.predict_proba(["", " ", "🙂"])).all()


def test_a_warm_start_keeps_what_it_knew_and_takes_new_words_and_classes():
    model = SequenceClassifier(**QUICK).fit(["b one", "d two"] * 4, ["b", "d"] * 4)
    before = model.predict_proba(["b one", "d two"])
    model.set_params(warm_start=True, steps=1, rate=1e-9).fit(["c new", "a other"], ["c", "a"])
    after = model.predict_proba(["b one", "d two"])[:, [1, 3]]
    assert_allclose(after / after.sum(axis=1, keepdims=True), before, atol=0.03)
    model.set_params(steps=60, rate=None).fit(["c new", "a other"], ["c", "a"])
    assert model.predict(["c new", "a other"]).tolist() == ["c", "a"]
    with pytest.raises(ValueError, match="must stay"):
        model.set_params(hidden=8).fit(["c new", "a other"], ["c", "a"])


def test_scores_equal_scikit_learns(model):
    X, y = waves(30, seed=5)
    y[:7] = "fast"
    scores, guess = model.evaluate((X, y)), model.predict(X)
    assert scores["accuracy"] == metrics.accuracy_score(y, guess) < 1
    assert scores["loss"] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    report = metrics.classification_report(y, guess, output_dict=True)
    for name, own in scores["classes"].items():
        assert list(own.values()) == pytest.approx(list(report[name].values()))
    assert scores["confusion"]["fast"]["slow"] == metrics.confusion_matrix(y, guess)[0, 1]


def test_an_unknown_label_is_an_error_and_is_pointed_out(model):
    scores = model.evaluate((waves(2)[0], ["slow", "other"]))
    assert scores["accuracy"] == 0.5
    assert "never trained on" in model.describe(scores)


def test_one_long_case_does_not_pad_the_rest():
    X, y = waves(200)
    X[0] = np.tile(X[0], (1000, 1))
    tracemalloc.start()
    SequenceClassifier(**TINY | {"members": 1}).fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * len(X[0]) / 2 * 64 * 4 / 2  # Half of one padded batch's encoding.


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([np.ones((3, 2)), np.ones((3, 4))], [0, 1], r"X\[1\] has 4 channel"),
        ([np.ones((3, 2)), np.ones((0, 2))], [0, 1], "at least one step"),
        ([[1.0, np.inf], [1.0]], [0, 1], "infinity"),
        (["a", None], [0, 1], r"X\[1\] is None"),
        (["a", "b"], [0, 1, 1], "2 cases, but y has 3"),
        (["a", "b"], [0, 0], "only one class"),
        (["a", "b"], ["x", float("nan")], "Label 1 is missing"),
        (["a", "b"], ["x", 1], "all strings or all whole"),
        ([], [], "0 cases"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        SequenceClassifier(**TINY).fit(X, y)


def test_misuse_is_named(model):
    with pytest.raises(NotFittedError):
        SequenceClassifier().predict(["a"])
    with pytest.raises(ValueError, match=r"\(time, 2\), as in training, not text"):
        model.predict(["a"])
    with pytest.warns(UserWarning, match="transpose"):
        SequenceClassifier(**TINY).fit(np.ones((2, 1, 50)), [0, 1])
    for name in ("members", "steps", "batch", "hidden", "rate"):
        with pytest.raises(ValueError, match=name):
            SequenceClassifier(**TINY | {name: 0}).fit(["a", "b"], [0, 1])


def test_a_regressor_answers_in_the_targets_units(tmp_path):
    (X, y), (X_new, y_new) = waves(), waves(seed=1)

    def values(y):
        return np.c_[1e6 + 50 * (y == "fast"), -1e-3 * (y == "fast")]

    SequenceRegressor(**QUICK).fit(X, values(y)).save(tmp_path / "m")
    model = bptt.load(tmp_path / "m")
    assert model.score(X_new, values(y_new)) > 0.8
    expected = metrics.mean_absolute_error(values(y_new), model.predict(X_new))
    assert model.evaluate((X_new, values(y_new)))["mae"] == pytest.approx(expected)


def test_a_regressor_does_not_learn_noise_by_heart():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 8)), rng.normal(size=60)
    model = SequenceRegressor(**QUICK | {"steps": 150}).fit(X, y)
    assert model.predict(rng.normal(size=(200, 8))).std() < 0.4 * y.std()


def test_defaults_on_real_data(data):
    model = SequenceClassifier(members=3, random_state=0)
    train = model.read([data / "classify" / "GunPoint_TRAIN.ts"])
    model.fit(train.cases[:35], train.labels[:35])
    assert model.score(train.cases[35:], train.labels[35:]) > 0.9
