"""The example scripts: a^n b^n whole, and the parts of the long ones that decide their figures."""

import math
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest

import bptt


def example(name):
    return SimpleNamespace(**run_path(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.mark.parametrize("layer_type", [bptt.RNN, bptt.LSTM])
def test_anbn_comes_within_a_twentieth_of_a_nat_of_the_floor(layer_type):
    anbn = example("anbn")
    assert 0 < anbn.expected_loss(anbn.trained(layer_type)) - math.log(9) < 0.05


def test_guessing_the_adding_problem_gives_a_sixth():
    batch = example("adding").problems(0, 2000)
    assert (batch.x[:, :, 1].sum(axis=1) == 2).all()
    assert np.mean((batch.targets - 1) ** 2) == pytest.approx(1 / 6, abs=0.015)


def test_the_adding_plot_follows_a_known_decay():
    """With W = 0 and the update gate fixed at z, each step scales the gradient by exactly z."""
    adding, net = example("adding"), bptt.Network(bptt.GRU(2, 3), 1, "mse", pooling="last")
    with net.editing() as weights:
        weights["weight_hh_l0"][:], weights["weight_ih_l0"][3:6] = 0, 0
        weights["bias_ih_l0"][3:6] = math.log(0.99 / 0.01)
    shares = adding.gradient_reaching_back(net, adding.problems(0, 2))
    np.testing.assert_allclose(shares, 0.99 ** np.arange(600), rtol=1e-3)


def test_penn_treebank_learns_and_carries_the_state_through_the_test_text(tmp_path):
    with ZipFile(tmp_path / "ptb.zip", "w") as archive:
        for part, lines in {"train": 600, "valid": 1, "test": 8}.items():
            archive.writestr(f"data/ptb.{part}.txt", " the cat sat on the mat \n" * lines)
    ptb = example("penn_treebank")
    train, _, test, words = ptb.read(tmp_path / "ptb.zip")
    assert (len(train), words) == (600 * 7, 6)
    net = ptb.build(words, 0)
    before = ptb.perplexity(net, test)
    ptb.train_epoch(net, bptt.SGD(net, 0.1, clip=ptb.CLIP), train)
    assert ptb.perplexity(net, test, steps=3) == pytest.approx(ptb.perplexity(net, test), rel=1e-5)
    assert ptb.perplexity(net, test) < before


def test_the_custom_cell_s_gradient_is_right():
    layer = bptt.Recurrent(example("custom_cell").GATED, 2, 3, seed=0)
    assert "d_pre[0] (gate)" in bptt.check_gradients(layer).errors
