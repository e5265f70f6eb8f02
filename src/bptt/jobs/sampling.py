"""Draw tokens from a language model's network."""

from collections.abc import Iterator
from numbers import Real

import numpy as np

from bptt.data.vocabulary import UNKNOWN
from bptt.gradients import Network
from bptt.nn import checks

PROMPT_STEPS = 4096  # A long prompt is read in pieces, each with outputs for every token.


def check_options(length: int, temperature: float, top_k: int | None, seed: int | None) -> None:
    checks.whole_number("length", length, least=0)
    if not isinstance(temperature, Real) or not 0 <= temperature < np.inf:
        raise ValueError(f"temperature must be a finite number of at least 0, not {temperature!r}.")
    if top_k is not None:
        checks.whole_number("top_k", top_k)
    if seed is not None:
        checks.whole_number("seed", seed, least=0)


def choose(z: np.ndarray, temperature: float, top_k: int | None, uniform: float) -> int:
    """A draw from softmax(z / temperature), never the unknown token. `z` is overwritten."""
    z[UNKNOWN] = -np.inf
    best = z.argmax()
    if temperature == 0 or top_k == 1:
        return int(best)
    if top_k is not None and top_k < len(z):
        z[np.argpartition(z, -top_k)[:-top_k]] = -np.inf
    # With the largest at zero, no temperature can overflow exp.
    z -= z[best]
    totals = np.exp(z * (1 / max(temperature, 1e-20))).cumsum(dtype=float)
    return int(totals.searchsorted(uniform * totals[-1], "right"))


def continuation(
    net: Network, prompt: np.ndarray, temperature: float, top_k: int | None, seed: int | None
) -> Iterator[int]:
    """The tokens that follow a prompt of at least one, without end."""
    rng, state, to_numpy = np.random.default_rng(seed), None, net.engine.to_numpy
    for start in range(0, len(prompt), PROMPT_STEPS):
        z, state = net(prompt[None, start : start + PROMPT_STEPS], state)
    z, table = z[:, -1], net.weights["readout.weight" if net.tied else "encoder.weight"]
    while True:
        token = choose(to_numpy(z)[0], temperature, top_k, rng.random())
        yield token
        y, state = net.layer.step(table[token : token + 1], state)
        z = net.readout(y)
