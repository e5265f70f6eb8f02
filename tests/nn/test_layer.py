import copy
import pickle

import numpy as np
import pytest
from judges import LAYERS, assert_close, by_bptt, problem, randomise, stacked

import bptt


@pytest.fixture(params=["reference", "cpu"])
def engine(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def stack(engine, rng):
    return randomise(bptt.LSTM(3, 5, 2, True, dtype="float64", engine=engine), rng)


def piece(given, row, start, stop):
    steps = {name: given[name][row : row + 1, start:stop] for name in ("x", "dy")}
    return steps | {name: given[name][:, :, row : row + 1] for name in ("state", "d_state")}


def assert_equals_its_pieces(layer, given, pieces, whole):
    expected = {name: np.zeros_like(whole[name]) for name in ("y", "dx", *layer.weights)}
    for row, start, stop in pieces:
        alone = by_bptt(layer, **piece(given, row, start, stop))
        for name in ("y", "dx"):
            expected[name][row, start:stop] = alone[name][0]
        for name in layer.weights:
            expected[name] += alone[name]
    assert_close({name: whole[name] for name in expected}, expected, 1e-12)


@pytest.mark.parametrize("padding", [1e3, np.nan, np.inf])
def test_each_row_equals_its_sequence_alone_whatever_the_padding(stack, rng, padding):
    given, lengths = problem(stack, 4, 6, rng), np.array([2, 6, 0, 5])
    for name in ("x", "dy"):
        given[name][np.arange(6) >= lengths[:, None]] = padding
    whole = by_bptt(stack, **given, lengths=lengths)
    assert_equals_its_pieces(stack, given, [(r, 0, n) for r, n in enumerate(lengths)], whole)


def test_resets_equal_the_separate_pieces(stack, rng):
    given, resets = problem(stack, 2, 7, rng), np.zeros((2, 7), bool)
    given["state"] *= 0
    given["d_state"] *= 0
    resets[0, [2, 3]] = resets[1, [0, 4, 6]] = True
    whole = by_bptt(stack, **given, resets=resets, lengths=[7, 6])
    pieces = [(0, 0, 2), (0, 2, 3), (0, 3, 7), (1, 0, 4), (1, 4, 6)]
    assert_equals_its_pieces(stack, given, pieces, whole)


def test_no_gradient_crosses_a_reset(engine, rng):
    layer = bptt.GRU(2, 3, engine=engine)
    given = problem(layer, 1, 4, rng)
    given["dy"][:, :2] = 0
    found = by_bptt(layer, **given, resets=np.array([[False, False, True, False]]))
    assert not found["dx"][:, :2].any()
    assert not found["d_first"].any()
    assert found["dx"][:, 2:].all()


@pytest.mark.parametrize(("time", "lengths"), [(0, None), (3, [0, 0])])
def test_an_empty_sequence_passes_the_state_through(stack, rng, time, lengths):
    given = problem(stack, 2, time, rng)
    found = by_bptt(stack, **given, lengths=lengths)
    np.testing.assert_array_equal(found.pop("last"), given["state"])
    np.testing.assert_array_equal(found.pop("d_first"), given["d_state"])
    assert not any(array.any() for array in found.values())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_real_nan_is_never_hidden(kind, dtype, engine, rng):
    layer = LAYERS[kind](2, 19, dtype=dtype, engine=engine)
    given = problem(layer, 2, 4, rng)
    given["x"][0, 2, 0] = np.nan
    found = by_bptt(layer, **given)
    assert np.isnan(found["y"][0, 2:]).all()
    assert np.isfinite(found["y"][0, :2]).all()
    assert np.isfinite(found["y"][1]).all()
    assert np.isnan(found["weight_ih_l0"]).any()


def test_gates_and_cell_state_can_be_read_for_every_layer(engine, rng):
    layer = randomise(bptt.LSTM(3, 5, 2, dtype="float64", engine=engine), rng)
    y, (_, c), tape = layer.forward(rng.normal(size=(2, 4, 3)))
    for index in range(2):
        v = tape.values(index)
        grown = v["forget gate"][:, 1:] * v["c"][:, :-1] + (v["input gate"] * v["candidate"])[:, 1:]
        np.testing.assert_allclose(v["c"][:, 1:], grown)
        np.testing.assert_allclose(v["h"], v["output gate"] * np.tanh(v["c"]))
        np.testing.assert_array_equal(v["c"][:, -1], c[index])
    np.testing.assert_array_equal(tape.values()["h"], y)


def test_the_dropout_mask_is_locked_in_time_and_absent_in_evaluation(engine):
    layer = bptt.RNN(50, 50, 2, dropout=0.5, bias=False, nonlinearity="relu", engine=engine, seed=0)
    layer.load_state_dict({name: np.eye(50) * ("ih" in name) for name in layer.weights})
    x = np.ones((8, 6, 50))
    y, _, tape = layer.forward(x)
    assert set(np.unique(y)) == {0, 2}
    assert (y == y[:, :1]).all()
    assert (y[0] != y[1]).any()
    np.testing.assert_array_equal(layer.backward(tape, x).x, y)
    assert (layer.forward(x)[0] != y).any()
    assert (layer(x)[0] == 1).all()
    assert (layer.forward(x, training=False)[0] == 1).all()


def test_dropped_recurrent_weights_get_no_gradient(engine, rng):
    layer = bptt.GRU(3, 20, weight_dropout=0.4, engine=engine, seed=0)
    found = by_bptt(layer, **problem(layer, 2, 5, rng))
    assert 0.3 < (found["weight_hh_l0"] == 0).mean() < 0.5
    assert found["weight_ih_l0"].all()


@pytest.mark.parametrize("kind", LAYERS)
def test_steps_equal_the_whole_sequence(kind, engine, rng):
    layer = randomise(LAYERS[kind](3, 5, 2, dtype="float64", engine=engine), rng)
    x, state, ys = rng.normal(size=(2, 4, 3)), None, []
    for t in range(4):
        y_t, state = layer.step(x[:, t], state)
        ys.append(y_t)
    y, last = layer(x)
    np.testing.assert_allclose(np.stack(ys, 1), y)
    np.testing.assert_allclose(stacked(state), stacked(last))


def test_results_and_tapes_belong_to_the_caller(engine, rng):
    layer = randomise(bptt.LSTM(40, 64, engine=engine), rng)
    given = problem(layer, 16, 30, rng)  # Large enough for memory to be recycled.
    untouched = copy.deepcopy(given)
    expected = copy.deepcopy(by_bptt(layer, **given))
    assert_close(given, untouched, 0)

    y, _, tape = layer.forward(given["x"], tuple(given["state"]))
    view = y[3:]
    del y
    given["x"][:] = 0
    randomise(layer, rng)
    for _ in range(3):
        by_bptt(layer, **problem(layer, 16, 30, rng))
    np.testing.assert_array_equal(view, expected["y"][3:])
    view[:] = 0
    for _ in range(2):
        grads = layer.backward(tape, given["dy"], tuple(given["d_state"])).weights
        assert_close(grads, {name: expected[name] for name in grads}, 0)


def test_weights_are_read_only_and_packed_copies_never_stale(engine):
    layer, x = bptt.RNN(2, 3, engine=engine), np.ones((1, 2, 2))
    assert layer(x)[0].any()
    with pytest.raises(ValueError, match="read-only"):
        layer.weights["weight_ih_l0"][...] = 0
    layer.state_dict()["weight_ih_l0"][...] = 0
    assert layer(x)[0].any()
    with layer.editing() as weights:
        weights["weight_ih_l0"][...] = 0
    assert not layer(x)[0].any()


def test_a_bad_state_dict_changes_nothing():
    layer = bptt.GRU(2, 3)
    before = layer.state_dict()
    with pytest.raises(ValueError, match=r"bias_hh_l0 must have shape \(9,\), not \(8,\)"):
        layer.load_state_dict({k: 0 * a for k, a in before.items()} | {"bias_hh_l0": np.ones(8)})
    with pytest.raises(ValueError, match=r"Missing.*weight_ih_l0"):
        layer.load_state_dict({})
    assert_close(layer.state_dict(), before, 0)


def test_initial_weights_are_orthogonal_with_a_forget_bias():
    weights = bptt.LSTM(3, 8, seed=0).weights
    for block in np.split(weights["weight_hh_l0"], 4):
        np.testing.assert_allclose(block @ block.T, np.eye(8), atol=1e-5)
    bias = weights["bias_ih_l0"] + weights["bias_hh_l0"]
    np.testing.assert_array_equal(bias, np.repeat([0, 1, 0, 0], 8))
    assert_close(dict(bptt.LSTM(3, 8, seed=0).weights), dict(weights), 0)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_used_layer_can_be_pickled(kind, engine):
    layer, x = LAYERS[kind](2, 3, engine=engine), np.ones((1, 2, 2))
    y = layer(x)[0]
    twin = pickle.loads(pickle.dumps(layer))
    assert twin.cell == layer.cell
    np.testing.assert_array_equal(twin(x)[0], y)


X = np.ones((2, 4, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer(X[0]), r"\(batch, time, 3\), not \(4, 3\).*x\[None\]"),
        (lambda layer: layer(X[..., :2]), r"not \(2, 4, 2\)"),
        (lambda layer: layer(X * 1j), "real numbers.*complex"),
        (lambda layer: layer([X[0], X[0, :2]]), "lengths="),
        (lambda layer: layer(X, np.ones((1, 2, 5))), r"tuple \(h, c\)"),
        (lambda layer: layer(X, (np.ones((2, 5)),) * 2), r"\(1, 2, 5\), not \(2, 5\)"),
        (lambda layer: layer(X, lengths=[5, 1]), "one is 5"),
        (lambda layer: layer(X, lengths=[1.5, 1]), "whole numbers"),
        (lambda layer: layer(X, resets=np.zeros((2, 4))), "boolean"),
        (lambda layer: layer.step(X[0, 0]), r"x_t\[None\]"),
        (lambda layer: layer.backward(layer.forward(X)[2], X), r"\(2, 4, 5\), not \(2, 4, 3\)"),
        (lambda layer: layer.backward(bptt.GRU(3, 5).forward(X)[2], X), "this layer's own"),
        (lambda _: bptt.GRU(3, 0), "hidden_size"),
        (lambda _: bptt.GRU(3, 5, dtype="int8"), "float32 or float64"),
        (lambda _: bptt.GRU(3, 5, engine="tpu"), "'reference'"),
        (lambda _: bptt.GRU(3, 5, dropout=1), "below 1"),
        (lambda _: bptt.GRU(3, 5, bidirectional=True).step(X[:, 0]), "whole sequence"),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(bptt.LSTM(3, 5))


def test_a_call_inside_editing_sees_each_edit_and_the_loan_ends_with_the_block(engine):
    net, x = bptt.Network(bptt.GRU(3, 4, engine=engine), 2), np.ones((2, 5, 3))
    with net.editing() as weights:
        for name in ("weight_ih_l0", "readout.weight"):
            before = net(x)[0]
            weights[name][...] *= 2
            assert not np.allclose(net(x)[0], before)
    assert not weights


def test_a_shallow_copy_has_its_own_weights():
    layer = bptt.GRU(3, 4)
    before = layer.state_dict()
    with copy.copy(layer).editing() as weights:
        weights["weight_ih_l0"][...] = 0
    assert_close(layer.state_dict(), before, 0)


def test_none_stands_for_zeros_in_part_of_a_state(stack, rng):
    y, (h, c), tape = stack.forward(rng.normal(size=(2, 4, 3)))
    assert_close(*(stack.backward(tape, y, (h, dc)).weights for dc in (None, 0 * c)), 0)
