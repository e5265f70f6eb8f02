"""What slows other libraries many times over: tiny numbers, and more threads than free cores."""

import os
import subprocess
import sys
import timeit

import numpy as np

import bptt


def mean_seconds(layer, x, dy):
    """The mean, not the best: a stall that comes now and then is just what is looked for."""

    def one_pass():
        layer.backward(layer.forward(x)[2], dy)

    one_pass()
    return timeit.timeit(one_pass, number=20) / 20


def problem(batch, hidden):
    rng = np.random.default_rng(0)
    x, dy = (rng.standard_normal((batch, 400, size), "f") for size in (16, hidden))
    return bptt.LSTM(16, hidden, seed=0), x, dy


def two_threads_over_one(when):
    for shape in ((32, 64), (1, 400)):
        times = []
        for threads in (1, 2):
            bptt.set_threads(threads)
            times.append(mean_seconds(*problem(*shape)))
        print(f"{when}, batch and hidden {shape}: two threads take {times[1] / times[0]:.2f}x")


layer, x, dy = problem(32, 64)
fading = np.zeros_like(dy)
fading[:, -1] = 1e-25  # It sinks through the denormal range on its way back.
print(
    f"A vanishing gradient takes {mean_seconds(layer, x, fading) / mean_seconds(layer, x, dy):.2f}x"
)

cores = sorted(os.sched_getaffinity(0))
hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in cores]
try:
    two_threads_over_one("Every core busy")
finally:
    for hog in hogs:
        hog.kill()
os.sched_setaffinity(0, cores[:1])
bptt.set_threads(3)
mean_seconds(layer, x, dy)  # A new team, whose workers inherit the one core.
two_threads_over_one("One core")
