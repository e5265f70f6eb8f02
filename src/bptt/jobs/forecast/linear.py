"""Fit a member's linear map in closed form: exponential smoothing, then ridge regression."""

from itertools import product

import numpy as np

from bptt.data.windows import Panel, evenly, in_pieces
from bptt.jobs.forecast.model import Member

LEVEL_GAINS = (0.0, 0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
TREND_GAINS = (0.0, 0.1)
SEASON_GAINS = (0.0, 0.3, 0.6, 1.0)
DAMPING = 0.95
WINDOWS_TO_SMOOTH = 400
RIDGE_WORK = 1e10  # Multiplications, which bound the windows that a regression reads.
STRENGTHS = np.logspace(-6.5, 2, 35)
AGEING, CALENDAR_FREEDOM = (
    0.25,
    0.3,
)  # Weights on old rows, and on the calendar, are held back more.
OVERLAP = 2  # Windows share rows, so that a weight costs more than one degree of freedom.


def examples(
    member: Member, panel: Panel, cases: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """x, the calendar, what follows in the units of x, and the weight of an error there.

    A case is an origin for a joint member, and for any other, origin * targets + target.
    """
    origins, target = (cases, None) if member.view.joint else np.divmod(cases, panel.targets)
    window = panel.past(origins, member.view.lookback, member.season, target)
    x, frame = member.normalised(window, panel.offsets(origins, target))
    future, known = panel.future(origins, member.horizon, target)
    return x, panel.calendar[origins], frame.into(future), known * frame.scale


def cases_of(member: Member, panel: Panel) -> np.ndarray:
    origins = panel.origins(np.minimum(member.view.lookback, panel.lengths // 2))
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


def fit_smoothing(member: Member, panel: Panel) -> np.ndarray:
    """The smoother that forecasts best, as a matrix of (horizon, lookback), since it is linear."""
    x, _, future, weights = examples(
        member, panel, evenly(cases_of(member, panel), WINDOWS_TO_SMOOTH)
    )
    trials = []
    for rows in {1, member.season if member.season <= member.view.lookback else 1}:
        gains = np.array(
            [*product(LEVEL_GAINS, TREND_GAINS, SEASON_GAINS[: None if rows > 1 else 1])],
            np.float32,
        )
        for group in np.array_split(gains, 1 + member.horizon // 200):
            errors = smooth(x[:, :, 0].T.copy(), member.horizon, rows, group) - future[:, :, 0].T
            losses = (abs(errors) * weights[:, :, 0].T).sum(axis=(1, 2))
            trials += [(loss, rows, *own) for loss, own in zip(losses, group, strict=True)]
    _, rows, *best = min(trials)
    return smooth(np.eye(member.view.lookback), member.horizon, rows, np.array([best]))[0]


def start_from(member: Member, smoother: np.ndarray) -> None:
    """Make the linear map apply `smoother` to each target, and read nothing else."""
    lookback, horizon = member.view.lookback, member.horizon
    if lookback < smoother.shape[1]:  # What lies beyond the window is taken to be its mean.
        smoother = (
            smoother[:, -lookback:] + smoother[:, :-lookback].sum(1, keepdims=True) / lookback
        )
    weight = np.zeros(member.linear.shapes["weight"])
    each = np.einsum("hl,tc->htlc", smoother, np.eye(member.targets, member.channels))
    weight[:, : lookback * member.channels] = each.reshape(horizon * member.targets, -1)
    member.linear.load_state_dict({"weight": weight, "bias": np.zeros(len(weight))})


def fit_ridge(member: Member, panel: Panel) -> None:
    """Add to the linear map a ridge regression on its errors, so that it stays near its start.

    The strength is chosen by generalised cross-validation. An unknown value counts as no error.
    """
    inputs, outputs = member.linear.input_size + 1, member.linear.output_size
    cases = cases_of(member, panel)
    cases = evenly(cases, min(100_000, max(2000, int(RIDGE_WORK / (inputs * (inputs + outputs))))))
    age = np.arange(member.view.lookback, 0, -1).repeat(member.channels)
    freedom = np.r_[age**-AGEING, np.full(inputs - len(age) - 1, CALENDAR_FREEDOM), 1]
    gram, cross, total = np.zeros((inputs, inputs)), np.zeros((inputs, outputs)), 0.0
    for piece in in_pieces(cases, inputs + outputs):
        x, calendar, future, weights = examples(member, panel, piece)
        errors = np.where(weights > 0, future - member.baseline(x, calendar), 0)
        weight = weights.max(axis=(1, 2))[:, None]
        features = np.c_[member.features(x, calendar) * weight, weight]
        errors = errors.reshape(len(x), -1) * weight
        gram += features.T @ features
        cross += features.T @ errors
        total += float((errors**2).sum())
    powers, axes = np.linalg.eigh(gram * freedom * freedom[:, None])
    powers, cross = np.maximum(powers, 0), axes.T @ (cross * freedom[:, None])
    inverses = 1 / (powers + STRENGTHS[:, None] * (powers.max() + 1e-12))
    left = total - (inverses * (2 - powers * inverses)) @ (cross**2).sum(axis=1)
    spare = np.maximum(1 - OVERLAP * (inverses @ powers) / len(cases), 1e-9)
    best = np.argmin(np.maximum(left, 1e-12 * total) / spare**2)
    change = (freedom[:, None] * (axes @ (inverses[best][:, None] * cross))).T
    old = member.linear.state_dict()
    member.linear.load_state_dict(
        {"weight": old["weight"] + change[:, :-1], "bias": old["bias"] + change[:, -1]}
    )
