"""Our modules against torch.nn's, whose autograd shares nothing with our backward pass."""

import inspect

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence
from torch.testing import assert_close

import bptt
import bptt.torch

KINDS = ["RNN", "GRU", "LSTM"]


def twins(kind, *sizes, **options):
    pair = []
    for library in (bptt.torch, nn):
        torch.manual_seed(0)
        pair.append(getattr(library, kind)(*sizes, **{"dtype": torch.float64, **options}))
    return pair


def draw(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def parts(state):
    return list(state) if isinstance(state, tuple) else [state]


def with_gradients(outputs, inputs):
    """The outputs, and the gradient of a fixed random mixture of them."""
    rng = torch.Generator().manual_seed(1)
    loss = sum((y * torch.randn(y.shape, generator=rng)).sum() for y in outputs)
    return outputs, torch.autograd.grad(loss, inputs)


def results(module, x, state=None, **options):
    y, last = module(x, state, **options)
    x, y = (a.data if isinstance(a, PackedSequence) else a for a in (x, y))
    given = [] if state is None else parts(state)
    return with_gradients([y, *parts(last)], [x, *given, *module.parameters()])


@given(
    kind=st.sampled_from([*KINDS, "relu"]),
    layers=st.integers(1, 3),
    flags=st.fixed_dictionaries(
        dict.fromkeys(["bias", "batch_first", "bidirectional"], st.booleans())
    ),
    form=st.sampled_from(["batched", "unbatched", "packed", "sorted"]),
    stateful=st.booleans(),
)
def test_gives_the_results_and_gradients_of_torch_nn(kind, layers, flags, form, stateful):
    options = {**flags, "nonlinearity": "relu"} if kind == "relu" else flags
    ours, theirs = twins(kind.replace("relu", "RNN"), 3, 7, layers, **options)
    x = draw(4, 5, 3) if flags["batch_first"] else draw(5, 4, 3)
    if form == "unbatched":
        x = draw(5, 3)
    elif form != "batched":
        lengths = [5, 3, 3, 1] if form == "sorted" else [2, 5, 1, 3]
        x = pack_sequence([draw(n, 3) for n in lengths], enforce_sorted=form == "sorted")
    shape = layers * (1 + flags["bidirectional"]), *([] if form == "unbatched" else [4]), 7
    state = (draw(*shape), draw(*shape)) if kind == "LSTM" else draw(*shape)
    state = state if stateful else None
    assert_close(results(ours, x, state), results(theirs, x, state), rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_starts_as_torch_nn_does_and_shares_its_checkpoints(kind):
    ours, theirs = twins(kind, 3, 4, 2, bidirectional=True)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    ours.flatten_parameters()
    theirs.reset_parameters()
    ours.load_state_dict(theirs.state_dict())
    x = draw(5, 2, 3)
    assert_close(ours(input=x, hx=None), theirs(x))
    assert list(inspect.signature(ours.forward).parameters)[:2] == ["input", "hx"]


def test_results_can_be_viewed_and_changed_in_place():
    ours, theirs = twins("LSTM", 3, 4)
    x, found = draw(5, 2, 3), []
    for module in (ours, theirs):
        y, (h, c) = module(x)
        h.detach_()
        found.append(with_gradients([y.view(10, 4).relu_(), c.mul_(2)], [x]))
    assert_close(*found)


def test_dropout_is_drawn_at_each_step_and_only_in_training():
    ours = bptt.torch.RNN(8, 8, 2, "relu", False, dropout=0.5)
    for name, weight in ours.named_parameters():  # Each layer passes its input on.
        weight.data = torch.eye(8) * ("ih" in name)
    x = torch.ones(200, 3, 8)
    y = ours(x)[0]
    assert set(y.unique().tolist()) == {0.0, 2.0}
    assert ((y.mean(0) - 1).abs() < 0.35).all()
    assert not torch.equal(y, ours(x)[0])
    assert torch.equal(ours.eval()(x)[0], x)


def test_backward_runs_in_evaluation_mode():
    ours, theirs = (module.eval() for module in twins("GRU", 3, 4, 2, dropout=0.5))
    x = draw(5, 2, 3)
    assert_close(results(ours, x), results(theirs, x))


def test_lengths_equal_packing_whatever_the_padding_holds():
    ours, theirs = twins("LSTM", 3, 4, 2, bidirectional=True)
    x, lengths = draw(5, 3, 3), [2, 5, 1]
    padding = torch.arange(5)[:, None] >= torch.tensor(lengths)
    y, last = ours(x.masked_fill(padding[..., None], torch.nan), lengths=lengths)
    packed, expected = theirs(pack_padded_sequence(x, lengths, enforce_sorted=False))
    padded = nn.utils.rnn.pad_packed_sequence(packed)[0]
    assert_close(
        with_gradients([y, *last], [x, *ours.parameters()]),
        with_gradients([padded, *expected], [x, *theirs.parameters()]),
    )


@pytest.mark.parametrize("batch_first", [False, True])
def test_resets_equal_the_separate_pieces(batch_first):
    ours, theirs = twins("GRU", 3, 4, 2, bidirectional=True, batch_first=batch_first)
    x, axis = draw(7, 7, 3), int(batch_first)
    resets = torch.zeros(7, 7, dtype=torch.bool).index_fill(axis, torch.tensor(3), True)
    pieces = torch.cat([theirs(piece)[0] for piece in x.split([3, 4], axis)], axis)
    assert_close(
        with_gradients([ours(x, resets=resets)[0]], [x, *ours.parameters()]),
        with_gradients([pieces], [x, *theirs.parameters()]),
    )


@pytest.mark.parametrize("shape", [(0, 2, 3), (5, 0, 3)])
def test_empty_input_gives_the_state_back(shape):
    ours, state = twins("GRU", 3, 4)[0], draw(1, shape[1], 4)
    (y, last), (_, _, *d_weights) = results(ours, draw(*shape), state)
    assert y.shape == (*shape[:2], 4)
    assert torch.equal(last, state)
    assert not any(d.any() for d in d_weights)


def test_weights_are_never_stale():
    x = draw(5, 2, 3)
    ours, theirs = twins("LSTM", 3, 4)
    for module in (ours, theirs):
        module(x)
        module.weight_hh_l0.data.mul_(2)  # No version counter sees this.
        module.weight_ih_l0.data = module.weight_ih_l0.data.T.contiguous().T
    assert_close(results(ours, x), results(theirs, x))
    other = {name: weight + 1 for name, weight in theirs.named_parameters()}
    assert_close(*(torch.func.functional_call(m, other, x) for m in (ours, theirs)))


@pytest.mark.parametrize("swap_first", [True, False])
def test_accelerate_keeps_parameters_hooks_and_parametrizations(swap_first):
    theirs, layer = twins("LSTM", 3, 4)[1], twins("LSTM", 3, 4)[1]
    model = nn.ModuleDict({"deep": nn.ModuleList([layer, nn.GRU(2, 2), nn.RNN(2, 2)])})
    if swap_first:
        bptt.torch.accelerate(model)
    for module in (layer, theirs):
        parametrizations.weight_norm(module, "weight_hh_l0")
    before, calls, x = list(model.parameters()), [], draw(5, 2, 3)
    layer.register_forward_hook(lambda *_: calls.append(1))

    assert bptt.torch.accelerate(model) is model
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert [type(m) for m in model["deep"][1:]] == [bptt.torch.GRU, bptt.torch.RNN]
    assert_close(results(layer, x), results(theirs, x))
    assert calls == [1]
    assert type(parametrize.remove_parametrizations(layer, "weight_hh_l0")) is bptt.torch.LSTM


def test_accelerate_names_what_it_leaves():
    class Own(nn.GRU):
        pass

    model = nn.ModuleDict({"projected": nn.LSTM(3, 4, proj_size=2), "own": Own(2, 2)})
    with pytest.warns(UserWarning) as caught:
        bptt.torch.accelerate(model)
    assert [str(w.message) for w in caught] == [
        "projected is left as it is: it has proj_size.",
        "own is left as it is: Own is a subclass.",
    ]
    assert [type(m) for m in model.values()] == [nn.LSTM, Own]


X = torch.zeros(5, 2, 3)
MISTAKES = {
    "input must have shape": lambda m: m(torch.zeros(5, 2, 4)),
    "weights' dtype": lambda m: m(X.double()),
    "tuple of tensors": lambda m: m(X, torch.zeros(2, 2, 4)),
    r"hx must have shape .* \(1, 2, 4\)": lambda m: m(X, (torch.zeros(1, 3, 4),) * 2),
    r"hx must have shape .* \(1, 4\)": lambda m: m(X[:, 0], (torch.zeros(1, 1, 4),) * 2),
    "lengths must be from 0": lambda m: m(X, lengths=[6, 1]),
    "lengths must have shape": lambda m: m(X, lengths=[1]),
    "resets must be boolean": lambda m: m(X, resets=torch.zeros(2, 5, dtype=torch.bool)),
    "padded input": lambda m: m(pack_sequence([X[0]]), lengths=[2]),
    "proj_size": lambda m: bptt.torch.LSTM(3, 4, proj_size=2),
    "a weight, state or gradient": lambda m: torch.func.functional_call(
        m, {"bias_hh_l0": X[0, 0]}, X
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message](bptt.torch.LSTM(3, 4))


def test_backward_refuses_other_shapes_than_those_of_its_forward_pass():
    layer, x = bptt.torch.GRU(3, 40, batch_first=True), torch.ones(20, 5, 3)
    y, _ = layer(x)
    x.data = torch.ones(1, 5, 3)  # Autograd does not notice this.
    with pytest.raises(ValueError, match=r"must be \(20, 5, 3\)"):
        torch.autograd.grad(y.sum(), layer.weight_hh_l0)
