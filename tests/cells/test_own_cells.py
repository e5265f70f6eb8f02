import math
from dataclasses import dataclass

import numpy as np
import pytest
from judges import assert_close, by_bptt, problem, randomise, weight_differences

import bptt
from bptt.engines import get_engine


def busy_cell(leak):
    """Three states, slots in an odd order, and more input blocks than recurrent ones."""

    def forward(pre, previous):
        gate = 1 / (1 + np.exp(-pre[2]))
        root = np.sqrt(1 + pre[0] ** 2)
        bent = np.where(pre[1] > 0, pre[1], 0.1 * pre[1])
        memory = (1 - leak) * previous[1] + leak * gate * bent / root
        peak = np.maximum(previous[2], memory)
        return (np.tanh(memory + peak), memory, peak), (gate, root, bent, pre[0])

    def backward(d_state, previous, state, saved):
        gate, root, bent, raw = saved
        d_sum = d_state[0] * (1 - state[0] ** 2)
        d_peak, rose = d_state[2] + d_sum, state[1] > previous[2]
        d_memory = d_state[1] + d_sum + d_peak * rose
        d = leak * d_memory / root
        d_pre = (
            -d * gate * bent * raw / root**2,
            d * gate * np.where(bent > 0, 1.0, 0.1),
            d * bent * gate * (1 - gate),
        )
        return d_pre, (0.0, (1 - leak) * d_memory, d_peak * ~rose)

    return bptt.Cell(forward, backward, (2, 0, 1), (1, 2), 3)


@pytest.mark.parametrize("engine", ["reference", "cpu"])
@pytest.mark.parametrize("leak", [0.3, 0.9])
def test_own_cell_matches_central_differences(engine, leak):
    rng = np.random.default_rng(0)
    layer = randomise(bptt.Recurrent(busy_cell(leak), 2, 3, dtype="float64", engine=engine), rng)
    given = problem(layer, 2, 5, rng)
    given["d_state"] *= 0
    got = by_bptt(layer, **given)
    expected = weight_differences(
        layer, lambda: np.vdot(layer(given["x"], tuple(given["state"]))[0], given["dy"])
    )
    assert_close({name: got[name] for name in expected}, expected, 1e-7)


FUNCTIONS = {
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": abs,
    "sign": np.sign,
    "negative": lambda x: -x,
    "maximum": lambda x: np.maximum(0.5, x) + np.maximum(x, -1),
    "minimum": lambda x: np.minimum(0.5, x) + np.minimum(x, -1),
    "clip": lambda x: np.clip(x, -1, 2),
    "power": lambda x: x**3 + 2 * abs(x) ** -1.5,
    "comparisons": lambda x: 1.0 * (x < 1) + 2.0 * (x >= 0) + 4.0 * (x == 0) + 8.0 * (x != 1),
    "logic": lambda x: np.where(((x > 0) & (x <= 1)) | ~(x > -2), x, np.ones_like(x)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_operation_matches_numpy_to_a_few_bits(name, dtype):
    sizes = np.geomspace(1e-6, 80 if dtype == "float32" else 700, 4001)
    x = np.concatenate([sizes, -sizes, [0, 1, 1e4, -1e4, np.inf, -np.inf, np.nan]]).astype(dtype)
    got = x.copy()
    get_engine("cpu").update(lambda x: (FUNCTIONS[name](x),), [got], [])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(float))
    precision = 5 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, expected, precision, precision if name == "power" else 0)
    if name == "tanh":
        assert np.nanmax(abs(got)) == 1
        assert (abs(got[abs(x) > 20]) == 1).all()


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (np.sin, "np.sin"),
        (lambda a: a - np.mean(a), "np.mean"),
        (lambda a: a - a.max(), r"\.max"),
        (lambda a: abs(a) ** 0.3, "power"),
        (lambda a: a if (a > 0).all() else -a, r"\.all"),
        (lambda a: a * math.prod([1]) + np.zeros(1), "constant array"),
    ],
)
def test_a_missing_operation_is_named(function, named):
    cell = bptt.Cell(
        lambda pre, _: ((function(pre[0]),), ()), lambda d, *_: (d, (0.0,)), (0,), (0,), 1
    )
    assert bptt.Recurrent(cell, 2, 3, engine="reference")(np.ones((1, 2, 2)))[0].shape == (1, 2, 3)
    with pytest.raises(NotImplementedError, match=named):
        bptt.Recurrent(cell, 2, 3)(np.ones((1, 2, 2)))


def test_a_cell_of_the_wrong_form_is_refused():
    def forward(pre, previous):
        return (pre[0],), ()

    with pytest.raises(ValueError, match="two tuples"):
        bptt.Cell(lambda pre, previous: pre[0], None, (0,), (0,), 1)
    with pytest.raises(ValueError, match="1 values in d_pre, not 2"):
        bptt.Cell(forward, lambda *_: ((0.0, 0.0), (0.0,)), (0,), (0,), 1)
    with pytest.raises(ValueError, match="every slot"):
        bptt.Cell(forward, None, (0,), (2,), 1)


def test_a_new_cell_of_the_same_functions_has_their_present_constants():
    @dataclass  # Which also makes it unhashable.
    class Forward:
        gain: float

        def __call__(self, pre, previous):
            return (self.gain * pre[0],), ()

    forward, backward, x, found = Forward(1.0), bptt.cells.elman().backward, np.ones((1, 1, 3)), []
    for gain in (1.0, 2.0):
        forward.gain = gain
        cell = bptt.Cell(forward, backward, (0,), (0,), 1)
        found.append(bptt.Recurrent(cell, 3, 4, seed=0)(x)[0])
    np.testing.assert_allclose(found[1], 2 * found[0])


def cell_of(function):
    backward = bptt.cells.elman().backward
    return bptt.Cell(lambda pre, _: ((1.0 * function(pre[0]),), ()), backward, (0,), (0,), 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a > 0) + (a > -1),
        lambda a: (a >= 0) * (a < 1) + ~(a > 1),
        lambda a: ((a > 0) | (a < -1)) + np.logical_and(a, a > -0.5),
        lambda a: (a > 0).astype(int) + (a > -1).astype(a.dtype),
        lambda a: a.astype(bool),
    ],
)
def test_booleans_behave_as_numpys_do(function):
    x = np.random.default_rng(0).normal(size=(9, 1, 3))
    layers = (
        bptt.Recurrent(cell_of(function), 3, 8, engine=e, seed=0) for e in ("cpu", "reference")
    )
    np.testing.assert_array_equal(*(layer(x)[0] for layer in layers))


def test_rounding_by_astype_is_refused_and_not_skipped():
    with pytest.raises(NotImplementedError, match=r"astype\(int"):
        bptt.Recurrent(cell_of(lambda a: a.astype(int)), 3, 8)(np.ones((1, 1, 3)))
