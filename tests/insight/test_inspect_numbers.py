"""The report's numbers, against PyTorch's autograd and the library's other gradient methods."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import LAYERS, randomise, torch_twin
from numpy.testing import assert_allclose

import bptt


def network(kind, rng, pooling=None, **options):
    layer = LAYERS[kind](3, 5, dtype="float64", engine="reference", **options)
    return randomise(bptt.Network(layer, 4, pooling=pooling), rng)


def data(rng, rows, time):
    return rng.normal(size=(rows, time, 3)), rng.integers(4, size=(rows, time))


def flat(grads):
    return np.concatenate([grads[name].ravel() for name in sorted(grads)])


def really_lost(net, x, targets, steps, **options):
    full = flat(net.gradients(x, targets, **options)[1])
    cut = flat(net.gradients(x, targets, bptt.Truncated(steps), **options)[1])
    return np.linalg.norm(cut - full) / np.linalg.norm(full)


def unroll_in_torch(net, x, targets, cut=None):
    """One row, a step at a time, with a copy of W for each step. Gradients stop every `cut` steps.

    Returns each step's loss, each track's h and copies of W in time order, and the weights.
    """
    import torch

    layer, time = net.layer, len(x)
    weights = {k: torch.tensor(w, requires_grad=True) for k, w in net.state_dict().items()}
    step = {"GRU": torch.gru_cell, "LSTM": torch.lstm_cell, "RNN": torch.rnn_tanh_cell}
    x, hs, copies = list(torch.tensor(x)[:, None]), [], []
    for index in range(layer.num_layers):
        for suffix in ("", "_reverse")[: layer.directions]:
            names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            U, W, *biases = (weights[f"{name}_l{index}{suffix}"] for name in names)
            state, last = [torch.zeros(1, 5, dtype=torch.float64)] * layer.cell.states, 0
            hs.append([None] * time)
            copies.append([W.clone() for _ in range(time)])
            for t in range(time)[:: -1 if suffix else 1]:
                if cut and t // cut != last // cut:
                    state = [part.detach() for part in state]
                given = state if len(state) > 1 else state[0]
                state = step[layer.cell.name](x[t], given, U, copies[-1][t], *biases)
                state, last = state if isinstance(state, tuple) else [state], t
                hs[-1][t] = state[0]
        x = [torch.cat(both, 1) for both in zip(*hs[-layer.directions :], strict=True)]
    z = torch.cat(x) @ weights["readout.weight"].T + weights["readout.bias"]
    losses = torch.nn.functional.cross_entropy(z, torch.tensor(targets), reduction="none")
    return losses, hs, copies, weights


def autograd_norms(loss, tracks):
    import torch

    grads = [torch.autograd.grad(loss, t, retain_graph=True, allow_unused=True) for t in tracks]
    return np.array([[0.0 if g is None else float(g.norm()) for g in track] for track in grads])


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}])
def test_the_gradient_along_the_sequence_and_its_terms_match_autograd(kind, options):
    rng = np.random.default_rng(0)
    net, (x, targets) = network(kind, rng, **options), data(rng, 2, 9)
    flow = bptt.inspect(net, x, targets, lengths=np.array([7, 9])).flow

    losses, hs, copies, _ = unroll_in_torch(net, x[0, :7], targets[0, :7])

    assert_allclose(list(flow.along.values()), autograd_norms(losses.sum(), hs), rtol=1e-9)
    terms = [np.linalg.norm(autograd_norms(loss, copies), axis=0) for loss in losses]
    assert_allclose(flow.terms, terms, rtol=1e-9, atol=1e-15)


def test_the_map_holds_the_norms_of_the_expanded_sums_terms():
    rng = np.random.default_rng(8)
    net, (x, targets) = network("lstm", rng), data(rng, 1, 8)
    state = tuple(rng.normal(size=(2, 1, 1, 5)))

    terms = bptt.Expanded().terms(net, x, targets, state=state)["weight_hh_l0"]

    report = bptt.inspect(net, x, targets, state=state)
    assert_allclose(report.flow.terms, np.linalg.norm(terms, axis=(2, 3)), rtol=1e-9)


def test_reach_is_the_mean_gradient_at_each_distance():
    rng = np.random.default_rng(1)
    net, (x, targets) = network("gru", rng), data(rng, 1, 7)
    losses, hs, _, _ = unroll_in_torch(net, x[0], targets[0])
    norms = np.array([autograd_norms(loss, hs)[0] for loss in losses])

    expected = [norms.diagonal(-k).sum() / norms.diagonal()[k:].sum() for k in range(7)]

    assert_allclose(bptt.inspect(net, x, targets).flow.reach, expected, rtol=1e-9)


def test_the_map_of_a_long_bidirectional_sequence_starts_from_the_true_states():
    rng = np.random.default_rng(2)
    net, (x, targets) = network("gru", rng, bidirectional=True), data(rng, 1, 140)
    losses, _, copies, _ = unroll_in_torch(net, x[0], targets[0])

    terms = bptt.inspect(net, x, targets).flow.terms

    assert terms.shape == (128, 128)
    expected = np.linalg.norm(autograd_norms(losses[125], copies), axis=0)
    assert_allclose(terms[125], expected[:128], rtol=1e-8)


def test_jacobian_norms_match_autograd():
    import torch

    rng = np.random.default_rng(3)
    layer = bptt.LSTM(3, 20, dtype="float64", engine="reference")
    net, (x, targets) = randomise(bptt.Network(layer, 4), rng, 2.0), data(rng, 1, 6)
    twin, state, expected = torch_twin(layer), torch.zeros(40, dtype=torch.float64), []
    for x_t in torch.tensor(x[0]):

        def step(s, x_t=x_t):
            return torch.cat(twin(x_t[None], tuple(s.reshape(2, 1, 20)))[1]).ravel()

        expected.append(np.linalg.norm(torch.autograd.functional.jacobian(step, state), 2))
        state = step(state).detach()

    assert_allclose(bptt.inspect(net, x, targets).flow.jacobians["layer 1"], expected, rtol=1e-3)


@settings(max_examples=15)
@given(st.sampled_from(sorted(LAYERS)), st.integers(1, 2), st.integers(1, 14), st.integers(0, 99))
def test_truncation_is_the_real_distance_from_full_to_truncated(kind, layers, steps, seed):
    rng = np.random.default_rng(seed)
    net, (x, targets) = network(kind, rng, num_layers=layers), data(rng, 3, 12)
    state = tuple(rng.normal(size=(net.layer.cell.states, layers, 3, 5)))
    options = {"lengths": rng.permutation([0, 7, 12]), "resets": rng.random((3, 12)) < 0.1}
    options |= {"state": state, "weights": rng.random((3, 12))}

    lost, shortest, _ = bptt.inspect(net, x, targets, truncate=steps, **options).truncation

    assert lost[steps] == pytest.approx(really_lost(net, x, targets, steps, **options), abs=1e-10)
    assert really_lost(net, x, targets, shortest, **options) <= 0.05
    assert shortest == 1 or really_lost(net, x, targets, shortest - 1, **options) > 0.05


@pytest.mark.parametrize("tied", [False, True])
def test_truncation_counts_the_embedding(tied):
    encoder = None if tied else bptt.Embedding(6, 8, seed=1)
    net = bptt.Network(bptt.LSTM(8, 8, seed=0), 6, encoder=encoder, tied=tied)
    x, targets = np.random.default_rng(4).integers(6, size=(2, 3, 30))

    lost = bptt.inspect(net, x, targets, truncate=4).truncation.lost

    assert lost[4] == pytest.approx(really_lost(net, x, targets, 4), rel=1e-4)


def test_truncation_of_a_ragged_bidirectional_stack_with_resets_matches_autograd():
    rng = np.random.default_rng(5)
    net, (x, targets) = network("lstm", rng, num_layers=2, bidirectional=True), data(rng, 2, 14)
    resets = np.zeros((2, 14), bool)
    resets[1, 8] = True

    def gradient(cut):
        total = 0
        for piece in (np.s_[0, :10], np.s_[1, :8], np.s_[1, 8:]):
            losses, _, _, weights = unroll_in_torch(net, x[piece], targets[piece], cut)
            losses.sum().backward()
            total += flat({name: weight.grad.numpy() for name, weight in weights.items()})
        return total

    report = bptt.inspect(net, x, targets, truncate=4, lengths=np.array([10, 14]), resets=resets)

    full = gradient(None)
    expected = np.linalg.norm(gradient(4) - full) / np.linalg.norm(full)
    assert report.truncation.lost[4] == pytest.approx(expected, rel=1e-9)


def test_with_pooling_a_truncation_keeps_each_rows_last_steps():
    rng = np.random.default_rng(9)
    net, x, lengths = network("gru", rng, "last"), rng.normal(size=(2, 11, 3)), np.array([11, 6])
    full = flat(net.gradients(x, [1, 3], lengths=lengths)[1])
    state = net.layer(x, lengths=lengths - 4)[1]
    kept = flat(net.gradients(np.array([x[0, 7:], x[1, 2:6]]), [1, 3], state=state)[1])

    lost = bptt.inspect(net, x, [1, 3], truncate=4, lengths=lengths).truncation.lost

    assert lost[4] == pytest.approx(np.linalg.norm(kept - full) / np.linalg.norm(full), rel=1e-9)


def test_padding_changes_nothing():
    rng = np.random.default_rng(6)
    net = network("gru", rng, ("mean", "max"), bidirectional=True)
    x, targets = rng.normal(size=(1, 20, 3)), [2]
    alone = bptt.inspect(net, x[:, :11], targets, truncate=3)
    x[:, 11:] = np.nan

    padded = bptt.inspect(net, x, targets, truncate=3, lengths=np.array([11]))

    assert_allclose(padded.flow.reach, alone.flow.reach)
    assert padded.truncation.lost == pytest.approx(alone.truncation.lost)
    assert (padded.units, padded.flow.terms) == (alone.units, None)


def test_dead_and_saturated_units_are_named():
    rng = np.random.default_rng(7)
    relu, lstm = network("relu", rng), network("lstm", rng)
    with relu.editing() as weights:
        weights["bias_ih_l0"][:] = [1, 1, -100, 1, 1]
    with lstm.editing() as weights:
        weights["bias_ih_l0"][5 + 3] = 20  # The forget gate of unit 3.

    (of_relu,), (of_lstm,) = (bptt.inspect(net, *data(rng, 4, 30)).units for net in (relu, lstm))

    assert (of_relu.dead, of_relu.saturation, of_lstm.dead) == ([2], {}, [])
    stuck = {name: saturation.stuck for name, saturation in of_lstm.saturation.items()}
    assert stuck.pop("forget gate") == [3]
    assert stuck == {"h": [], "input gate": [], "candidate": [], "output gate": []}
