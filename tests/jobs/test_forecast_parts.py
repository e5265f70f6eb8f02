"""The forecaster's parts, each against a plain statement of what it should do."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import assert_close, central_difference, weight_differences
from numpy.testing import assert_allclose, assert_array_equal

import bptt
from bptt.data.series import regular_series
from bptt.jobs.forecast.blending import choose_blend
from bptt.jobs.forecast.model import Frame
from bptt.jobs.forecast.schema import Schema
from bptt.jobs.forecast.seasons import find_season
from bptt.nn import Dense


def panel_of(data, id=None):
    found = regular_series(data, id=id, keep=["y"])
    heads = np.diff(found.bounds)
    return Schema.of(found, ["y"], None, heads).panel(found, heads), found.frequency


def test_the_dense_gradient_matches_finite_differences():
    rng, layer = np.random.default_rng(0), Dense(3, 5, "float64", seed=0)
    x, da = rng.normal(size=(2, 7, 3)), rng.normal(size=(2, 7, 5))
    a, tape = layer.forward(x)
    grads = layer.backward(tape, da)
    assert a.min() == 0 < a.max()
    expected = weight_differences(layer, lambda: np.vdot(layer(x), da))
    expected["x"] = central_difference(lambda x: np.vdot(layer(x), da), x)
    assert_close({**grads.weights, "x": grads.x}, expected, 1e-7)


@given(st.lists(st.integers(2, 9), min_size=1, max_size=4), st.integers(1, 12), st.integers(1, 4))
def test_a_window_holds_only_its_own_series_up_to_its_origin(lengths, size, season):
    ids, rows = np.repeat(range(len(lengths)), lengths), np.arange(sum(lengths))
    panel, _ = panel_of(pd.DataFrame({"y": rows, "which": ids}), "which")
    past = panel.raw(panel.past(rows, size, season), rows)[:, :, 0].round().astype(int)
    future, known = panel.future(rows, size)
    future = panel.raw(future, rows)[:, :, 0].round()
    for row in rows:
        own = rows[ids == ids[row]]
        before, after = own[own <= row], own[own > row][:size]
        assert set(past[row]) <= set(before)
        assert_array_equal(past[row, -len(before) :], before[-size:])
        assert_array_equal(future[row, known[row, :, 0]], after)


@given(st.floats(-16, 16), st.floats(-3, 3))
def test_a_bent_frame_can_be_undone(offset, value):
    bent = Frame(offset, 0, 1).into(value + 0.1)
    frame = Frame(offset, bent, 0.3)
    assert frame.out_of(frame.into(value)) == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("step", "period", "expected"),
    [(None, 23, 23), (None, 150, 150), (None, 0, 1), ("h", 24, 24), ("h", 0, 24), ("D", 30, 30)],
)
def test_the_season_is_found_under_noise_and_a_trend(step, period, expected):
    rows = np.arange(1500)
    values = np.random.default_rng(0).normal(0, 0.3, 1500) + 0.01 * rows
    values += np.sin(2 * np.pi * rows / period) if period else 0
    index = step and pd.date_range("2020-01-01", periods=1500, freq=step)
    found = find_season(*panel_of(pd.DataFrame({"y": values}, index)))
    assert found == pytest.approx(expected, rel=0.02)


def test_a_network_gets_a_say_only_where_evidence_shows_that_it_helps():
    rng = np.random.default_rng(0)
    error, other = rng.normal(size=(2, 500))
    parts = np.array([[error, -error], [other, other]], np.float32)
    blend = choose_blend(parts, np.zeros(500), np.array([True, True]), evidence=100)
    assert_allclose(blend, [[1, 1], [0, 0]], atol=0.03)
    unsure = choose_blend(parts, np.zeros(500), np.array([True, True]), evidence=0.01)
    assert_allclose(unsure, [[0.5, 0], [0.5, 0]], atol=0.03)


def test_windows_are_never_all_copied_out():
    rows, lookback = 400_000, 128
    series = np.random.default_rng(0).normal(size=rows)
    model = bptt.Forecaster(2, lookback=lookback, steps=1, hidden=4, random_state=0)
    model.fit(series[:300])  # So that loading the kernels is not counted.
    tracemalloc.start()
    model.fit(series)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * rows * lookback * 4
