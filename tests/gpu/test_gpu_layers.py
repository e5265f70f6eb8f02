"""The GPU engine against the reference engine: interpreted, or with `make test-gpu`, on a card."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import LAYERS, assert_close, problem, randomise

import bptt
from bptt.cells.recording import PRIMITIVES, record
from bptt.engines import get_engine

pytest.importorskip("triton")

from interleaving import interleave

from bptt.engines.gpu import plans, sweep
from bptt.engines.gpu.card import H100, INTERPRETED, Card, wants_exact
from bptt.engines.gpu.plans import Plan

needs_card = pytest.mark.skipif(INTERPRETED, reason="needs a GPU: make test-gpu")
LIMITS = {"float32": 5e-5, "float16": 5e-3, "bfloat16": 4e-2}  # A few roundings of each type.


def odd_forward(pre, previous):
    h = np.tanh(pre[0] + pre[2] * previous[1]) * bptt.sigmoid(pre[1])
    return (h, 0.5), (pre[2],)


def odd_backward(d_state, previous, state, saved):
    """Not a true derivative: it only has to be the same on both engines."""
    return (d_state[0] * state[0], 0.25, d_state[1] + previous[1]), (0.0, d_state[0] * saved[0])


# Slots out of order, apart and fed twice; unequal numbers of blocks; constants as results.
ODD = bptt.Cell(odd_forward, odd_backward, (2, 0, 2), (1, 0), 2)
KINDS = {**LAYERS, "odd": lambda *sizes, **options: bptt.Recurrent(ODD, *sizes, **options)}


def everything(layer, x, dy, state, d_state, **options):
    y, last, tape = layer.forward(x, tuple(state), noise=bptt.Noise(1), **options)
    grads = layer.backward(tape, dy, tuple(d_state))
    found = {"y": y, "dx": grads.x, **grads.weights, **tape.values(0)}
    for name, parts in {"last": last, "d_first": grads.state}.items():
        found[name] = layer.engine.stack(parts if isinstance(parts, tuple) else [parts])
    return {name: layer.engine.to_numpy(array) for name, array in found.items()}


def compare(kind, batch, time, *sizes, dtype="float32", ragged=True, resets=True, **options):
    rng = np.random.default_rng(0)
    judge = randomise(KINDS[kind](*sizes, dtype="float64", engine="reference", **options), rng, 0.7)
    layer = KINDS[kind](*sizes, dtype=dtype, engine="gpu", **options)
    layer.load_state_dict(judge.state_dict())
    given = problem(judge, batch, time, rng)
    if ragged:
        given["lengths"] = rng.permutation(np.linspace(time, 0, batch).round().astype(int))
        padding = np.arange(time) >= given["lengths"][:, None]
        given["x"][padding] = given["dy"][padding] = np.nan
    if resets:
        given["resets"] = rng.random((batch, time)) < 0.3
    assert_close(everything(layer, **given), everything(judge, **given), LIMITS[dtype])


PLANS = {  # With 20 units. Several programs take a launch a step in the interpreter.
    "row": Plan("row", 32, 1, 2, 0, 2, 2),
    "held": Plan("held", 16, 4, 2, 16, 2),
    "held by one program": Plan("held", 32, 2, 2, 16, 1),
    "stream": Plan("stream", 16, 4, 2, 16),
}


@pytest.mark.parametrize(
    ("design", "kind", "hidden"),
    [
        ("row", "lstm", 20),
        ("row", "odd", 20),
        ("held", "gru", 20),
        ("held by one program", "odd", 20),
        ("stream", "relu", 37),
    ],
)
def test_each_design_with_lengths_and_resets(monkeypatch, design, kind, hidden):
    monkeypatch.setattr(plans, "choose", lambda *_: PLANS[design])
    if design == "held by one program":  # A card so small that groups of rows take turns.
        monkeypatch.setattr(sweep, "card_of", lambda _: Card(1, 0))
    compare(kind, 3, 3, 5, hidden)


@pytest.mark.parametrize(("design", "kind"), [("held", "lstm"), ("stream", "gru")])
@pytest.mark.parametrize("time", [1, 3])
@pytest.mark.skipif(not INTERPRETED, reason="a card runs them together by itself")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Of values that are discarded.
def test_programs_that_run_together_meet_at_their_barriers(monkeypatch, design, kind, time):
    """Two programs share each group's units. Two groups run at once, and a third after them."""
    monkeypatch.setattr(plans, "choose", lambda *_: PLANS[design]._replace(rows=2))
    monkeypatch.setattr(sweep, "card_of", lambda _: Card(5, 0))
    interleave(monkeypatch, 5)
    compare(kind, 5, time, 5, 20)


@pytest.mark.parametrize(("ragged", "resets"), [(True, True), (False, True), (False, False)])
def test_both_directions(monkeypatch, ragged, resets):
    monkeypatch.setattr(plans, "choose", lambda *_: Plan("held", 32, 4, 2, 16, 1))
    compare("tanh", 4, 5, 3, 6, 1, True, ragged=ragged, resets=resets)


def test_both_directions_with_a_launch_for_each_step(monkeypatch):
    monkeypatch.setattr(plans, "choose", lambda *_: PLANS["held"])
    monkeypatch.setattr(sweep, "card_of", lambda _: Card(1, 0))
    compare("lstm", 2, 2, 3, 20, 1, True)


def test_a_callers_autocast_changes_nothing():
    net = bptt.Network(bptt.RNN(2, 3, engine="gpu"), 2)
    expected = net.gradients(np.ones((1, 2, 2)), [[0, 1]])
    with torch.autocast(net.engine.device.type, torch.bfloat16):
        torch.testing.assert_close(net.gradients(np.ones((1, 2, 2)), [[0, 1]]), expected)


def test_a_stack_with_dropout_and_no_bias(monkeypatch):
    monkeypatch.setattr(plans, "choose", lambda *_: Plan("held", 32, 4, 2, 16, 1))
    compare("gru", 4, 2, 3, 6, 2, True, dropout=0.3, weight_dropout=0.3, bias=False)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("design", "kind"), [("row", "gru"), ("held", "lstm")])
def test_16_bit_types(monkeypatch, dtype, design, kind):
    monkeypatch.setattr(plans, "choose", lambda *_: PLANS[design])
    compare(kind, 1, 2, 3, 20, dtype=dtype, resets=False)


@pytest.mark.parametrize(("batch", "time"), [(0, 3), (2, 0), (1, 1)])
def test_empty_and_single(batch, time):
    compare("lstm", batch, time, 2, 3, 1, True)


@given(
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 600), st.integers(1, 5000)),
    itemsize=st.sampled_from([2, 4, 8]),
    backward=st.booleans(),
    card=st.sampled_from([H100, Card(108, 163 << 10), Card(20, 99 << 10)]),
)
def test_every_plan_has_tiles_that_triton_can_multiply(sizes, itemsize, backward, card):
    plan = plans.choose(*sizes, itemsize, backward, card)
    assert all(n.bit_count() == 1 for n in (plan.units, plan.rows, plan.warps))
    assert plan.units >= (max(16, sizes[2]) if plan.design == "row" else 16)
    if plan.design != "row":
        assert plan.depth >= 16 and plan.warps >= 2
        assert plan.design == "stream" or plan.warps * plan.depth >= sizes[2]


def test_inference_and_steps_give_the_reference_results():
    judge, layer = (bptt.LSTM(2, 3, engine=name, seed=0) for name in ("reference", "gpu"))
    x, to_numpy = np.random.default_rng(0).normal(size=(1, 3, 2)), layer.engine.to_numpy
    y, state = layer(x[:, :2])
    steps = np.hstack([to_numpy(y), to_numpy(layer.step(x[:, 2], state)[0])[:, None]])
    assert_close({"y": steps}, {"y": judge(x)[0]}, LIMITS["float32"])


def test_a_tape_outlives_changes_to_x_y_and_the_weights():
    layer = bptt.GRU(2, 3, engine="gpu", seed=0)
    x = layer.engine.asarray(np.ones((1, 2, 2)), "float32")
    y, _, tape = layer.forward(x)
    dy = y.clone()
    before = layer.backward(tape, dy)
    with layer.editing() as weights:
        for array in (x, y, *weights.values()):
            array.zero_()
    torch.testing.assert_close(layer.backward(tape, dy), before, rtol=0, atol=0)


def test_a_real_nan_is_not_hidden():
    layer = LAYERS["relu"](1, 2, engine="gpu")
    assert layer(np.full((1, 1, 1), np.nan))[0].isnan().all()


def every_primitive(a, b, c, d, number):
    tests = (a < b) + 2.0 * (a <= b) + 4.0 * (a == b) + 8.0 * (a != b)
    smooth = np.tanh(a) * np.exp(-abs(b)) - np.log(1 + np.sqrt(abs(a))) / number
    return tests, smooth, np.where(a, np.maximum(b, -np.inf), 1e-3), np.minimum(a, b)


@settings(max_examples=10)
@given(
    st.lists(st.tuples(*[st.sampled_from([-9.0, -0.5, 0.0, 2.0, 50.0, np.nan])] * 2), min_size=1)
)
def test_every_primitive_is_rendered_as_numpy_computes_it(pairs):
    steps = record(lambda values: [every_primitive(*values)], 5).steps
    assert {step[0] for step in steps} >= set(PRIMITIVES)
    engine, (a, b) = get_engine("gpu"), np.array(pairs).T
    arrays = [engine.asarray(values, "float32") for values in (a, b, a, b)]
    engine.update(every_primitive, arrays, [3])
    for got, expected in zip(arrays, every_primitive(a, b, a, b, 3), strict=True):
        np.testing.assert_allclose(engine.to_numpy(got), expected, rtol=1e-5, atol=1e-6)


@settings(max_examples=10)
@given(
    stream=st.tuples(*[st.integers(0, 2**63 - 1)] * 3),
    start=st.integers(0, 2**40),
    shape=st.tuples(st.integers(0, 3), st.integers(1, 1500)),
)
def test_random_numbers_are_the_cpus_bit_for_bit(stream, start, shape):
    got, expected = (get_engine(name).uniform(stream, start, shape) for name in ("gpu", "cpu"))
    np.testing.assert_array_equal(get_engine("gpu").to_numpy(got), expected, strict=True)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def test_float32_is_exact_unless_the_user_allows_tf32(request):
    assert wants_exact(torch.float32)
    request.getfixturevalue("tf32")
    assert not wants_exact(torch.float32)


@needs_card
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm", "odd"])
@pytest.mark.parametrize(("batch", "hidden"), [(33, 100), (33, 300), (260, 1000), (5, 2500)])
def test_the_chosen_plans_and_their_barriers_on_a_card(kind, dtype, batch, hidden):
    compare(kind, batch, 9, 11, hidden, 1, batch < 100, dtype=dtype)


@needs_card
def test_tf32_on_a_card(tf32, monkeypatch):
    monkeypatch.setitem(LIMITS, "float32", LIMITS["float16"])  # As many bits of mantissa.
    compare("lstm", 33, 23, 11, 300)
