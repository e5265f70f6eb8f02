"""The parts that the classifier, regressor and tagger share, each against a plain loop."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judges import assert_close, randomise, weight_differences
from numpy.testing import assert_allclose, assert_array_equal

from bptt.data.ragged import Ragged, Shuffled, by_length
from bptt.jobs.sequences.inputs import as_sequences
from bptt.jobs.sequences.recipe import choose_recipe
from bptt.jobs.sequences.signals import Filters, Scaling, patches
from bptt.jobs.sequences.trial import held_out
from bptt.nn import EmbeddingSum

SEEDS = st.integers(0, 2**16)


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_a_sum_of_embeddings_and_its_gradient(engine):
    rng = np.random.default_rng(0)
    encoder = randomise(EmbeddingSum(6, 4, "float64", engine), rng)
    ids, dx = rng.integers(6, size=(2, 5, 3)), rng.normal(size=(2, 5, 4))
    x, tape = encoder.forward(ids)
    assert_allclose(x, (encoder.weights["weight"][ids] * (ids > 0)[..., None]).sum(axis=2))
    expected = weight_differences(encoder, lambda: np.vdot(encoder(ids), dx))
    assert_close(encoder.backward(tape, dx).weights, expected, 1e-7)
    assert not encoder(0 * ids).any()
    with pytest.raises(ValueError, match="from 0 to 5"):
        encoder(ids + 6)


@given(st.lists(st.integers(0, 300), max_size=50), st.integers(1, 400))
def test_batches_by_length_hold_each_row_once_within_the_budget(lengths, most):
    lengths = np.array(lengths, int)
    batches = list(by_length(lengths, most))
    assert sorted(row for rows in batches for row in rows) == np.flatnonzero(lengths).tolist()
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= most for rows in batches)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any), st.integers(1, 9), SEEDS)
def test_a_pass_takes_rows_by_weight_whatever_was_asked_before(weights, batch, seed):
    weights = np.array(weights, float)
    order, updates = Shuffled(weights, batch, seed), -(-len(weights) // batch)
    order(5 * updates)
    rows = np.concatenate([order(update) for update in range(updates)])
    expected = weights / weights.sum() * len(rows)
    assert (abs(np.bincount(rows, minlength=len(weights)) - expected) < 1).all()
    assert_array_equal(rows[:batch], Shuffled(weights, batch, seed)(0))


def test_a_gap_is_filled_from_its_own_case_alone():
    scaling = Scaling.learn(as_sequences([[1.0, 2.0, 3.0], [4.0, 9.0]]))
    holed = [[1, np.nan, 3, np.nan], [np.nan, np.nan], [np.nan, 7, 8]]
    filled = [[1, 1, 3, 3], [3, 3], [7, 7, 8]]  # 3 is the training median.
    assert_array_equal(scaling(as_sequences(holed)).values, scaling(as_sequences(filled)).values)


def test_patches_repeat_the_last_step():
    x, rows = Ragged(np.arange(7.0)[:, None], [5, 2]), np.array([0, 1])
    found, lengths = patches(x, rows, np.array([1, 0]), np.array([5, 1]), 3)
    assert lengths.tolist() == [2, 1]
    assert found[0].tolist() == [[1, 2, 3], [4, 4, 4]]
    assert found[1, 0].tolist() == [5, 5, 5]


def test_filters_equal_their_equation():
    rng = np.random.default_rng(0)
    x = Ragged(rng.normal(size=(72, 4)).astype(np.float32), [31, 1, 40])
    filters = Filters.draw(rng, x, 2, 7, 3)
    for case, found in zip(x, filters(x), strict=True):
        passed = []
        for t in range(len(case)):
            z = []
            for dilation, channels, weights, biases in zip(*filters[1:5], strict=True):
                taps = case[np.clip(t + dilation * np.arange(-4, 5), 0, len(case) - 1)]
                z.append(weights @ taps[:, channels].T.ravel() + biases)
            passed.append(np.clip(np.concatenate(z), 0, 1))
        expected = [np.mean(passed[t : t + 7], axis=0) for t in range(0, len(case), 7)]
        assert_allclose(found, expected, atol=1e-3)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), SEEDS)
def test_the_held_out_part_is_stratified_and_shares_no_case_with_the_rest(sizes, seed):
    strata = np.repeat(np.arange(len(sizes)), 2 * np.array(sizes))  # Sorted by class.
    texts = [str(i // 2) for i in range(len(strata))]  # Each comes twice.
    held = held_out(texts, strata, 0.2, np.random.default_rng(seed))
    assert_array_equal(held[::2], held[1::2])
    for stratum, size in enumerate(sizes):
        count = held[strata == stratum].sum() / 2
        assert abs(count - 0.2 * size) < 1
        assert count < size


def test_updates_grow_with_the_data_but_more_slowly():
    unset = dict.fromkeys(["members", "batch", "steps"])
    recipes = [choose_recipe(unset, "classify", "numbers", np.full(10**n, 50)) for n in (3, 4, 5)]
    seen = np.array([recipe.steps * recipe.batch for recipe in recipes])
    assert (np.diff(np.log10(seen)) > 0.3).all()
    assert (np.diff(np.log10(seen)) < 1).all()
