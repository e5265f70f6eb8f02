"""Judges that never call our backward pass: central differences, and PyTorch's autograd."""

import numpy as np

import bptt

LAYERS = {
    "tanh": bptt.RNN,
    "relu": lambda *args, **options: bptt.RNN(*args, nonlinearity="relu", **options),
    "gru": bptt.GRU,
    "lstm": bptt.LSTM,
}
LIMITS = {"float64": 1e-10, "float32": 5e-5}


def relative_error(got, expected):
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    assert got.shape == expected.shape
    scale = np.abs(expected).max(initial=0.0)
    return np.abs(got - expected).max(initial=0.0) / (scale or 1.0)


def assert_close(got, expected, limit):
    """Two dicts of arrays agree, each to a relative error."""
    assert got.keys() == expected.keys()
    errors = {name: relative_error(got[name], expected[name]) for name in expected}
    assert {name: e for name, e in errors.items() if not e <= limit} == {}


def central_difference(function, array, step=1e-6):
    """The gradient of `function(array)`, one element at a time."""
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[index] = step
        gradient[index] = (function(array + nudge) - function(array - nudge)) / (2 * step)
    return gradient


def weight_differences(module, loss):
    """Central differences of `loss()` in each weight of a module."""
    start = module.state_dict()

    def with_weight(name, value):
        module.load_state_dict({**start, name: value})
        return loss()

    found = {k: central_difference(lambda w, k=k: with_weight(k, w), a) for k, a in start.items()}
    module.load_state_dict(start)
    return found


def randomise(module, rng, scale=1.0):
    """Give every weight, biases too, a value that cannot hide a slip."""
    shapes = module.weight_shapes
    module.load_state_dict(
        {k: scale * rng.normal(size=s) / s[-1] ** 0.5 for k, s in shapes.items()}
    )
    return module


def problem(layer, batch, time, rng):
    """Random arguments for a forward and a backward pass. States are stacked along axis 0."""
    rows = layer.num_layers * layer.directions
    shapes = {
        "x": (batch, time, layer.input_size),
        "dy": (batch, time, layer.output_size),
        "state": (layer.cell.states, rows, batch, layer.hidden_size),
        "d_state": (layer.cell.states, rows, batch, layer.hidden_size),
    }
    return {name: rng.normal(size=shape).astype(layer.dtype) for name, shape in shapes.items()}


def stacked(state):
    return np.array(state if isinstance(state, tuple) else [state])


def by_bptt(layer, x, dy, state, d_state, **options):
    """Every output and gradient, by name."""
    y, last, tape = layer.forward(x, tuple(state), **options)
    grads = layer.backward(tape, dy, tuple(d_state))
    return {"y": y, "last": stacked(last), "dx": grads.x, "d_first": stacked(grads.state)} | {
        **grads.weights
    }


def torch_twin(layer):
    """The torch.nn layer with the same weights, in float64."""
    import torch

    options = {"bias": layer.bias, "bidirectional": layer.bidirectional, "batch_first": True}
    if layer.cell == bptt.cells.elman("relu"):
        options["nonlinearity"] = "relu"
    sizes = layer.input_size, layer.hidden_size, layer.num_layers
    twin = getattr(torch.nn, layer.cell.name)(*sizes, **options).double()
    twin.load_state_dict({name: torch.tensor(a) for name, a in layer.state_dict().items()})
    return twin


def by_torch(layer, x, dy, state, d_state, lengths=None):
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    twin = torch_twin(layer)
    x, state = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, state))
    given = x if lengths is None else pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    y, last = twin(given, tuple(state) if len(state) > 1 else state[0])
    if lengths is not None:
        y = pad_packed_sequence(y, True, total_length=x.shape[1])[0]
    last = torch.stack(last if len(state) > 1 else [last])
    ((y * torch.tensor(dy)).sum() + (last * torch.tensor(d_state)).sum()).backward()
    found = {"y": y, "last": last, "dx": x.grad, "d_first": state.grad}
    found |= {name: weight.grad for name, weight in twin.named_parameters()}
    return {name: value.detach().numpy() for name, value in found.items()}
