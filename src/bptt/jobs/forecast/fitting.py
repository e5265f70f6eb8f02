"""Fit an ensemble: first without the newest rows, to judge it on them, and then on all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bptt.data.windows import Panel
from bptt.gradients import Batch
from bptt.jobs.forecast import linear
from bptt.jobs.forecast.intervals import Intervals
from bptt.jobs.forecast.model import Ensemble, Member
from bptt.jobs.forecast.recipe import Recipe
from bptt.jobs.forecast.scoring import affordable, outcomes, scored
from bptt.nn import Noise
from bptt.training import AdamW, History, Run, train, warmup_cosine
from bptt.training.limits import check_memory, check_training_fits

HELD_OUT = 0.2
K = dict(trust=10.0, net=0.5, second=0.5, rule=1.0)


class Fitted(NamedTuple):
    intervals: Intervals
    backtest: dict[str, Any]
    history: History


def heads_of(lengths: np.ndarray) -> np.ndarray:
    """The rows of each series that come before those held out."""
    return lengths - (HELD_OUT * lengths).astype(int)


def fit_ensemble(
    model: Ensemble,
    before: Ensemble | None,
    panel: Panel,
    recipe: Recipe,
    names: list,
    seed: int,
    run: Run,
) -> Fitted:
    """Train `model`, from the weights of `before` if there is one."""
    _check_fits(model, recipe)
    heads = heads_of(panel.lengths)
    early, origins = panel.cut(0, heads), affordable(panel.origins(heads), model.shape)
    if not len(origins) or not all(len(linear.cases_of(m, early)) for m in model.members):
        raise ValueError(
            "Training needs known values in the first four fifths of the rows, and the backtest "
            "needs some in the last fifth. Remove the empty rows at either end, or add data."
        )
    _start_networks(model, before)
    _fit_linear(model, before, early)
    history = _fit_networks(model, early, recipe, seed, run, "network")
    intervals, backtest = _judge(model, panel, origins, names)

    _fit_linear(model, before, panel)
    shorter = recipe._replace(steps=max(1, int(K["second"] * recipe.steps)))
    _fit_networks(model, panel, shorter, seed + 1, run, "all rows, network")
    return Fitted(intervals, backtest, history)


def batches_of(member: Member, panel: Panel, size: int, seed: int) -> Callable[[int], Batch]:
    """Random windows, with what the linear map gets wrong as their targets."""
    cases = linear.cases_of(member, panel)

    def batch(update: int) -> Batch:
        chosen = Noise(seed, update).generator("windows").integers(len(cases), size=size)
        return batch_of(member, panel, cases[chosen])

    return batch


def batch_of(member: Member, panel: Panel, cases: np.ndarray) -> Batch:
    x, calendar, future, weights = linear.examples(member, panel, cases)
    errors = (future - member.baseline(x, calendar)).reshape(len(x), -1)
    return Batch(member.patches(x, calendar), errors, weights=weights.reshape(len(x), -1))


def _check_fits(model: Ensemble, recipe: Recipe) -> None:
    for member in model.members:
        outputs, inputs = member.linear.shapes["weight"]
        needed = 48 * inputs * (inputs + outputs) + 24 * recipe.batch * (inputs + outputs)
        what = f"A map from {inputs:,} values to {outputs:,}"
        check_memory(needed, what, "Lower --lookback, --horizon or --batch, or use fewer columns.")
        if member.network:
            steps = member.view.lookback // member.view.patch
            check_training_fits(member.network, recipe.batch, steps)


def _start_networks(model: Ensemble, before: Ensemble | None) -> None:
    for i, member in enumerate(model.members):
        if member.network and before and (old := before.members[i].network):
            member.network.load_state_dict(old.state_dict())
        elif member.network:  # With no correction at first, so that it can only add what it learns.
            with member.network.editing() as weights:
                weights["readout.weight"][...] = 0


def _fit_linear(model: Ensemble, before: Ensemble | None, panel: Panel) -> None:
    """The first member is the smoother, and it is where the others start."""
    smoother = linear.fit_smoothing(model.members[0], panel, model.shape.season)
    for i, member in enumerate(model.members):
        if before:
            member.linear.load_state_dict(before.members[i].linear.state_dict())
        else:
            linear.start_from(member, smoother * (linear.K["prior"] or not i))
        if member.network:
            linear.fit_ridge(member, panel)
    lowest = np.minimum.reduceat(panel.values[:, : panel.targets], panel.bounds[:-1])
    negative = (panel.raw(lowest[:, None], panel.ends) < -panel.rounding(panel.ends)).any(
        axis=(0, 1)
    )
    model.floor = np.where(negative, -np.inf, before.floor if before else 0.0)


def _fit_networks(
    model: Ensemble, panel: Panel, recipe: Recipe, seed: int, run: Run, label: str
) -> History:
    members, histories = [member for member in model.members if member.network], []
    for i, member in enumerate(members):
        assert member.network
        own_seed = seed + 2 * i
        histories.append(
            train(
                member.network,
                batches_of(member, panel, recipe.batch, own_seed),
                recipe.steps,
                AdamW(member.network, warmup_cosine(recipe.rate, recipe.steps), clip=1.0),
                average=0.98,
                seed=own_seed,
                run=run,
                label=f"{label} {i + 1} of {len(members)}:",
            )
        )
    return histories[0]


def _judge(
    model: Ensemble, panel: Panel, origins: np.ndarray, names: list
) -> tuple[Intervals, dict[str, Any]]:
    """Set the blend on the held-out rows. Each half of them is scored with the other's blend."""
    shape, parts = model.shape, model.parts(panel, origins)
    future, known = panel.future(origins, shape.horizon)
    evidence = max(1.0, len(origins) / shape.horizon)
    with_network = np.array([member.network is not None for member in model.members])

    def blend_on(rows: slice) -> np.ndarray:
        own = parts[:, :, rows][:, :, known[rows]]
        return choose_blend(
            own, future[rows][known[rows]], with_network, evidence * known[rows].sum() / known.sum()
        )

    halves = slice(len(origins) // 2), slice(len(origins) // 2, None)
    forecasts: dict[str, np.ndarray] = {
        key: np.empty(future.shape) for key in ("mae", "linear_mae")
    }
    for half, other in (halves, halves[::-1]):
        blend = blend_on(other)
        for key, own in (("mae", blend), ("linear_mae", blend * [1, 0])):
            forecasts[key][half] = model.blended(parts[:, :, half], own, panel, origins[half])
    model.blend = blend_on(slice(None))
    errors = outcomes(panel, origins, shape.horizon) - forecasts["mae"]
    intervals = Intervals.of(model, panel, origins, errors, evidence)
    return intervals, scored(forecasts, panel, origins, shape, names)


def choose_blend(
    parts: np.ndarray, actual: np.ndarray, with_network: np.ndarray, evidence: float
) -> np.ndarray:
    """Weights w on the members, each with and without its network, that minimise

        TRUST * evidence * log(mean absolute error) + KL(w, equal weights).

    So a few held-out forecasts move the weights little, and many move them freely.
    """
    every = max(1, len(actual) // 30_000) | 1
    errors = (np.cumsum(parts[:, :, ::every], axis=1) - actual[::every]).reshape(2 * len(parts), -1)
    prior = np.where(with_network[:, None], [1 - K["net"], K["net"]], [K["rule"], 0]).reshape(-1)
    weights, tilt = prior / prior.sum(), np.zeros(len(prior))
    pull = 1 / (K["trust"] * max(evidence, 1e-9))
    for turn in range(200 if errors.any() else 0):
        blended = np.einsum("c,cn->n", weights.astype(np.float32), errors)
        slope = np.einsum("cn,n->c", errors, np.sign(blended)) / (abs(blended).sum() + 1e-12)
        rate = 8 / (1 + turn / 20) / max(1, np.ptp(slope[weights > 1e-3]))
        tilt = (tilt - rate * slope) / (1 + rate * pull)
        weights = prior * np.exp(np.maximum(tilt - tilt[prior > 0].max(), -50).clip(max=0))
        weights /= weights.sum()
    alone, corrected = weights.reshape(-1, 2).T
    return np.c_[alone + corrected, corrected]
