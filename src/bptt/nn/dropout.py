"""Dropout. A mask is applied by multiplying, so the backward pass multiplies by the same mask."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from bptt.engines import Array, Engine
from bptt.nn.module import Module


class Noise(NamedTuple):
    """The source of one update's random draws.

    A draw depends only on the seed, the update's number, its purpose and the row's place in the
    whole batch. So a resumed run repeats it, and so does a process that holds only the rows from
    `first_row` on.
    """

    seed: int
    update: int = 0
    first_row: int = 0

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.update, zlib.crc32(purpose.encode())])

    def uniform(self, engine: Engine, purpose: str, shape: tuple[int, ...]) -> Array:
        """Numbers from 0 to 1, drawn where the engine's arrays are. The first axis is the batch."""
        stream = int(self.seed) % 2**63, int(self.update), zlib.crc32(purpose.encode())
        return engine.uniform(stream, int(self.first_row) * math.prod(shape[1:]), shape)


def mask(module: Module, noise: Noise, purpose: str, shape: tuple[int, ...], rate: float) -> Array:
    """Zero with probability `rate`, and elsewhere 1 / (1 - rate), which keeps the mean."""
    kept = noise.uniform(module.engine, purpose, shape) >= rate
    return module.engine.asarray(kept, module.dtype) * (1 / (1 - rate))


def locked_dropout(
    module: Module, x: Array, noise: Noise | None, purpose: str, rate: float
) -> tuple[Array, Array | None]:
    """x with the same features dropped at every step of a row, and the mask; None if unchanged."""
    if noise is None or not rate:
        return x, None
    locked = mask(module, noise, purpose, (len(x), *[1] * (x.ndim - 2), x.shape[-1]), rate)
    return x * locked, locked


def masked(values: Array, mask: Array | None) -> Array:
    return values if mask is None else values * mask
