"""The small LSTM of Zaremba, Sutskever and Vinyals (2014), whose test perplexity is 115.9.

    python examples/penn_treebank.py ptb.zip

The zip holds Mikolov's split: ptb.train.txt, ptb.valid.txt and ptb.test.txt.
"""

import argparse
import math
import time
from pathlib import PurePath
from zipfile import ZipFile

import numpy as np

import bptt

HIDDEN, LAYERS, STEPS, ROWS = 200, 2, 20, 20
EPOCHS, CLIP, INITIAL_RANGE = 13, 5.0, 0.1


def read(path):
    """The three parts as word numbers, with an end mark after each line, and the count of words."""
    numbers, parts = {}, []
    with ZipFile(path) as archive:
        members = {PurePath(name).name: name for name in archive.namelist()}
        for part in ("train", "valid", "test"):
            words = archive.read(members[f"ptb.{part}.txt"]).decode().replace("\n", " <eos> ")
            parts.append(np.array([numbers.setdefault(w, len(numbers)) for w in words.split()]))
    return *parts, len(numbers)


def build(words, seed):
    layer = bptt.LSTM(HIDDEN, HIDDEN, num_layers=LAYERS)
    net = bptt.Network(layer, words, encoder=bptt.Embedding(words, HIDDEN))
    rng = np.random.default_rng(seed)
    net.load_state_dict(  # The biases too: the paper gives the forget gate no head start.
        {k: rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, s) for k, s in net.weight_shapes.items()}
    )
    return net


def train_epoch(net, optimizer, tokens):
    """Each row reads its own stretch of the text. The state crosses the cuts; gradients do not."""
    rows = tokens[: len(tokens) // ROWS * ROWS].reshape(ROWS, -1)
    total, state, starts = 0.0, None, range(0, rows.shape[1] - STEPS, STEPS)
    for start in starts:
        chunk = rows[:, start : start + STEPS + 1]
        loss, grads, state = net.gradients(
            chunk[:, :-1], chunk[:, 1:], state=state, return_state=True
        )
        optimizer.step(grads, scale=1 / ROWS)  # Summed over time, averaged over rows.
        total += loss
    return math.exp(total / (len(starts) * ROWS * STEPS))


def perplexity(net, tokens, steps=1000):
    """Of the text read as one stream, with the state carried from its start to its end."""
    total, state = 0.0, None
    for start in range(0, len(tokens) - 1, steps):
        chunk = tokens[None, start : start + steps + 1]
        loss, state = net.loss(chunk[:, :-1], chunk[:, 1:], state=state, return_state=True)
        total += loss
    return math.exp(total / (len(tokens) - 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zip", help="the path of ptb.zip")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    train, valid, test, words = read(options.zip)
    net, began = build(words, options.seed), time.perf_counter()
    optimizer = bptt.SGD(net, rate=1.0, clip=CLIP)
    for epoch in range(1, EPOCHS + 1):
        on_train = train_epoch(net, optimizer, train)
        print(
            f"epoch {epoch:2}  rate {optimizer.rate:.4f}  train {on_train:6.1f}  "
            f"validation {perplexity(net, valid):6.1f}  {time.perf_counter() - began:5.0f} s",
            flush=True,
        )
        if epoch > 4:
            optimizer.rate /= 2
    print(f"test perplexity {perplexity(net, test):.1f} (published: 115.9)")


if __name__ == "__main__":
    main()
