"""Expanded, RTRL and Checkpointed, against PyTorch's autograd and against Full."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import LAYERS, assert_close, randomise, relative_error, stacked, torch_twin

import bptt
from bptt.gradients.jacobians import Jacobians
from bptt.nn import Dense

ON = {"dtype": "float64"}
METHODS = [bptt.Expanded(), bptt.RTRL(), bptt.Checkpointed()]
each_method = pytest.mark.parametrize("method", METHODS, ids=repr)


def plain_problem(kind, time=7, **options):
    rng = np.random.default_rng(0)
    net = randomise(bptt.Network(LAYERS[kind](3, 5, **ON | options), 4), rng)
    return net, rng.normal(size=(2, time, 3)), rng.integers(4, size=(2, time))


def torch_losses(net, y, targets):
    """The loss at each step, and the readout's weights."""
    V, b = (
        torch.tensor(net.state_dict()[f"readout.{k}"], requires_grad=True)
        for k in ("weight", "bias")
    )
    z = (y @ V.T + b).transpose(1, 2)
    losses = torch.nn.functional.cross_entropy(z, torch.tensor(targets), reduction="none")
    return losses.sum(0), {"readout.weight": V, "readout.bias": b}


@each_method
@pytest.mark.parametrize("kind", LAYERS)
def test_each_method_matches_pytorch(kind, method):
    net, x, targets = plain_problem(kind)
    twin = torch_twin(net.layer)
    losses, weights = torch_losses(net, twin(torch.tensor(x))[0], targets)
    losses.sum().backward()
    weights |= dict(twin.named_parameters())

    loss, grads = net.gradients(x, targets, method=method)

    assert loss == pytest.approx(losses.sum().item(), rel=1e-12)
    assert_close(grads, {name: w.grad.numpy() for name, w in weights.items()}, 1e-10)


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
@pytest.mark.parametrize("window", [None, 1, 3])
def test_a_term_is_the_gradient_of_one_loss_by_one_step_s_copy_of_the_weights(kind, window):
    net, x, targets = plain_problem(kind, time=5)
    copies, state, ys = [torch_twin(net.layer) for _ in range(5)], None, []
    for copy, x_t in zip(copies, torch.tensor(x).split(1, 1), strict=True):
        y, state = copy(x_t, state)
        ys.append(y)
    losses = torch_losses(net, torch.cat(ys, 1), targets)[0]
    expected = {name: np.zeros((5, 5, *shape)) for name, shape in net.layer.shapes.items()}
    for t, k in zip(*np.tril_indices(5), strict=True):
        if t - k < (window or 5):
            found = torch.autograd.grad(losses[t], list(copies[k].parameters()), retain_graph=True)
            for name, gradient in zip(expected, found, strict=True):
                expected[name][t, k] = gradient

    method = bptt.Expanded(window)
    assert_close(method.terms(net, x, targets), expected, 1e-10)
    grads = net.gradients(x, targets, method)[1]
    sums = {name: terms.sum(axis=(0, 1)) for name, terms in expected.items()}
    assert_close({name: grads[name] for name in sums}, sums, 1e-10)


@pytest.mark.parametrize("kind", LAYERS)
def test_step_jacobians_match_pytorch_in_a_stack(kind):
    rng = np.random.default_rng(0)
    layer = randomise(LAYERS[kind](3, 5, 2, **ON), rng)
    x, state = rng.normal(size=(1, 1, 3)), rng.normal(size=(layer.cell.states, 2, 1, 5))
    twin = torch_twin(layer)

    def step(s):
        last = twin(torch.tensor(x), tuple(s) if len(s) > 1 else s[0])[1]
        return torch.stack(last if len(s) > 1 else [last])

    whole = torch.autograd.functional.jacobian(step, torch.tensor(state)).numpy()
    tape = layer.forward(x, tuple(state))[2]
    for i in range(2):
        J = Jacobians(tape, i, tuple(state)).wrt_previous(0)[0]
        assert relative_error(J, whole[:, i, 0, :, :, i, 0].reshape(J.shape)) < 1e-12


@each_method
@settings(max_examples=80)
@given(data=st.data())
def test_each_method_matches_full_with_any_mix_of_features(method, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    on, rate = ON | {"engine": pick("cpu", "reference")}, pick(0.0, 0.3)
    pooling, loss = pick(None, None, "last", ("max", "mean", "last")), pick("cross_entropy", "mse")
    encoder, rows, time = pick(None, "tokens", "tied", "dense"), pick(3, 1), pick(9, 1, 20)
    layers = pick(2, 1) if isinstance(method, bptt.Checkpointed) else 1
    inputs = (15 if isinstance(pooling, tuple) else 5) if encoder == "tied" else 3
    layer = LAYERS[pick(*LAYERS)](
        inputs, 5, layers, dropout=rate, weight_dropout=rate, bias=pick(True, False), **on
    )
    encoders = {"tokens": bptt.Embedding(4, 3, **on), "dense": Dense(2, 3, **on)}
    parts = {"encoder": encoders.get(encoder), "tied": encoder == "tied", "pooling": pooling}
    net = randomise(bptt.Network(layer, 4, loss, input_dropout=rate, dropout=rate, **parts), rng)
    shape = (rows,) if pooling else (rows, time)
    targets = rng.normal(size=(*shape, 4)) if loss == "mse" else rng.integers(4, size=shape)
    options = {
        "state": pick(tuple(rng.normal(size=(layer.cell.states, layers, rows, 5))), None),
        "lengths": pick(rng.integers(time + 1, size=rows), None),
        "resets": pick(rng.random((rows, time)) < 0.2, None),
        "weights": pick(rng.random(shape), None),
        "noise": bptt.Noise(1),
    }
    if encoder in ("tokens", "tied"):
        x = rng.integers(4, size=(rows, time))
    else:
        x = rng.normal(size=(rows, time, 2 if encoder else 3))
        if options["lengths"] is not None:
            x[np.arange(time) >= options["lengths"][:, None]] = np.nan

    got, expected = (
        net.gradients(x, targets, m, return_state=True, **options) for m in (method, None)
    )

    assert got[0] == pytest.approx(expected[0], rel=1e-12)
    assert_close(got[1], expected[1], 1e-10)
    assert relative_error(stacked(got[2]), stacked(expected[2])) < 1e-12


@each_method
@pytest.mark.parametrize("shape", [(2, 0), (0, 3)])
def test_no_steps_or_no_rows_give_no_gradient(method, shape):
    net = plain_problem("lstm")[0]
    loss, grads = net.gradients(np.zeros((*shape, 3)), np.zeros(shape, int), method)
    assert loss == 0
    assert_close(grads, {name: np.zeros(s) for name, s in net.weight_shapes.items()}, 0)


@each_method
def test_training_by_each_method_ends_where_training_by_full_does(method):
    ends = []
    for chosen in (method, bptt.Full()):
        net, x, targets = plain_problem("gru", dtype="float32")
        batch, optimizer = bptt.Batch(x, targets), bptt.SGD(net, 0.5)
        history = bptt.train(net, lambda _, b=batch: b, 5, optimizer, method=chosen, carry=True)
        assert history.losses[-1] < history.losses[0]
        ends.append(net.state_dict())
    assert_close(*ends, 5e-5)


@pytest.mark.parametrize("method", METHODS[:2], ids=repr)
@pytest.mark.parametrize("more", [{"num_layers": 2}, {"bidirectional": True}])
def test_expanded_and_rtrl_serve_one_forward_layer(method, more):
    net, x, targets = plain_problem("gru", **more)
    with pytest.raises(ValueError, match=r"one forward layer.*Full"):
        net.gradients(x, targets, method)


def test_other_refusals_give_the_reason():
    net, x, targets = plain_problem("gru", bidirectional=True)
    with pytest.raises(ValueError, match="forward-only"):
        net.gradients(x, targets, bptt.Checkpointed())
    with pytest.raises(ValueError, match="a loss at each step"):
        bptt.RTRL().online(bptt.Network(bptt.GRU(3, 5), 4, pooling="last"))
    with pytest.raises(ValueError, match="batch axis"):
        bptt.RTRL().online(plain_problem("gru")[0]).step(x[0, :1], 1)
    for make in (bptt.Expanded, bptt.Checkpointed):
        with pytest.raises(ValueError, match="at least 1"):
            make(0)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("hidden", "time", "call", "reason"),
    [
        (1024, 2, lambda net, *data: net.gradients(*data, bptt.RTRL()), "GB of memory"),
        (1024, 2, lambda net, *_: bptt.RTRL().online(net), "GB of memory"),
        (1024, 50_000, lambda net, *data: net.gradients(*data, bptt.Expanded(1)), "GB of memory"),
        (64, 1000, bptt.Expanded().terms, "GB of memory"),
        (4, 100_000, lambda net, *data: net.gradients(*data, bptt.Expanded()), "window"),
    ],
)
def test_what_would_not_fit_is_refused_before_any_work(hidden, time, call, reason):
    net = bptt.Network(bptt.LSTM(1, hidden), 2)
    x, targets = np.zeros((1, time, 1), "float32"), np.zeros((1, time), int)

    def refused():
        with pytest.raises(ValueError, match=reason):
            call(net, x, targets)

    assert peak_bytes(refused) < 1e6


@pytest.mark.parametrize("pooling", [None, "mean"])
def test_checkpointed_takes_a_twentieth_of_full_s_memory(pooling):
    net = bptt.Network(bptt.LSTM(3, 16, **ON), 4, pooling=pooling)
    x, targets = np.ones((1, 100_000, 3)), np.zeros((1,) if pooling else (1, 100_000), int)
    net.gradients(x[:, :9], targets if pooling else targets[:, :9], bptt.Checkpointed())
    least_for_full = x.shape[1] * (6 + 2) * 16 * x.itemsize  # Its tape's values, and y and dy.
    peak = peak_bytes(lambda: net.gradients(x, targets, bptt.Checkpointed()))
    assert peak < 0.05 * least_for_full


def test_online_gradients_add_up_to_the_full_one():
    net, x, targets = plain_problem("lstm")
    rng, stream = np.random.default_rng(1), bptt.RTRL().online(net)
    resets, weights = rng.random((2, 7)) < 0.2, rng.random((2, 7))
    steps = [stream.step(x[:, t], targets[:, t], resets[:, t], weights[:, t]) for t in range(7)]
    loss, grads = net.gradients(x, targets, resets=resets, weights=weights)
    assert sum(step[0] for step in steps) == pytest.approx(loss)
    assert_close({name: sum(step[1][name] for step in steps) for name in grads}, grads, 1e-10)


def test_online_rtrl_learns_a_delay_in_constant_memory():
    net = bptt.Network(bptt.RNN(2, 8, seed=0, **ON), 2)
    stream, optimizer = bptt.RTRL().online(net), bptt.AdamW(net, 0.01)
    bits, losses = np.random.default_rng(0).integers(2, size=900), np.zeros(900)

    def learn(start, stop):
        for t in range(start, stop):
            losses[t], grads = stream.step(np.eye(2)[[bits[t]]], [bits[t - 3]])
            optimizer.step(grads)

    learn(3, 700)
    short, long = peak_bytes(lambda: learn(700, 720)), peak_bytes(lambda: learn(720, 900))
    assert losses[700:].mean() < 0.05  # Guessing gives 0.69.
    assert long - short < 160 * 200  # Under 200 bytes for each further step: less than any tape.


@pytest.mark.parametrize("method", [bptt.RTRL(), bptt.Expanded(1)])
def test_what_the_machine_cannot_hold_is_refused(method, monkeypatch):
    monkeypatch.setattr("bptt.engines.host_memory.available_memory", lambda: 10**7)
    net = bptt.Network(bptt.LSTM(1, 64), 2)
    with pytest.raises(MemoryError, match=r"0\.01 GB is available"):
        net.gradients(np.ones((2, 1000, 1)), np.ones((2, 1000), int), method)
