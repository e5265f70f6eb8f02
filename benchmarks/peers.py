"""Each peer's layer in its best form."""

from functools import partial

import jax
import jax.numpy as jnp
import torch

import bptt

CELLS = ("RNN", "GRU", "LSTM")


def twins(cell, *sizes, **options):
    """Our layer and PyTorch's, with the same weights."""
    torch.manual_seed(0)
    theirs = getattr(torch.nn, cell)(*sizes, **options)
    ours = getattr(bptt, cell)(*sizes, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def torch_gradients(module, x, dy):
    y = module(x)[0]
    return y, *torch.autograd.grad(y, [x, *module.parameters()], dy)


@partial(jax.jit, static_argnums=0)
def jax_gradients(cell, weights, x, dy):
    """The input projection for all steps at once, then `lax.scan`, on time-major data."""

    def layer(x, weights):
        w_input, w_hidden, b_input, b_hidden = weights

        def step(state, fed):
            h, back = state[0], state[0] @ w_hidden.T + b_hidden
            if cell == "RNN":
                state = (jnp.tanh(fed + back),)
            elif cell == "GRU":
                (xr, xz, xn), (hr, hz, hn) = jnp.split(fed, 3, 1), jnp.split(back, 3, 1)
                n = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
                state = (n + jax.nn.sigmoid(xz + hz) * (h - n),)
            else:
                i, f, g, o = jnp.split(fed + back, 4, 1)
                c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
                state = jax.nn.sigmoid(o) * jnp.tanh(c), c
            return state, state[0]

        start = (jnp.zeros((x.shape[1], w_hidden.shape[1])),) * (2 if cell == "LSTM" else 1)
        return jax.lax.scan(step, start, x @ w_input.T + b_input)[1]

    y, pull = jax.vjp(layer, x, weights)
    dx, d_weights = pull(dy)
    return y, dx, *d_weights
