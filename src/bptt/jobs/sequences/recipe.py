"""The defaults: which members a model has, and how each is trained, from the size of the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from bptt.jobs.job import setting_or
from bptt.jobs.sequences.signals import GROUP
from bptt.nn import Noise, checks

LONGEST = 256  # In training, a longer sequence of network steps gives a random stretch this long.
SMALL = 300  # Up to this many cases, all data sets are trained alike.


class View(NamedTuple):
    """How one member sees the data, and how that is disturbed in training."""

    parts: int | None = None  # A case of the median length is this many steps; None leaves it be.
    filtered: bool = False  # Whether a step is the shares of `Filters`, or a patch of the numbers.
    cut: float = 0.0  # The most that is cut from each end of a case.
    noise: float = 0.0  # Its deviation, for numbers; for words, the share of features dropped.
    dropout: float = 0.0  # Between the encoder and the recurrent layer.


# Members err in different places if they see differently. Patches keep the exact shape of a case
# and filters its texture; cutting helps where position does not matter, and hurts where it does.
VIEWS = {
    ("classify", "numbers"): [
        View(24, cut=0.2, noise=0.3),
        View(4, filtered=True, dropout=0.3),
        View(8, filtered=True, cut=0.2, dropout=0.3),
        View(12, cut=0.05, noise=0.2),
        View(3, filtered=True, dropout=0.3),
        View(6, filtered=True, cut=0.2, dropout=0.3),
    ],
    ("regress", "numbers"): [
        View(48),
        View(4, filtered=True, dropout=0.3),
        View(4),
        View(12, filtered=True, dropout=0.3),
        View(24, noise=0.1),
    ],
    ("tag", "numbers"): [View(noise=0.1)] * 2,
    ("classify", "words"): [View(noise=0.4)] * 3,
    ("regress", "words"): [View(noise=0.4)] * 3,
    ("tag", "words"): [View(noise=0.1, dropout=0.1)] * 3,
}


class Recipe(NamedTuple):
    views: list[View]
    batch: int
    steps: int


def choose_recipe(settings: dict[str, Any], job: str, form: str, lengths: np.ndarray) -> Recipe:
    # A tagger learns from every step, so what counts is their number, not that of the sequences.
    cases = lengths.sum() / 25 if job == "tag" else len(lengths)
    size, views = max(1.0, cases / SMALL), VIEWS[job, form]
    batch = 32 if size < 30 else 64
    if job == "tag":
        batch = round(np.clip(batch * 25 / np.minimum(lengths, LONGEST).mean(), 4, batch))
    steps = round((300 if form == "numbers" else 240 if job == "tag" else 130) * size**0.4)
    count = min(len(views), max(2, round(6 / size**0.25)))  # Long training needs less averaging.
    defaults = {"members": count, "batch": batch, "steps": steps}
    count, batch, steps = (
        checks.whole_number(name, setting_or(settings, name, default))
        for name, default in defaults.items()
    )
    if form == "numbers":  # More data needs less disturbing.
        views = [v._replace(cut=v.cut / size**0.5, noise=v.noise / size**0.5) for v in views]
    return Recipe([views[i % len(views)] for i in range(count)], batch, steps)


def watched_fold(cases: int, member: int, seed: int) -> np.ndarray:
    """The cases that tell a regressor's member when to stop: another fifth for each member.

    Squared error, unlike accuracy, suffers much from fitting noise.
    """
    size = min(500, cases // 5) if cases >= 25 else 0
    order = Noise(seed).generator("folds").permutation(cases)
    return np.roll(order, -member * size)[:size]


def span_of(view: View, lengths: np.ndarray) -> int:
    """How many steps of the data make one of the network's."""
    return math.ceil(np.median(lengths) / view.parts) if view.parts else 1


def filter_groups(lengths: np.ndarray, span: int) -> int:
    """Fewer on large data, where filters cost more and a network can learn its own."""
    affordable = min(1e9 / lengths.sum(), 3e7 / np.ceil(lengths / span).sum())
    return int(np.clip(affordable, 64, 1024)) // GROUP


def default_rate(cell: str, hidden: int, inputs: int) -> float:
    """Adam moves every weight alike, so a unit with more inputs moves further at the same rate."""
    return min(3e-3 if cell == "rnn" else 1e-2, 1 / hidden, 1 / inputs)
