"""Predict the next symbol of a^n b^n and an end mark, with n drawn evenly from 1 to 9.

Only n is unpredictable, so no model can average less than ln 9 = 2.197 nats a sequence. To get
there, a network must count the a's, and count them off again.
"""

import math
import time

import numpy as np

import bptt

A, B, END = range(3)
LONGEST, HIDDEN, UPDATES, ROWS = 9, 50, 1500, 32


def sequences(counts):
    """One row for each n. Every symbol but the first a is a target."""
    n, place = np.asarray(counts)[:, None], np.arange(2 * LONGEST + 1)
    symbols = np.where(place < n, A, np.where(place < 2 * n, B, END))
    return bptt.Batch(np.eye(3)[symbols[:, :-1]], symbols[:, 1:], lengths=2 * n[:, 0])


def random_batch(update):
    return sequences(np.random.default_rng(update).integers(1, LONGEST + 1, ROWS))


def expected_loss(net):
    """Exact, since the language has only nine sequences."""
    every = sequences(range(1, LONGEST + 1))
    return net.loss(every.x, every.targets, lengths=every.lengths) / LONGEST


def trained(layer_type, seed=0):
    net = bptt.Network(layer_type(3, HIDDEN, seed=seed), 3)
    optimizer = bptt.AdamW(net, bptt.warmup_cosine(0.01, UPDATES), clip=1.0)
    bptt.train(net, random_batch, UPDATES, optimizer)
    return net


if __name__ == "__main__":
    print(f"floor  {math.log(LONGEST):.3f} nats a sequence")
    for name, layer_type in {"Elman": bptt.RNN, "LSTM": bptt.LSTM}.items():
        began = time.perf_counter()
        loss = expected_loss(trained(layer_type))
        print(f"{name:6} {loss:.3f} after {time.perf_counter() - began:.1f} s")
