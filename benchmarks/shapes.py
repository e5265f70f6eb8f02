"""The shapes that layers are timed on, as (batch, steps, inputs, hidden)."""

import numpy as np

FIXED = [
    (1, 100, 8, 32),
    (1, 1000, 16, 128),
    (16, 200, 8, 32),
    (32, 100, 32, 64),
    (32, 100, 64, 128),
    (64, 100, 128, 256),
    (64, 50, 256, 512),
]


def drawn(seed, count=7):
    """Log-uniform: batch 1 to 64, 35 to 1,000 steps, hidden 20 to 512 and no multiple of 16.

    Hidden sizes take one draw from each of `count` equal bands, so that a few cover the range.
    """
    rng = np.random.default_rng(seed)

    def between(low, high, place):
        return round(low * (high / low) ** place)

    shapes = []
    for band in range(count):
        hidden = between(20, 512, (band + rng.random()) / count)
        hidden -= hidden % 16 == 0
        batch, steps = between(1, 64, rng.random()), between(35, 1000, rng.random())
        steps = max(35, min(steps, int(4e9 / (batch * hidden**2))))  # Keeps the run short.
        shapes.append((batch, steps, between(4, hidden, rng.random()), hidden))
    return shapes


def all_shapes(seed):
    return FIXED + drawn(seed)
