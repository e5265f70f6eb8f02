"""A layer's forward and backward pass: whole batches, then ragged bidirectional stacks."""

from functools import partial

import jax
import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.peers import CELLS, jax_gradients, torch_gradients, twins
from benchmarks.shapes import all_shapes, drawn
from benchmarks.timing import check, race


def our_gradients(layer, x, dy, lengths=None):
    with layer.editing():  # As after an optimiser's step, the weights must be packed afresh.
        pass
    y, _, tape = layer.forward(x, lengths=lengths)
    grads = layer.backward(tape, dy)
    return y, grads.x, *grads.weights.values()


def whole(cell, batch, steps, inputs, hidden):
    layer, module = twins(cell, inputs, hidden)
    x = torch.randn(steps, batch, inputs, requires_grad=True)  # Time-major is the peers' best.
    dy = torch.randn(steps, batch, hidden)
    ours = partial(
        our_gradients, layer, *(a.detach().numpy().swapaxes(0, 1).copy() for a in (x, dy))
    )
    on_jax = jax.device_put((list(layer.state_dict().values()), x.detach().numpy(), dy.numpy()))
    peers = {
        "PyTorch": lambda: [a.detach() for a in torch_gradients(module, x, dy)],
        "JAX": lambda: jax.block_until_ready(jax_gradients(cell, *on_jax)),
    }
    y, dx, *d_weights = ours()
    for name, peer in peers.items():
        check(name, [y.swapaxes(0, 1), dx.swapaxes(0, 1), *d_weights], peer())
    flops = 6 * batch * steps * len(layer.cell.input_slots) * hidden * (inputs + hidden)
    return race(f"{cell} {batch}, {steps}, {inputs}, {hidden}", ours, peers, flops)


def ragged(cell, batch, steps, inputs, hidden):
    """Two layers, both directions. PyTorch's input is packed beforehand, outside the timing."""
    layer, module = twins(cell, inputs, hidden, 2, bidirectional=True)
    x, dy = torch.randn(batch, steps, inputs), torch.randn(batch, steps, 2 * hidden)
    lengths = np.random.default_rng(0).integers(1, steps + 1, batch)
    packed, d_packed = (pack_padded_sequence(a, lengths, True, False) for a in (x, dy))
    packed.data.requires_grad_()

    def theirs():
        y = module(packed)[0].data
        return y, *torch.autograd.grad(y, [packed.data, *module.parameters()], d_packed.data)

    ours = partial(our_gradients, layer, x.numpy(), dy.numpy(), lengths)
    expected = [a.detach() for a in theirs()]
    expected[:2] = (
        pad_packed_sequence(packed._replace(data=a), True, total_length=steps)[0]
        for a in expected[:2]
    )
    check("PyTorch", ours(), expected)
    return race(f"{cell} {batch}, {steps}, {inputs}, {hidden}", ours, {"PyTorch": theirs})


def whole_cases(seed):
    return (whole(cell, *shape) for cell in CELLS for shape in all_shapes(seed))


def ragged_cases(seed):
    shapes = [(32, 50, 64, 64), (64, 100, 128, 256)]
    shapes += [(max(4, batch), min(steps, 200), i, h) for batch, steps, i, h in drawn(seed, 3)]
    return (ragged(cell, *shape) for cell in CELLS for shape in shapes)
