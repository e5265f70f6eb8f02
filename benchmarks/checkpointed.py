"""Checkpointed beside Full at 100,000 steps: time, and memory beyond that of the data.

Run as `python -m benchmarks.checkpointed`.
"""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import bptt
from benchmarks.timing import best_seconds, check

STEPS, INPUTS, CLASSES = 100_000, 16, 10
CASES = [  # cell, batch, hidden, layers, pooling
    ("RNN", 1, 32, 1, None),
    ("LSTM", 1, 32, 1, None),
    ("GRU", 1, 128, 1, None),
    ("LSTM", 1, 128, 1, None),
    ("LSTM", 1, 64, 2, "mean"),
    ("LSTM", 4, 64, 1, None),
]
METHODS = {"Full": bptt.Full(), "Checkpointed": bptt.Checkpointed()}


def problem(cell, batch, hidden, layers, pooling, steps=STEPS):
    """A function from a method to the loss and gradients."""
    rng = np.random.default_rng(0)
    layer = getattr(bptt, cell)(INPUTS, hidden, layers, seed=0)
    x = rng.standard_normal((batch, steps, INPUTS), np.float32)
    targets = rng.integers(CLASSES, size=x.shape[: 1 if pooling else 2])
    return partial(bptt.Network(layer, CLASSES, pooling=pooling).gradients, x, targets)


def peak_bytes(case, method):
    problem(*case, steps=9)(METHODS["Checkpointed"])  # Load the kernels.
    gradients = problem(*case)
    tracemalloc.start()
    gradients(method)
    return tracemalloc.get_traced_memory()[1]


def seconds(case):
    gradients = problem(*case)
    calls = {name: partial(gradients, method) for name, method in METHODS.items()}
    check("Checkpointed", *(call()[1].values() for call in calls.values()), limit=1e-3)
    return best_seconds(calls).values()


def main():
    print("cell, batch, hidden, layers, pooling     Full               Checkpointed")
    # Each measurement has its own process, since the engine keeps freed memory to use again.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for case in CASES:
            whole, part = (pool.submit(peak_bytes, case, m).result() for m in METHODS.values())
            full, checkpointed = seconds(case)
            print(
                f"{', '.join(map(str, case)):38} {whole / 1e6:5.0f} MB {full:6.3f} s   "
                f"{part / whole:.1%} of the memory, {checkpointed / full:.2f}x the time",
                flush=True,
            )


if __name__ == "__main__":
    main()
