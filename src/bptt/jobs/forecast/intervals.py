"""Prediction intervals, from the errors that the model made on rows it had not seen."""

from typing import NamedTuple

import numpy as np

from bptt.data.windows import Panel, in_pieces
from bptt.jobs.forecast.model import Ensemble

SHARES = np.linspace(0, 1, 1001)
FEWEST_FOR_SKEW = 50  # Forecasts that do not overlap.
CALM = 0.7  # Times the usual liveliness. One window says only so much about what comes next.
CAUTION = 0.3  # By how much to widen an interval that rests on a single forecast.


class Intervals(NamedTuple):
    """error = (how lively the window is) * growth[step, target] * a draw from `quantiles`."""

    growth: np.ndarray  # (horizon, targets)
    quantiles: np.ndarray  # (len(SHARES), targets)
    calm: np.ndarray  # (targets,): added to each window's liveliness, so that none is zero.

    @classmethod
    def of(
        cls, model: Ensemble, panel: Panel, origins: np.ndarray, errors: np.ndarray, evidence: float
    ) -> "Intervals":
        """From raw errors, NaN where unknown. `evidence` counts those that do not overlap."""
        lively = _liveliness(model, panel, origins)
        calm = CALM * lively.mean(axis=(0, 1)) + 1e-6
        errors = errors / ((lively + calm) * panel.units(origins))
        growth, quantiles = [], []
        for own in errors.transpose(2, 0, 1):
            own = own if np.isfinite(own).any() else errors.swapaxes(1, 2).reshape(-1, own.shape[1])
            growth.append(_growth(own))
            draws = (own / growth[-1])[np.isfinite(own)]
            if evidence < FEWEST_FOR_SKEW:  # A lean to one side would be chance.
                draws = np.r_[draws, -draws]
            quantiles.append(np.quantile(draws, SHARES) * (1 + CAUTION / evidence))
        return cls(np.transpose(growth), np.transpose(quantiles), calm)

    def around(
        self, forecast: np.ndarray, model: Ensemble, panel: Panel, origins: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(level, bool) or not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.8 for 80%, not {level!r}.")
        tails = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.transpose([np.interp(tails, SHARES, own) for own in self.quantiles.T])
        unit = (_liveliness(model, panel, origins) + self.calm) * panel.units(origins)
        lower = forecast + unit * self.growth * np.minimum(low, 0)
        upper = forecast + unit * self.growth * np.maximum(high, 0)
        return np.maximum(lower, model.floors(panel, origins)), upper


def _liveliness(model: Ensemble, panel: Panel, origins: np.ndarray) -> np.ndarray:
    """The mean change from row to row of late, as (origins, 1, targets)."""
    shape = model.shape
    rows = max(2, min(shape.lookback, 2 * max(shape.horizon, 6)))
    windows = (
        panel.past(piece, rows, shape.season) for piece in in_pieces(origins, rows * shape.channels)
    )
    changes = [abs(np.diff(w[:, :, : shape.targets], axis=1)).mean(axis=1) for w in windows]
    return np.concatenate(changes)[:, None]


def _growth(errors: np.ndarray) -> np.ndarray:
    """The mean size of (origins, horizon) errors at each step; where they are few, a power law."""
    counts, sums = np.isfinite(errors).sum(axis=0), np.nansum(abs(errors), axis=0) + 1e-12
    steps, seen = np.arange(1, len(counts) + 1), counts > 0
    power = 0.5
    if seen.sum() > 2:
        sizes = np.log(sums[seen] / counts[seen])
        power = np.clip(np.polyfit(np.log(steps[seen]), sizes, 1, w=counts[seen] ** 0.5)[0], 0.1, 1)
    law = steps**power * sums.sum() / (counts * steps**power).sum()
    doubt = 10 * len(steps)
    return (sums + doubt * law) / (counts + doubt)
