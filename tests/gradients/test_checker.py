"""The checker passes what is right, and names what each well-known slip gets wrong."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from judges import LAYERS

import bptt
from bptt.cells import GRU_CELL, LSTM_CELL, elman
from bptt.gradients import Method, Outcome
from bptt.nn import Dense

U, W, BIASES = "weight_ih_l0", "weight_hh_l0", ["bias_ih_l0", "bias_hh_l0"]


@dataclass
class Tutorial(Method):
    """Elman's gradient as a tutorial writes it, with one slip or none."""

    slip: str = ""

    def run(self, net, batch):
        w, slip, x = net.state_dict(), self.slip, batch.x.swapaxes(0, 1)
        h = net.layer(batch.x)[0].swapaxes(0, 1)
        o = np.exp(h @ w["readout.weight"].T + w["readout.bias"])
        dz = o / o.sum(axis=2, keepdims=True) - np.eye(net.outputs)[batch.targets.T]
        slope = 1 - (np.tanh(h) if slip == "tanh twice" else h) ** 2
        d, later = np.zeros_like(h), 0
        for t in reversed(range(len(x))):
            d[t] = slope[t] * (dz[t] @ w["readout.weight"] + later)
            later = d[t] @ w[W]
        previous = np.roll(h, 1, axis=0)
        if slip != "index -1":
            previous[0] = 0
        fed = np.roll(x, 1, axis=0) if slip == "previous input" else x
        grads = dict.fromkeys(BIASES, d.sum(axis=(0, 1))) | {
            U: np.einsum("tbi,tbj->ij", d, fed),
            W: np.einsum("tbi,tbj->ij", d, previous),
            "readout.weight": np.einsum("tbi,tbj->ij", dz, h),
            "readout.bias": (dz[-1:] if slip == "one step" else dz).sum(axis=(0, 1)),
        }
        if slip == "total derivative":  # dh_k/dW holds every earlier use, so each is counted again.
            for k in range(len(x)):
                back = d[k]
                for j in reversed(range(k)):
                    back = slope[j] * (back @ w[W])
                    grads[W] += back.T @ previous[j]
        return Outcome(0.0, grads, None)


def wrong(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        bptt.check_gradients(*arguments, **options)
    names = caught.value.report.wrong
    assert all(name in str(caught.value) for name in names)
    return names


def test_the_tutorial_without_a_slip_passes():
    report = bptt.check_gradients(bptt.Network(bptt.RNN(3, 4, seed=0), 5), method=Tutorial())
    assert "agrees" in str(report)
    assert {U, W, "readout.bias"} <= set(report.errors)


@pytest.mark.parametrize("hidden", [4, 40])  # Entry by entry, and along random directions.
@pytest.mark.parametrize(
    ("slip", "culprits"),
    [
        ("previous input", [U]),
        ("tanh twice", [U, W, *BIASES]),
        ("total derivative", [W]),
        ("one step", ["readout.bias"]),
        ("index -1", [W]),
    ],
)
def test_each_slip_is_caught_and_only_its_weights_are_named(slip, culprits, hidden):
    net = bptt.Network(bptt.RNN(3, hidden, seed=0), 5)
    assert wrong(net, method=Tutorial(slip)) == culprits


def test_an_lstm_that_carries_nothing_through_time_is_caught():
    net = bptt.Network(bptt.LSTM(3, 4, seed=0), 5)
    assert wrong(net, method=bptt.Truncated(1)) == [U, W, *BIASES]
    forgetful = replace(LSTM_CELL, backward=lambda *a: (LSTM_CELL.backward(*a)[0], (0.0, 0.0)))
    assert wrong(forgetful) == ["d_previous[1] (c)"]


@pytest.mark.parametrize(
    "slope",
    [lambda h: 1 - np.tanh(h) ** 2, lambda h: 1 - np.tanh(1 - h * h) ** 2, lambda h: h * np.nan],
)
def test_a_wrong_slope_is_named_in_the_cell_and_in_its_layer(slope):
    cell = replace(
        elman(), backward=lambda d, previous, state, saved: ((d[0] * slope(state[0]),), (0.0,))
    )
    assert wrong(cell) == ["d_pre[0] (a)"]
    assert {"d_pre[0] (a)", W, "x", "initial h"} <= {
        *wrong(bptt.Recurrent(cell, 2, 3, engine="reference"))
    }


def test_one_slot_that_is_off_by_a_thousandth_is_named():
    def backward(*arguments):
        (dn, dr, dz, d_hidden), d_previous = GRU_CELL.backward(*arguments)
        return (dn, 1.001 * dr, dz, d_hidden), d_previous

    assert wrong(replace(GRU_CELL, backward=backward)) == ["d_pre[1] (reset gate)"]


def test_one_wrong_entry_of_a_large_weight_is_caught():
    class OneOff(bptt.Full):
        def run(self, net, batch):
            outcome = super().run(net, batch)
            outcome.grads[W][17, 3] += 0.01
            return outcome

    assert wrong(bptt.Network(bptt.GRU(3, 64, seed=0), 5), method=OneOff()) == [W]


@pytest.mark.parametrize("kind", LAYERS)
def test_right_cells_and_float32_layers_pass_and_are_left_unchanged(kind):
    layer = LAYERS[kind](2, 3, 2, bidirectional=True, dropout=0.3, seed=0)
    before = layer.state_dict()
    assert len(bptt.check_gradients(layer.cell).errors) == layer.cell.slots + layer.cell.states
    assert set(before) < set(bptt.check_gradients(layer, lengths=[7, 3]).errors)
    assert layer.dtype == "float32"
    np.testing.assert_equal(layer.state_dict(), before)


@pytest.mark.parametrize("seed", range(5))
def test_relu_kinks_raise_no_false_alarm(seed):
    layer = bptt.RNN(2, 2, 3, nonlinearity="relu", seed=seed)
    assert not bptt.check_gradients(bptt.Network(layer, 2, "mae"), seed=seed).wrong


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"tied": True, "dropout": 0.3}, bptt.RTRL()),
        ({"encoder": bptt.Embedding(6, 3), "input_dropout": 0.3}, bptt.Expanded()),
        ({"encoder": Dense(2, 3), "pooling": ("max", "mean"), "loss": "mse"}, bptt.Checkpointed()),
    ],
)
def test_right_networks_pass_with_no_data_given(options, method):
    net = bptt.Network(bptt.GRU(3, 3, seed=0), 4, **options)
    assert set(net.weights) <= set(bptt.check_gradients(net, method=method).errors)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(TypeError, match="Cell"):
        bptt.check_gradients(np.tanh)
    with pytest.raises(ValueError, match="need a loss"):
        bptt.check_gradients(bptt.GRU(2, 3), method=bptt.RTRL())
    with pytest.raises(ValueError, match="NaN"):
        bptt.check_gradients(bptt.GRU(2, 3), np.full((1, 2, 2), np.nan))
