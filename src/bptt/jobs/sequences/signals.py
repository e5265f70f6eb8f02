"""The whole path from raw numbers to a network's input.

    raw (time, channels) -> Scaling -> Filters, for some members -> patches

`Scaling` is shared by all the members of a model; each member has its own filters and patch size.
"""

from typing import NamedTuple

import numpy as np

from bptt.data.ragged import Ragged, by_length
from bptt.engines import Array, get_engine

STRAIGHT = 4.0  # Scaling is nearly linear up to this many median distances from the median.
TAPS = np.arange(-4, 5)
GROUP = 32  # Filters that share a dilation and their channels, and so one matrix product.
SHARPNESS = 1000.0  # A steep ramp, not a step, so that rounding cannot flip a feature.
FILTERED_AT_ONCE = 8192


class Scaling(NamedTuple):
    """Fill gaps, append first differences and perhaps marks of the gaps, then scale each channel:

        x = (asinh((value - centre) / spread) - mean) / deviation

    asinh is a straight line for usual values and a logarithm for far ones, so that a few spikes or
    loud cases do not flatten all the rest.
    """

    channels: int
    centre: np.ndarray  # Of the values, the differences, then the marks if training had gaps.
    spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def learn(cls, raw: Ragged) -> "Scaling":
        gaps = np.isnan(raw.values)
        means = np.nansum(raw.values, 0, np.float64) / np.maximum(1, len(gaps) - gaps.sum(0))
        values = _extended(raw, means, gaps.any())
        centre = np.median(values, axis=0)
        values -= centre
        usual = [np.median(abs(own[own != 0])) if own.any() else 1 for own in values.T]
        spread = STRAIGHT * np.array(usual, np.float32)
        return cls(len(means), centre, spread, *_moments(np.arcsinh(values / spread)))

    @property
    def size(self) -> int:
        return len(self.mean)

    def __call__(self, raw: Ragged) -> Ragged:
        values = _extended(raw, self.centre[: self.channels], self.size > 2 * self.channels)
        values = (np.arcsinh((values - self.centre) / self.spread) - self.mean) / self.deviation
        return Ragged(values, raw.lengths)

    def check(self) -> None:
        if {a.shape for a in self[1:]} not in ({(2 * self.channels,)}, {(3 * self.channels,)}):
            raise ValueError("its scaling does not fit its channels")


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
    varies = deviation > 1e-7 * abs(mean) + 1e-30
    return mean.astype(np.float32), np.where(varies, deviation, 1).astype(np.float32)


def _extended(raw: Ragged, centres: np.ndarray, marked: bool) -> np.ndarray:
    values, gaps = raw.values, np.isnan(raw.values)
    if gaps.any():
        # A gap takes the value before it; at the start, the one after; else the channel's centre.
        places = np.arange(len(values))[:, None]
        first, stop = (np.repeat(a, raw.lengths)[:, None] for a in (raw.starts, raw.stops))
        before = np.maximum.accumulate(np.where(gaps, -1, places))
        after = np.minimum.accumulate(np.where(gaps, len(values), places)[::-1])[::-1]
        source = np.where(before >= first, before, np.where(after < stop, after, places))
        values = np.take_along_axis(values, source, 0)
        values = np.where(np.isnan(values), centres, values)
    differences = np.diff(values, axis=0, prepend=values[:1])
    differences[raw.starts] = 0
    return np.concatenate([values, differences, *[gaps] * int(marked)], axis=1, dtype=np.float32)


class Filters(NamedTuple):
    """For each `span` steps, how often each of many fixed random filters passes its threshold.

    These shares say what a stretch looks like, wherever in it a pattern falls, which a network
    would need many cases to learn. The idea is that of MiniRocket (Dempster et al., 2021).

        z[t] = weights @ x[t + dilation * TAPS, channels] + bias,    share = mean_t clip(z[t], 0, 1)

    A tap past either end of a case reads the step at that end. The shares are then z-scored.
    """

    span: np.ndarray  # ()
    dilations: np.ndarray  # (groups,)
    channels: np.ndarray  # (groups, channels a group)
    weights: np.ndarray  # (groups, GROUP, channels a group * taps)
    biases: np.ndarray  # (groups, GROUP)
    mean: np.ndarray  # (groups * GROUP,)
    deviation: np.ndarray

    @classmethod
    def draw(
        cls, rng: np.random.Generator, x: Ragged, raw_channels: int, span: int, groups: int
    ) -> "Filters":
        """Filters whose shares are not yet z-scored. Each threshold is a response found in x."""
        widest = max(1.0, (np.median(x.lengths) - 1) / (len(TAPS) - 1))
        dilations = np.geomspace(1, widest, groups).astype(int)
        read = min(3, raw_channels)
        channels = np.array([rng.choice(raw_channels, read, replace=False) for _ in dilations])
        channels[1::4] += raw_channels  # A quarter read the differences.
        weights = rng.normal(size=(groups, GROUP, read, len(TAPS)))
        weights[:, ::2] = weights[:, ::2].cumsum(axis=-1)  # Half are smooth.
        blind_to_level = rng.random((groups, GROUP, 1, 1)) < 0.75
        weights -= weights.mean(axis=-1, keepdims=True) * blind_to_level
        weights[:, :, 1:] *= rng.random((groups, GROUP, read - 1, 1)) < 0.5
        weights = (SHARPNESS * weights.reshape(groups, GROUP, -1)).astype(np.float32)
        biases, zeros = np.zeros((groups, GROUP), np.float32), np.zeros(groups * GROUP, np.float32)
        filters = cls(np.array(span), dilations, channels, weights, biases, zeros, zeros + 1)
        for group in range(groups):
            rows = rng.integers(len(x), size=GROUP)
            first, stop = x.starts[rows], x.stops[rows]
            taps = filters._taps(group, x.values, rng.integers(first, stop), first, stop)
            biases[group] = -0.5 - (weights[group] * taps).sum(axis=1)
        return filters

    def scaled_to(self, shares: Ragged) -> "Filters":
        """These filters, z-scoring as the `shares` that they gave now are."""
        mean, deviation = _moments(shares.values)
        deviation = np.maximum(deviation, np.float32(0.01))
        shares.values -= mean
        shares.values /= deviation
        return self._replace(mean=mean, deviation=deviation)

    def _taps(
        self, group: int, values: np.ndarray, at: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> np.ndarray:
        places = (at + self.dilations[group] * TAPS[:, None]).clip(first, stop - 1)
        places *= values.shape[1]
        return values.take(places + self.channels[group][:, None, None]).reshape(-1, len(at)).T

    def __call__(self, x: Ragged) -> Ragged:
        engine, lengths = get_engine("cpu"), -(-x.lengths // self.span)
        products = list(map(engine.affine, self.weights.transpose(0, 2, 1), self.biases))
        shares = Ragged(np.empty((lengths.sum(), len(self.mean)), np.float32), lengths)
        for rows in by_length(x.lengths, FILTERED_AT_ONCE):
            at = x.places(rows)
            first, stop = (np.repeat(a[rows], x.lengths[rows]) for a in (x.starts, x.stops))
            spans = np.cumsum((at - first) % self.span == 0) - 1
            sums, counts = [], np.bincount(spans).astype(np.float32)
            for group, product in enumerate(products):
                z = product(self._taps(group, x.values, at, first, stop))
                sums.append(engine.sum_rows(z.clip(0, 1, out=z), spans, len(counts)))
            means = np.concatenate(sums, axis=1) / counts[:, None]
            shares.values[shares.places(rows)] = (means - self.mean) / self.deviation
        return shares

    def check(self, size: int) -> None:
        """Filters from a file must fit together, and read only the `size` channels there are."""
        groups, read = self.channels.shape
        shapes = (), (groups,), (groups, read), (groups, GROUP, read * len(TAPS)), (groups, GROUP)
        fit = [a.shape for a in self] == [*shapes, *[(groups * GROUP,)] * 2]
        whole = all(a.dtype.kind == "i" for a in self[:3]) and self.span > 0
        if not (fit and whole and 0 <= self.channels.min() <= self.channels.max() < size):
            raise ValueError("its filters do not fit together")


def patches(
    x: Ragged, rows: np.ndarray, first: np.ndarray, stop: np.ndarray, patch: int
) -> tuple[Array, np.ndarray]:
    """Steps first..stop of the rows as (rows, patches, patch * channels), and the rows' lengths.

    A row's last step is repeated to fill its last patch.
    """
    lengths = -(-(stop - first) // patch)
    time = int(lengths.max())
    return x.padded(rows, first, stop, time * patch).reshape(len(rows), time, -1), lengths
