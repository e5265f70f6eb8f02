"""Decide how much say each member and each network has, from forecasts of held-out rows."""

import numpy as np

TRUST = 1.5
# A network's greatest prior weight, and the evidence that earns half of it.
MOST_FAITH, HALF_FAITH = 0.7, 10
LEAST_WEIGHT = 0.01  # Less is not worth computing.
TURNS, TINY = 100, 1e-12


def choose_blend(
    parts: np.ndarray,
    actual: np.ndarray,
    networks: np.ndarray,
    evidence: float,
    earlier: np.ndarray | None = None,
) -> np.ndarray:
    """Each member's share and gain, from its (members, 2, values) linear forecast and correction.

    The candidates are the members alone, and those marked in `networks` corrected. Their weights
    w minimise

        TRUST * evidence * log(mean absolute error) + KL(w, prior)

    So a few forecasts move the weights little, and many move them freely. The
    prior treats members alike, or leans to an `earlier` blend.
    """
    faith = MOST_FAITH * (evidence + 0.1) / (evidence + HALF_FAITH)
    prior = np.where(networks[:, None], [1 - faith, faith], [1, 0]) / len(parts)
    if earlier is not None:
        share, gain = earlier[:, 0], earlier[:, 1] * networks
        prior = 0.1 * prior + 0.9 * np.c_[share - gain, gain]
    candidates = prior > 0
    errors = (np.cumsum(parts, axis=1) - actual)[candidates]
    weights = _descend(errors, prior[candidates], TRUST * max(evidence, TINY))
    chosen = np.zeros(prior.shape)
    chosen[candidates] = np.where(weights < LEAST_WEIGHT, 0, weights)
    alone, corrected = (chosen / chosen.sum()).T
    return np.c_[alone + corrected, corrected]


def _descend(errors: np.ndarray, prior: np.ndarray, trust: float) -> np.ndarray:
    """Mirror descent. It circles a candidate that is all but exact, so each is also tried alone."""
    tried, tilt = [prior, *np.eye(len(prior))], np.zeros(len(prior))
    weights, sizes = prior, [abs(_mixed(own, errors)).sum() + TINY for own in tried]
    for turn in range(TURNS):
        mixed = _mixed(weights, errors)
        tried.append(weights)
        sizes.append(abs(mixed).sum() + TINY)
        slope = np.einsum("cn,n->c", errors, np.sign(mixed)) / sizes[-1]
        rate = 8 / (1 + turn / 20) / max(1, np.ptp(slope[weights > 1e-3]))
        tilt = (tilt - rate * slope) / (1 + rate / trust)
        weights = prior * np.exp(np.maximum(tilt - tilt.max(), -50))
        weights /= weights.sum()
    distances = (tried * np.log(np.maximum(tried, TINY) / prior)).sum(axis=1)
    return tried[np.argmin(trust * np.log(sizes) + distances)]


def _mixed(weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.einsum("c,cn->n", weights.astype(np.float32), errors)
