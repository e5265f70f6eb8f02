import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from judges import assert_close, by_bptt, problem

import bptt
from bptt.engines import get_engine, threads
from bptt.engines.cpu import memory, planning, scan_kernels


@pytest.fixture(autouse=True)
def two_threads():
    bptt.set_threads(2)
    yield
    bptt.set_threads(None)


def gradients(batch=24, hidden=48, **options):
    rng = np.random.default_rng(0)
    layer = bptt.LSTM(20, hidden, seed=0, **options)
    return by_bptt(layer, **problem(layer, batch, 30, rng), lengths=rng.integers(20, 31, batch))


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("shape", [{}, {"batch": 2, "hidden": 330}, {"bidirectional": True}])
def test_any_thread_count_agrees_and_repeats_its_bits(count, shape):
    expected = gradients(**shape, engine="reference")
    bptt.set_threads(count)
    first = gradients(**shape)
    assert_close(first, expected, 5e-5)
    assert_close(gradients(**shape), first, 0)


def test_overlapping_callers_get_the_same_bits():
    expected = gradients()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: gradients(), range(40)):
            assert_close(found, expected, 0)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_works_in_a_forked_child():
    expected = gradients()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_close(pool.apply_async(gradients).get(timeout=120), expected, 0)


def test_works_under_joblib():
    layer, x = bptt.GRU(20, 48), np.ones((24, 30, 20))
    expected = layer(x)[0]
    for y, _ in joblib.Parallel(2)(joblib.delayed(layer)(x) for _ in range(2)):
        np.testing.assert_allclose(y, expected, atol=1e-6)


def test_denormals_are_flushed_inside_and_only_inside():
    tiny = np.full(2_000_000, 1e-30, np.float32)  # Enough for both threads.
    get_engine("cpu").update(lambda x: (x * 1e-10,), [tiny], [])
    assert not tiny.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_long_work_returns_to_python_often_enough_to_hear_ctrl_c(monkeypatch):
    expected, calls, kernel = gradients(bidirectional=True), [], scan_kernels.backward
    monkeypatch.setattr(planning, "WORK_PER_CALL", 2e6)
    monkeypatch.setattr(scan_kernels, "backward", lambda *a, **k: calls.append(kernel(*a, **k)))
    assert_close(gradients(bidirectional=True), expected, 1e-5)
    assert len(calls) > 5


def test_ragged_rows_are_shared_by_their_real_steps():
    lengths = np.random.default_rng(0).permutation([1000, 990, *[20] * 98])
    layout = planning.layout_of(bptt.cells.GRU_CELL, np.dtype("f"), 1, 32, 32)
    _, lengths, bounds = planning.make_plan(layout, lengths, 1000, 32, threads=2).rows
    assert abs(np.subtract(*np.add.reduceat(lengths, bounds[:-1]))) < 100


def test_memory_stays_flat_over_varying_shapes():
    rng, layer = np.random.default_rng(0), bptt.GRU(4, 16)

    def peak_of_steps(count):
        tracemalloc.reset_peak()
        for batch, time in rng.integers(1, 40, (count, 2)):
            y, _, tape = layer.forward(np.ones((batch, time, 4), "f"))
            layer.backward(tape, y)
        return tracemalloc.get_traced_memory()[1]

    peak_of_steps(50)
    memory._idle.clear()
    tracemalloc.start()
    early, late = peak_of_steps(2000), peak_of_steps(8000)
    tracemalloc.stop()
    assert late < 1.25 * early


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_default_respects_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert threads.available_cores() == cores


@pytest.mark.parametrize("count", [0, -1, 1.5, "two"])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="whole number from 1"):
        bptt.set_threads(count)
