"""Fit a member's linear map in closed form: exponential smoothing, then ridge regression."""

from itertools import product
from typing import Any

import numpy as np

from bptt.data.windows import Panel, evenly, in_pieces
from bptt.engines import Array
from bptt.jobs.forecast.model import Member

LEVEL_GAINS = (0.0, 0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
TREND_GAINS = (0.0, 0.1)
SEASON_GAINS = (0.0, 0.3, 0.6, 1.0)
DAMPING = 0.95
WINDOWS_TO_SMOOTH, VALUES_TO_SMOOTH = 400, 100_000
RIDGE_WORK = 1e10  # Multiplications, which bound the windows that a regression reads.
WINDOWS_TO_REGRESS = 2000, 100_000
ROUNDS = 4
STRENGTHS = np.logspace(-6.5, 2, 35)
# Ridge holds back more the weights on old rows, and those on the calendar.
AGEING, CALENDAR_FREEDOM = 0.25, 0.3
OVERLAP = 1.4  # Windows share rows, so that a weight costs more than one degree of freedom.


def examples(member: Member, panel: Panel, cases: np.ndarray) -> tuple[Array, Array, Array, Array]:
    """x, the calendar, what follows in the units of x, and the weight of an error there.

    A case is an origin for a joint member, and for any other, origin * targets + target. The
    panel must be on the member's engine.
    """
    origins, target = (cases, None) if member.view.joint else np.divmod(cases, panel.targets)
    window = panel.past(origins, member.view.lookback, member.season, target)
    x, frame = member.normalised(window, panel.offsets(origins, target))
    future, known = panel.future(origins, member.horizon, target)
    weights = member.engine.asarray(known, "float32") * frame.scale
    return x, panel.calendar_at(origins), frame.into(future), weights


def cases_of(member: Member, panel: Panel) -> np.ndarray:
    """Whole windows, and from a series too short for one, those in its second half."""
    lookback, lengths = member.view.lookback, panel.lengths
    origins = panel.origins(
        np.where(lengths >= lookback + member.horizon, lookback, np.minimum(lookback, lengths // 2))
    )
    if member.view.joint:
        return origins
    cases = origins[:, None] * panel.targets + np.arange(panel.targets)
    return cases[panel.known[origins + 1]]


def smooth(past: np.ndarray, horizon: int, season: int, gains: np.ndarray) -> np.ndarray:
    """Holt-Winters on (time, windows) for each row of `gains`, as (gains, horizon, windows).

    Early on the gains are raised to those of a plain mean, so that the start counts no more than
    what follows.
    """
    alpha, beta, gamma = gains.T[:, :, None]
    level = past[:season].mean(axis=0) + 0 * alpha
    trend, shape = np.zeros_like(level), past[:season, None] - level
    for t in range(season, len(past)):
        error = past[t] - (level + DAMPING * trend + shape[t % season])
        gain = np.maximum(alpha, 1 / (t + 1))
        level += DAMPING * trend + gain * error
        trend = DAMPING * trend + beta * gain * error
        if season > 1:
            shape[t % season] += np.maximum(gamma, 1 / (t // season + 1)) * (1 - gain) * error
    ahead = np.cumsum(DAMPING ** np.arange(1, horizon + 1))[:, None, None]
    return (level + ahead * trend + shape[(len(past) + np.arange(horizon)) % season]).swapaxes(0, 1)


def fit_smoother(member: Member, panel: Panel) -> None:
    """Make the linear map apply to each target the smoother that forecasts best: it is linear."""
    lookback, horizon, targets = member.view.lookback, member.horizon, member.targets
    most = min(WINDOWS_TO_SMOOTH, VALUES_TO_SMOOTH // max(lookback, horizon))
    x, _, future, weights = examples(
        member, panel, evenly(cases_of(member, panel), 1 + most // targets)
    )
    x, future, weights = (
        a[:, :, :targets].swapaxes(0, 1).reshape(a.shape[1], -1).copy()
        for a in map(member.engine.to_numpy, (x, future, weights))
    )
    trials = []
    for season in {1, member.season if member.season <= lookback else 1}:
        grid = product(LEVEL_GAINS, TREND_GAINS, SEASON_GAINS if season > 1 else [0])
        gains = np.array([*grid], np.float32)
        losses = (abs(smooth(x, horizon, season, gains) - future) * weights).sum(axis=(1, 2))
        trials += [(loss, season, *own) for loss, own in zip(losses, gains, strict=True)]
    _, season, *best = min(trials)
    smoother = smooth(np.eye(lookback), horizon, season, np.array([best]))[0]
    each = np.einsum("hl,tc->htlc", smoother, np.eye(targets, member.channels))
    start_from(member, each.reshape(horizon * targets, -1))


def start_from(member: Member, window_weights: Any) -> None:
    """Set the linear map's weights on the window, and clear the rest."""
    weight = np.zeros(member.linear.shapes["weight"])
    weight[:, : member.view.lookback * member.channels] = window_weights
    member.linear.load_state_dict({"weight": weight, "bias": np.zeros(len(weight))})


def fit_ridge(member: Member, panel: Panel) -> None:
    """Add to the linear map a ridge regression on its errors, so that it stays near its start.

    Where a value is unknown, as past the series' end, the regression's own guess stands in for it,
    and that is repeated a few times (expectation-maximisation).
    """
    inputs, outputs = member.linear.input_size + 1, member.linear.output_size
    most = int(np.clip(RIDGE_WORK / (inputs * (inputs + outputs)), *WINDOWS_TO_REGRESS))
    cases = evenly(cases_of(member, panel), most)
    gram, cross, total = np.zeros((inputs, inputs)), np.zeros((inputs, outputs)), 0.0
    holed = []
    for piece in in_pieces(cases, inputs + outputs):
        x, calendar, future, weights = examples(member, panel, piece)
        own = member.features(x, calendar), future - member.baseline(x, calendar), weights
        features, errors, weights = map(member.engine.to_numpy, own)
        weight, unknown = weights.max(axis=(1, 2))[:, None], (weights == 0).reshape(len(x), -1)
        features = np.c_[features * weight, weight]
        errors = errors.reshape(len(x), -1) * weight * ~unknown
        gram += features.T @ features
        cross += features.T @ errors
        total += float(np.square(errors).sum(dtype=float))
        holed.append((features[rows := unknown.any(axis=1)], unknown[rows]))

    age = np.arange(member.view.lookback, 0, -1).repeat(member.channels)
    freedom = np.r_[age**-AGEING, np.full(inputs - len(age) - 1, CALENDAR_FREEDOM), 1][:, None]
    powers, axes = np.linalg.eigh(gram * freedom * freedom.T)
    powers, axes = np.maximum(powers, 0), freedom * axes
    change = np.zeros_like(cross)
    for _ in range(ROUNDS):
        guesses = [(f, (f @ change.astype(np.float32)) * unknown) for f, unknown in holed]
        along = axes.T @ (cross + sum(f.T @ guess for f, guess in guesses))
        squares = total + sum(np.square(guess).sum(dtype=float) for _, guess in guesses)
        change = axes @ (_inverses(powers, along, squares, len(cases))[:, None] * along)
    old = member.linear.state_dict()
    member.linear.load_state_dict(
        {"weight": old["weight"] + change[:-1].T, "bias": old["bias"] + change[-1]}
    )


def _inverses(powers: np.ndarray, along: np.ndarray, squares: float, count: int) -> np.ndarray:
    """1 / (power + strength), at the strength that generalised cross-validation prefers."""
    inverses = 1 / (powers + STRENGTHS[:, None] * (powers.max() + 1e-12))
    left = squares - (inverses * (2 - powers * inverses)) @ np.square(along).sum(axis=1)
    spare = np.maximum(1 - OVERLAP * (inverses @ powers) / count, 1e-9)
    return inverses[np.argmin(np.maximum(left, 1e-6 * squares) / spare**2)]
