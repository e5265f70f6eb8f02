import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import (
    LAYERS,
    LIMITS,
    assert_close,
    by_bptt,
    by_torch,
    central_difference,
    problem,
    randomise,
    stacked,
    weight_differences,
)

import bptt

ENGINES = ["reference", "cpu"]
SHAPES = {  # (batch, time, inputs, hidden, layers, bidirectional)
    "single": (1, 1, 1, 1, 1, False),
    "odd": (5, 7, 3, 37, 2, True),
    "rows shared, in groups": (101, 9, 19, 50, 1, False),
    "columns shared": (2, 11, 270, 300, 1, False),
    "several chunks": (3, 150, 17, 16, 1, True),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", LAYERS)
def test_matches_pytorch(kind, engine, dtype, shape):
    rng = np.random.default_rng(0)
    batch, time, *sizes = SHAPES[shape]
    layer = randomise(LAYERS[kind](*sizes, dtype=dtype, engine=engine), rng, 0.8)
    given = problem(layer, batch, time, rng)
    assert_close(by_bptt(layer, **given), by_torch(layer, **given), LIMITS[dtype])

    lengths = rng.integers(1, time + 1, batch)
    ours, theirs = (
        by_bptt(layer, **given, lengths=lengths),
        by_torch(layer, **given, lengths=lengths),
    )
    assert_close(ours, theirs, LIMITS[dtype])


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("scale", [10, 30])
def test_matches_pytorch_at_saturation(kind, engine, dtype, scale):
    rng = np.random.default_rng(1)
    layer = randomise(LAYERS[kind](5, 19, dtype=dtype, engine=engine), rng)
    given = problem(layer, 6, 9, rng)
    given["x"] *= scale
    assert_close(by_bptt(layer, **given), by_torch(layer, **given), LIMITS[dtype])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [*LAYERS, "leaky"])
def test_matches_central_differences_with_every_feature_on(kind, engine):
    rng = np.random.default_rng(2)
    make = LAYERS.get(kind, lambda *args, **options: bptt.RNN(*args, leak=0.3, **options))
    options = {"dropout": 0.3, "weight_dropout": 0.3, "dtype": "float64", "engine": engine}
    layer = randomise(make(2, 3, 2, True, **options), rng)
    given = problem(layer, 3, 4, rng)
    extras = {"lengths": [4, 0, 3], "resets": rng.random((3, 4)) < 0.3, "noise": bptt.Noise(5)}

    def loss(x=given["x"], state=given["state"]):
        y, last, _ = layer.forward(x, tuple(state), **extras)
        return np.vdot(y, given["dy"]) + np.vdot(stacked(last), given["d_state"])

    expected = weight_differences(layer, loss)
    expected["dx"] = central_difference(lambda x: loss(x=x), given["x"])
    expected["d_first"] = central_difference(lambda state: loss(state=state), given["state"])
    got = by_bptt(layer, **given, **extras)
    # In float64, central differences are good to roughly 1e-9 at this scale.
    assert_close({name: got[name] for name in expected}, expected, 1e-7)


@given(
    kind=st.sampled_from(list(LAYERS)),
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(1, 2), st.booleans()),
    batch=st.integers(0, 60),
    time=st.integers(0, 12),
    bias=st.booleans(),
    seed=st.integers(0, 99),
)
def test_engines_agree_on_any_shape(kind, sizes, batch, time, bias, seed):
    results = []
    for engine in ENGINES:
        rng = np.random.default_rng(seed)
        layer = randomise(LAYERS[kind](*sizes, bias=bias, dtype="float64", engine=engine), rng)
        given = problem(layer, batch, time, rng)
        ragged = {
            "lengths": rng.integers(0, time + 1, batch),
            "resets": rng.random((batch, time)) < 0.2,
        }
        values = layer.forward(given["x"], **ragged)[2].values(0)
        inferred = layer(given["x"], tuple(given["state"]), **ragged)[0]
        results.append(by_bptt(layer, **given, **ragged) | values | {"inferred": inferred})
    assert_close(*results, 1e-10)
