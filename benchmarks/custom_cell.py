"""The cell of examples/custom_cell.py, forward and backward, beside the same cell in PyTorch.

Run as `python -m benchmarks.custom_cell`.
"""

from functools import partial

import torch
from torch.nn.functional import linear

import bptt
from benchmarks.layers import our_gradients
from benchmarks.timing import check, race
from examples.custom_cell import GATED

BATCH, STEPS, INPUTS, HIDDEN = 32, 100, 64, 64


def plain_loop(x, U, W, input_bias, hidden_bias):
    """The cell's formula as it stands, called once a step."""
    h = torch.zeros(BATCH, HIDDEN)
    for x_t in x.unbind():
        gate, candidate = (linear(x_t, U, input_bias) + linear(h, W, hidden_bias)).chunk(2, dim=1)
        z = gate.sigmoid()
        yield (h := z * h + (1 - z) * candidate.tanh())


def tuned_loop(x, U, W, input_bias, hidden_bias):
    """With the input projected for all steps at once, and as few operations as PyTorch allows."""
    h, W = torch.zeros(BATCH, HIDDEN), W.T
    for fed in linear(x, U, input_bias + hidden_bias).unbind():
        gate, candidate = torch.addmm(fed, h, W).chunk(2, dim=1)
        yield (h := torch.lerp(candidate.tanh(), h, gate.sigmoid()))


def loop_gradients(loop, weights, x, dy):
    y = torch.stack(list(loop(x, *weights)))
    return y.detach(), *torch.autograd.grad(y, [x, *weights], dy)


def rivals():
    torch.manual_seed(0)
    layer = bptt.Recurrent(GATED, INPUTS, HIDDEN, seed=0)
    weights = [torch.tensor(array, requires_grad=True) for array in layer.state_dict().values()]
    x = torch.randn(STEPS, BATCH, INPUTS, requires_grad=True)  # Time-major is the loops' best.
    dy = torch.randn(STEPS, BATCH, HIDDEN)
    ours = partial(
        our_gradients, layer, *(a.detach().numpy().swapaxes(0, 1).copy() for a in (x, dy))
    )
    loops = {"plain loop": plain_loop, "tuned loop": tuned_loop}
    peers = {name: partial(loop_gradients, loop, weights, x, dy) for name, loop in loops.items()}
    y, dx, *d_weights = ours()
    for name, peer in peers.items():
        check(name, [y.swapaxes(0, 1), dx.swapaxes(0, 1), *d_weights], peer())
    return ours, peers


if __name__ == "__main__":
    result = race(f"batch {BATCH}, {STEPS} steps, hidden {HIDDEN}", *rivals())
    print(f"{result.case}: bptt {result.ours * 1e3:.2f} ms")
    for name, seconds in result.peers.items():
        print(f"PyTorch, {name}: {seconds * 1e3:.2f} ms, {seconds / result.ours:.1f}x as long")
