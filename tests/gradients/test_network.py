import numpy as np
import pytest
import torch
from judges import LAYERS, assert_close, randomise, torch_twin, weight_differences

import bptt
from bptt.engines import get_engine
from bptt.nn import cross_entropy


@pytest.fixture(params=["reference", "cpu"])
def on(request):
    return {"dtype": "float64", "engine": request.param}


def test_worked_loss_with_zeros_in_the_prediction(on):
    with np.errstate(divide="ignore"):
        z = np.log([[0.1, 0.6, 0.3, *[0.0] * 7]])
    for target in (np.array([1]), np.eye(10)[[1]]):
        loss, dz = cross_entropy(get_engine(on["engine"]), z.copy(), target, np.ones(1))
        assert loss == pytest.approx(0.5108, abs=5e-5)
        np.testing.assert_allclose(dz, [[0.1, -0.4, 0.3, *[0.0] * 7]])


def test_worked_last_step(on):
    """h_3 = (0.1, 0.2, 0.3), o_4 = (0.33, 0.67), and the target is the first class."""
    net = randomise(bptt.Network(bptt.RNN(2, 3, **on), 2), np.random.default_rng(0))
    V, h_3 = np.array([[0.1, 0.3, 0.2], [0.5, 0.8, 0.2]]), np.array([[[0.1, 0.2, 0.3]]])
    x = np.ones((1, 1, 2))
    h_4 = net.layer(x, h_3)[0][0, 0]
    bias = np.log([0.33, 0.67]) - V @ h_4
    net.load_state_dict(net.state_dict() | {"readout.weight": V, "readout.bias": bias})
    _, grads = net.gradients(x, [[0]], state=h_3)
    d_4 = (1 - h_4**2) * [0.268, 0.335, 0]
    np.testing.assert_allclose(grads["bias_hh_l0"], d_4, atol=1e-12)
    np.testing.assert_allclose(grads["weight_hh_l0"], np.outer(d_4, h_3), atol=1e-12)


def test_from_a_zero_state_the_first_step_teaches_the_recurrent_weights_nothing(on):
    _, grads = bptt.Network(bptt.RNN(2, 3, **on), 2).gradients(np.ones((1, 1, 2)), [[0]])
    assert not grads["weight_hh_l0"].any()
    assert grads["weight_ih_l0"].all()


def test_softmax_is_stable_and_keeps_nan(on):
    engine, z = get_engine(on["engine"]), np.array([[1e4, -1e4, 0.0]])
    loss, dz = cross_entropy(engine, z, np.array([1]), np.ones(1))
    assert (loss, dz.tolist()) == (2e4, [[1, -1, 0]])
    assert np.isnan(cross_entropy(engine, np.array([[0, np.nan]]), np.array([0]), np.ones(1))[0])


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("rows", [2, 20])  # With many rows, the embedding becomes a look-up.
@pytest.mark.parametrize("steps", [None, 3])
def test_token_network_matches_pytorch_full_and_truncated(kind, rows, steps, on):
    rng = np.random.default_rng(0)
    layer = LAYERS[kind](4, 18, 2, **on)
    net = bptt.Network(layer, 7, encoder=bptt.Embedding(7, 4, **on), label_smoothing=0.1)
    x, targets = rng.integers(7, size=(2, rows, 8))
    method = bptt.Truncated(steps) if steps else bptt.Full()
    loss, grads = randomise(net, rng).gradients(x, targets, method)

    twin, state, total = torch_twin(layer), None, 0
    w = {k: torch.tensor(a, requires_grad=True) for k, a in net.state_dict().items() if "." in k}
    for chunk, wanted in zip(
        *(torch.tensor(a).split(steps or 8, 1) for a in (x, targets)), strict=True
    ):
        y, state = twin(w["encoder.weight"][chunk], state)
        state = tuple(s.detach() for s in state) if kind == "lstm" else state.detach()
        z = (y @ w["readout.weight"].T + w["readout.bias"]).transpose(1, 2)
        total += torch.nn.functional.cross_entropy(z, wanted, reduction="sum", label_smoothing=0.1)
    total.backward()
    assert loss == pytest.approx(total.item(), rel=1e-12)
    assert_close(grads, {k: a.grad for k, a in (w | dict(twin.named_parameters())).items()}, 1e-10)


@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "mae"])
@pytest.mark.parametrize("pooling", [None, ("last", "mean", "max")])
def test_network_matches_central_differences(loss, pooling, on):
    rng = np.random.default_rng(1)
    options = {"encoder": bptt.Linear(2, 2, **on), "input_dropout": 0.2, "dropout": 0.2}
    net = bptt.Network(bptt.GRU(2, 2, 1, True, **on), 3, loss, pooling=pooling, **options)
    x, lengths, shape = rng.normal(size=(3, 4, 2)), np.array([4, 0, 2]), (3,) if pooling else (3, 4)
    targets = rng.integers(3, size=shape) if loss == "cross_entropy" else rng.random((*shape, 3))
    padding = np.arange(4) >= lengths[:, None]
    x[padding] = np.nan
    if not pooling:
        targets[padding] = -100 if loss == "cross_entropy" else np.nan
    extras = {"lengths": lengths, "weights": rng.random(shape), "noise": bptt.Noise(0)}
    _, grads = randomise(net, rng).gradients(x, targets, **extras)
    assert_close(
        grads, weight_differences(net, lambda: net.gradients(x, targets, **extras)[0]), 1e-7
    )


@pytest.mark.parametrize("rows", [1, 6])
def test_tied_weights_get_both_gradients(rows, on):
    rng = np.random.default_rng(2)
    net = randomise(bptt.Network(bptt.RNN(3, 3, **on), 4, tied=True), rng)
    x, targets = rng.integers(4, size=(2, rows, 5))
    expected = weight_differences(net, lambda: net.loss(x, targets))
    assert "encoder.weight" not in expected
    assert_close(net.gradients(x, targets)[1], expected, 1e-7)


def test_losses_are_summed_and_a_zero_weight_hides_a_missing_target():
    layer, x = bptt.GRU(2, 3), np.ones((2, 3, 2))
    for name, measure in {"mse": np.square, "mae": np.abs}.items():
        net = bptt.Network(layer, 2, name)
        targets, weights = np.ones((2, 3, 2)), np.ones((2, 3, 2))
        targets[0, 1, 1], weights[0, 1, 1] = np.nan, 0
        expected = np.nansum(measure(net(x)[0] - targets))
        assert net.loss(x, targets, weights=weights) == pytest.approx(expected)
        assert net.count(net.checked(bptt.Batch(x, targets, weights=weights))) == 11


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 4)),), "whole numbers"),
        ((np.zeros((2, 3), int),), r"\(2, 4\) for classes.*not \(2, 3\)"),
        ((np.zeros((2, 4), int), "full"), r"bptt.Full\(\)"),
        ((np.zeros((2, 4), int), bptt.Truncated(2)), "forward-only"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bptt.Network(bptt.GRU(2, 3, bidirectional=True), 5).gradients(
            np.ones((2, 4, 2)), *arguments
        )
