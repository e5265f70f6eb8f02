"""A cell of your own: Elman's, with one gate that chooses how much of the old state to keep."""

import numpy as np

import bptt


def forward(pre, previous):
    """h = z * h_prev + (1 - z) * n."""
    z, n = bptt.sigmoid(pre[0]), np.tanh(pre[1])
    return (z * previous[0] + (1 - z) * n,), (z, n)


def backward(d_state, previous, state, saved):
    (dh,), (z, n) = d_state, saved
    d_gate = dh * (previous[0] - n) * z * (1 - z)
    d_candidate = dh * (1 - z) * (1 - n * n)
    return (d_gate, d_candidate), (dh * z,)


GATED = bptt.Cell(
    forward,
    backward,
    input_slots=(0, 1),
    hidden_slots=(0, 1),
    states=1,
    name="Gated",
    slot_names=("gate", "candidate"),
    saved_names=("gate", "candidate"),
)


def recall(update):
    """Random bits, each to be repeated five steps later."""
    bits = np.random.default_rng(update).integers(2, size=(32, 45))
    return bptt.Batch(np.eye(2)[bits[:, 5:]], bits[:, :-5])


if __name__ == "__main__":
    print(bptt.check_gradients(GATED))
    net = bptt.Network(bptt.Recurrent(GATED, 2, 32, seed=0), 2)
    history = bptt.train(net, recall, 300, bptt.AdamW(net, 0.01))
    floor = 5 / 40 * np.log(2)  # A row's first five targets come before its input.
    first, last = history.losses[0], history.losses[-1]
    print(f"The mean loss falls from {first:.3f} to {last:.3f}; the floor is {floor:.3f}.")
