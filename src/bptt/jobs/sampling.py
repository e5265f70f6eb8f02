"""Draw tokens from a language model's network."""

from collections.abc import Iterator
from numbers import Real

import numpy as np

from bptt.data.vocabulary import UNKNOWN
from bptt.engines import Array, Engine
from bptt.gradients import Network
from bptt.nn import checks

COLDEST = 1e-12  # Below this temperature the most likely token is certain.
PROMPT_STEPS = 4096  # A long prompt is read in pieces, each with outputs for every token.


def check_options(length: int, temperature: float, top_k: int | None, seed: int | None) -> None:
    checks.whole_number("length", length, least=0)
    if not isinstance(temperature, Real) or not 0 <= temperature < np.inf:
        raise ValueError(f"temperature must be a finite number of at least 0, not {temperature!r}.")
    if top_k is not None:
        checks.whole_number("top_k", top_k)
    if seed is not None:
        checks.whole_number("seed", seed, least=0)


def choose(engine: Engine, z: Array, temperature: float, top_k: int | None, uniform: float) -> int:
    """A draw from softmax(z / temperature). `z` is overwritten."""
    if temperature < COLDEST or top_k == 1:
        return int(z.argmax())
    if top_k is not None and top_k < len(z):
        z[engine.asarray(np.argpartition(engine.to_numpy(z), -top_k)[:-top_k], "int64")] = -np.inf
    return engine.draw(z, 1 / temperature, uniform)


def continuation(
    net: Network, prompt: np.ndarray, temperature: float, top_k: int | None, seed: int | None
) -> Iterator[int]:
    """The tokens that follow a prompt of at least one, without end. None is the unknown token."""
    rng, state, first = np.random.default_rng(seed), None, UNKNOWN + 1
    for start in range(0, len(prompt), PROMPT_STEPS):
        z, state = net(prompt[None, start : start + PROMPT_STEPS], state)
    z, table = z[:, -1], net.weights["readout.weight" if net.tied else "encoder.weight"]
    steps, scans, readout = table[:, None, None], net.layer.scans(state, 1), net.readout.affine()
    while True:
        token = first + choose(net.engine, z[0, first:], temperature, top_k, rng.random())
        yield token
        x = steps[token]
        for scan, carried in scans:
            x, _ = scan.forward(x, carried, None, None, False)
        z = readout(x[0])
