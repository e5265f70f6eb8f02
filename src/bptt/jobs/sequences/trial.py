"""Train a model, and find out how good it is from sequences that were held out."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bptt.data.ragged import Ragged
from bptt.jobs.sequences.inputs import Sequences, take
from bptt.nn import Noise, checks
from bptt.training import Run

ENOUGH_CASES, ENOUGH_STEPS = 2000, 20_000  # More would make the scores little surer.
NEGLIGIBLE = 0.05  # Learning from this share of the data too is not worth a second training.


class Trial(NamedTuple):
    scores: dict[str, Any] | None  # None if nothing could be held out.
    retrained: bool  # Whether the model then learned from everything, the held-out part too.


def fit_with_trial(model: Any, data: Any, share: float = 0.2, run: Run | None = None) -> Trial:
    """Fit `model` to what its `read` gave, after scoring a twin of it on a held-out `share`."""
    X, y = model.answered(data)
    # The order of a long table's rows and columns must not change what is learned.
    long, channels = data.layout["kind"] == "long", None
    if long:
        X, y = _rows(X, y, _by_name(data.ids))
    if long and not hasattr(model, "history_"):
        channels = _by_name(data.channels)
        X = Ragged(X.values.take(channels, axis=1), X.lengths)
    whole = X, y
    with run or Run() as run:
        rng = Noise(run.seed(model.random_state)).generator("held out")
        checks.fraction("--held-out", share)
        if isinstance(y, Ragged):
            X, y = _in_blocks(X, y) if len(y) < 5 and len(y.values) >= 100 else (X, y)
            sizes, enough, strata = y.lengths, ENOUGH_STEPS, np.zeros(len(y))
        else:
            sizes, enough = np.ones(len(y), np.int64), ENOUGH_CASES
            strata = y if model.kind == "classify" else _quantile_bins(y)
        held = held_out(X, strata, min(share, enough / sizes.sum()), rng)
        rest, tried = np.flatnonzero(~held), np.flatnonzero(held)

        retrained, scores = sizes.sum() < enough / NEGLIGIBLE, None
        if held.any():
            twin = copy.deepcopy(model) if retrained else model
            scores = twin.fit(*_rows(X, y, rest), run=run).evaluate(_rows(X, y, tried))
        if retrained or scores is None:
            model.fit(*whole, run=run)
        if channels is not None:
            model.reorder_channels(np.argsort(channels))
        model.layout_ = data.layout
    return Trial(scores, bool(retrained))


def held_out(
    X: Sequences, strata: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Marks about `share` of each stratum, never all of it. Equal sequences stay on one side."""
    keys = [s.tobytes() if isinstance(s, np.ndarray) else repr(s) for s in X]
    groups = pd.factorize(pd.Series(keys, dtype=object))[0]
    firsts = rng.permutation(np.unique(groups, return_index=True)[1])
    held = np.zeros(len(firsts), bool)
    for _, own in pd.Series(groups[firsts]).groupby(strata[firsts]):
        held[
            own.to_numpy()[: min(math.ceil(share * len(own) - 0.5 * (len(own) > 2)), len(own) - 1)]
        ] = True
    return held[groups]


def _rows(X: Sequences, y: Any, rows: np.ndarray) -> tuple[Any, Any]:
    return take(X, rows), y.take(rows) if isinstance(y, Ragged) else y[rows]


def _by_name(names: list[str]) -> np.ndarray:
    """The order that sorts the names, with x2 before x10."""
    return np.array(sorted(range(len(names)), key=lambda i: (len(names[i]), names[i].casefold())))


def _quantile_bins(y: np.ndarray) -> np.ndarray:
    return y.argsort().argsort() * min(10, 1 + len(y) // 10) // len(y)


def _in_blocks(X: Sequences, y: Ragged) -> tuple[Sequences, Ragged]:
    """Too few sequences to hold one out are each cut into five."""
    blocks = [block for own in X for block in np.array_split(np.asarray(own), 5) if len(block)]
    lengths = [len(block) for block in blocks]
    cut = Ragged(X.values, lengths) if isinstance(X, Ragged) else [b.tolist() for b in blocks]
    return cut, Ragged(y.values, lengths)
