"""Verdicts on networks whose gradient is known, and what a user's mistakes are told."""

import numpy as np
import pytest

import bptt

pytestmark = pytest.mark.filterwarnings("error")


def elman(gain, nonlinearity="tanh", **options):
    """W is `gain` times a rotation, so near h = 0 a gradient is scaled by `gain` at each step."""
    layer = bptt.RNN(2, 16, nonlinearity=nonlinearity, seed=0)
    with layer.editing() as weights:
        weights["weight_hh_l0"][...] *= gain
    return bptt.Network(layer, 3, **options)


def inspect(net, time=100, scale=1e-3, **options):
    rng = np.random.default_rng(0)
    targets = rng.integers(3, size=4 if net.pooling else (4, time))
    return bptt.inspect(net, scale * rng.normal(size=(4, time, 2)), targets, **options)


@pytest.mark.parametrize(("gain", "horizon"), [(0.0, 0), (0.2, 2), (0.5, 6)])
@pytest.mark.parametrize("time", [20, 100])
def test_small_weights_vanish(gain, horizon, time):
    verdict = inspect(elman(gain), time).verdict
    assert (verdict.kind, verdict.horizon) == ("vanishing", horizon)


def test_jacobians_below_one_are_named_as_the_cause():
    verdict = inspect(elman(0.9)).verdict
    assert (verdict.kind, verdict.horizon) == ("vanishing", 43)
    assert "keeps about 90%" in verdict.reason
    assert "norm is below 1" in verdict.reason


def test_shut_forget_gates_vanish_and_open_ones_do_not():
    def kind(bias):
        layer = bptt.LSTM(2, 16, seed=0)
        with layer.editing() as weights:
            weights["bias_ih_l0"][16:32] = bias
        return inspect(bptt.Network(layer, 3), scale=1.0).verdict.kind

    assert (kind(-5), kind(2)) == ("vanishing", "healthy")


def test_slow_fading_is_a_fault_only_where_most_steps_are_far_from_any_loss():
    each_step, at_the_end = (inspect(elman(0.95, pooling=p), 800).verdict for p in (None, "last"))
    assert (each_step.kind, at_the_end.kind) == ("healthy", "vanishing")
    assert each_step.horizon == at_the_end.horizon == 89  # 0.95^89 > 0.01 > 0.95^90


def test_a_rotation_keeps_the_gradient():
    report = inspect(elman(1.0, pooling="last"))
    assert report.flow.reach == pytest.approx(np.ones(100), abs=0.02)
    assert report.verdict.kind == "healthy"
    assert "at least 99 steps back" in str(report)


@pytest.mark.parametrize("pooling", [None, "last"])
def test_large_weights_explode(pooling):
    assert inspect(elman(3.0, pooling=pooling), scale=1.0).verdict.kind == "exploding"


def test_states_that_overflow_still_get_a_verdict_and_a_page():
    report = inspect(elman(30.0, "relu"), scale=1.0, truncate=10)
    assert str(report).startswith("Exploding: the states or their gradients grow until they over")
    assert "nan" not in str(report)
    assert report.flow.reach[-1] > 1e6
    assert "Exploding" in report.html()


def test_a_model_that_has_learned_a_text_is_healthy():
    words = np.random.default_rng(0).choice(["the cat sat", "a dog ran", "some birds sang"], 400)
    text = ".\n".join(words)
    model = bptt.LanguageModel(hidden=32, steps=200, random_state=0).fit(text)
    report = bptt.inspect(model, text)
    assert report.verdict.kind == "healthy"
    assert f"Truncating at {model.truncate_} steps loses" in str(report)


X, TARGETS = np.ones((2, 5, 2)), np.zeros((2, 5), int)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X,), {}, "needs its targets"),
        ((X, TARGETS), {"truncate": 0}, "truncate must be a whole number"),
        ((X[:, :1], TARGETS[:, :1]), {}, "at least 2"),
        ((X[:0], TARGETS[:0]), {}, "at least 2"),
        ((X * np.nan, TARGETS), {}, "data holds NaN"),
        ((X, TARGETS), {"weights": np.zeros(2)}, "no gradient to follow"),
        ((X, TARGETS), {"resets": np.ones((2, 5), bool)}, "No sequence of 2 or more steps"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        bptt.inspect(elman(1.0), *arguments, **options)


def test_a_layer_is_told_to_become_a_network():
    with pytest.raises(TypeError, match=r"bptt\.Network\(layer"):
        bptt.inspect(bptt.GRU(2, 3), X, TARGETS)


def test_work_that_cannot_fit_is_refused_first():
    net = bptt.Network(bptt.LSTM(2, 4096), 3)
    x, targets = np.broadcast_to(0.0, (2000, 2000, 2)), np.broadcast_to(0, (2000, 2000))
    with pytest.raises(MemoryError, match="fewer rows"):
        bptt.inspect(net, x, targets)
