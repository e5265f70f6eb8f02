"""One network of a model, with its own view of the data."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bptt.data.ragged import Ragged, Shuffled, by_length
from bptt.engines import Array
from bptt.gradients import Batch, Network
from bptt.jobs.sequences.recipe import LONGEST, View
from bptt.jobs.sequences.signals import Filters, patches
from bptt.nn import Noise
from bptt.training.limits import check_memory, kept_on
from bptt.training.ranks import Ranks

STEPS_AT_ONCE = 4096
FEWEST_ROWS = 4  # Fewer take kernels that round differently, so a case alone would get other bits.


class Member(NamedTuple):
    """Below, `x` comes from the scaling or the lexicon, and `seen` is what `sees` made of it."""

    network: Network
    patch: int = 1
    filters: Filters | None = None
    say: float = 1.0  # Its weight in the average.

    def sees(self, x: Ragged) -> Ragged:
        return x if self.filters is None else self.filters(x)

    def whole(self, seen: Ragged, rows: np.ndarray) -> tuple[Array, np.ndarray]:
        """The network's input for these rows, and its lengths."""
        return patches(seen, rows, np.zeros_like(rows), seen.lengths[rows], self.patch)

    def outputs(self, x: Ragged) -> np.ndarray:
        """The readout's outputs for each case, or without pooling, for each step."""
        net = self.network
        z = np.zeros((len(x) if net.pooling else len(x.values), net.outputs))
        for rows in self._batches(x.lengths):
            if x.lengths[rows[0]] < STEPS_AT_ONCE:
                rows = np.resize(rows, max(len(rows), FEWEST_ROWS))
            inputs, lengths = self.whole(self.sees(x.take(rows)), np.arange(len(rows)))
            own = net.engine.to_numpy(net(inputs, lengths=lengths)[0])
            if net.pooling:
                z[rows] = own
            else:
                z[x.places(rows)] = own[np.arange(own.shape[1]) < lengths[:, None]]
        return z

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        span, features = self.patch, 0
        if self.filters is not None:
            span, features = int(self.filters.span), len(self.filters.mean)
        longest, layer = int(lengths.max(initial=0)), self.network.layer
        each = 4 * (5 * features + 3 * layer.output_size + 10 * layer.input_size)
        what = f"Reading a sequence of {longest:,} steps"
        check_memory(each * longest / span, what, "Cut it into shorter ones.")
        return by_length(lengths, STEPS_AT_ONCE * span)

    def validation(
        self, seen: Ragged, targets: np.ndarray, weights: np.ndarray, ranks: Ranks
    ) -> Callable[[Network], float]:
        """A function that gives a network's mean loss on these cases, which the ranks share out."""
        engine, own = self.network.engine, ranks.share(np.arange(len(seen)))
        seen, weights, batches = seen.on(engine), weights / weights.sum(), []
        for places in by_length(seen.lengths[own], STEPS_AT_ONCE * self.patch):
            rows = own[places]
            x, lengths = self.whole(seen, rows)
            answers, shares = (kept_on(engine, array[rows]) for array in (targets, weights))
            batches.append(Batch(x, answers, lengths=lengths, weights=shares))

        def loss(net: Network) -> float:
            total = sum(net.loss(**batch._asdict()) for batch in batches)
            return sum(ranks.from_all(total)) / targets.shape[1]

        return loss

    def training_batches(
        self, seen: Ragged, targets: np.ndarray | Ragged, order: Shuffled, view: View
    ) -> Callable[[int], Batch]:
        """The data stays on the engine. The host only chooses the rows, and where each is cut."""
        engine = self.network.engine
        seen = seen.on(engine)
        answers = targets.on(engine) if isinstance(targets, Ragged) else kept_on(engine, targets)
        if words := seen.values.dtype.kind == "i":
            # Rare features are dropped most, which teaches the network to do without unseen ones.
            rarity = 1 / (1 + np.bincount(seen.values.ravel()))
            kept = engine.asarray((1 - view.noise) * (1 - rarity), "float32")

        def batch(update: int) -> Batch:
            rows, noise = order(update), Noise(order.seed, update)
            rng = noise.generator("stretches")
            first, stop = _stretches(rng, seen.lengths[rows], view.cut, LONGEST * self.patch)
            x, lengths = patches(seen, rows, first, stop, self.patch)
            if words:
                x *= noise.uniform(engine, "disturbance", x.shape) < engine.take(kept, x)
            elif view.noise:
                x += (noise.uniform(engine, "disturbance", x.shape) - 0.5) * (view.noise * 12**0.5)
            if isinstance(answers, Ragged):
                return Batch(x, answers.padded(rows, first, stop, x.shape[1]), lengths=lengths)
            return Batch(x, engine.take(answers, engine.asarray(rows, "int64")), lengths=lengths)

        return batch


def _stretches(
    rng: np.random.Generator, lengths: np.ndarray, cut: float, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where each row starts and stops. No row is so long that it pads the others without bound."""
    first, end = (rng.random((2, len(lengths))) * cut * lengths).astype(int)
    spare = np.maximum(lengths - first - end - longest, 0)
    # Drawn from a wider range and clipped, so that a row's ends are seen as often as its middle.
    shift = rng.integers(-longest // 2, spare + longest // 2).clip(0, spare)
    return first + shift, lengths - end - spare + shift
