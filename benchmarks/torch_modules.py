"""`bptt.torch` against `torch.nn`, between two of PyTorch's own layers: forward and backward."""

from functools import partial

import torch
from torch import nn

import bptt.torch
from benchmarks.shapes import all_shapes
from benchmarks.timing import check, race


class Model(nn.Module):
    def __init__(self, kind, inputs, hidden):
        super().__init__()
        torch.manual_seed(0)
        self.before, self.after = nn.Linear(8, inputs), nn.Linear(hidden, 10)
        self.layer = kind(inputs, hidden)

    def forward(self, x):
        return self.after(self.layer(self.before(x))[0])


def gradients(model, weights, x, targets):
    return torch.autograd.grad(nn.functional.mse_loss(model(x), targets), weights)


def case(cell, batch, steps, inputs, hidden):
    models = [Model(getattr(library, cell), inputs, hidden) for library in (bptt.torch, nn)]
    x, targets = torch.randn(steps, batch, 8), torch.randn(steps, batch, 10)
    ours, theirs = (
        partial(gradients, model, [*model.parameters()], x, targets) for model in models
    )
    check("PyTorch", ours(), theirs())
    return race(f"{cell} {batch}, {steps}, {inputs}, {hidden}", ours, {"PyTorch": theirs})


def cases(seed):
    return (case(cell, *shape) for cell in ("RNN", "GRU", "LSTM") for shape in all_shapes(seed))
