"""Sequences of unequal lengths, kept end to end, and the order in which batches take them."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from bptt.engines import Array, Engine, get_engine
from bptt.nn import Noise
from bptt.training.limits import kept_on


class Ragged:
    """Sequence i is the `lengths[i]` rows of `values` from `starts[i]` on."""

    def __init__(self, values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> None:
        self.values, self.lengths = values, np.asarray(lengths, np.int64)
        self.engine, self._stored = get_engine("reference"), values
        self.stops = np.cumsum(self.lengths)
        self.starts = self.stops - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.stops[row]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where in `values` the steps of these sequences are."""
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (np.cumsum(lengths) - lengths)
        return np.repeat(shifts, lengths) + np.arange(lengths.sum())

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values[self.places(rows)], self.lengths[rows])

    def on(self, engine: Engine) -> "Ragged":
        """The same sequences, kept on this engine too, where `padded` then cuts them."""
        moved = copy(self)
        moved.engine, moved._stored = engine, kept_on(engine, self.values)
        return moved

    def padded(self, rows: np.ndarray, first: np.ndarray, stop: np.ndarray, time: int) -> Array:
        """Steps first..stop of each row, as (rows, time, ...). A row's last step pads it."""
        engine = self.engine
        low, high = engine.asarray(self.starts[rows] + [first, stop - 1], "int64")[:, :, None]
        return engine.take(self._stored, engine.xp.minimum(low + engine.arange(time), high))


def by_length(lengths: np.ndarray, most_steps: int) -> Iterator[np.ndarray]:
    """The rows that have steps, longest first, in batches of `most_steps` with their padding."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        count = max(1, most_steps // lengths[order[0]])
        yield order[:count]
        order = order[count:]


class Shuffled:
    """The rows of each update. A pass over the data takes each row in proportion to its weight."""

    def __init__(self, weights: np.ndarray, batch: int, seed: int) -> None:
        self.ends = np.cumsum(weights / weights.max(), dtype=np.float64)
        self.batch, self.seed = batch, seed
        self.updates_a_pass = -(-len(weights) // batch)
        self.latest: tuple[int, np.ndarray] = -1, np.empty(0)

    def __call__(self, update: int) -> np.ndarray:
        number, place = divmod(update, self.updates_a_pass)
        if self.latest[0] != number:
            rng, count = (
                Noise(self.seed, number).generator("order"),
                self.updates_a_pass * self.batch,
            )
            # Evenly spaced marks along the weights: no row comes twice before its turn.
            marks = (rng.permutation(count) + rng.random()) * (self.ends[-1] / count)
            self.latest = number, np.searchsorted(self.ends[:-1], marks, side="right")
        return self.latest[1][place * self.batch : (place + 1) * self.batch]
