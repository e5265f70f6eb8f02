"""Fit an ensemble: first without the newest rows, to judge it on them, and then on all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bptt.data.windows import Panel, evenly
from bptt.gradients import Batch
from bptt.jobs.forecast import linear
from bptt.jobs.forecast.blending import choose_blend
from bptt.jobs.forecast.intervals import Intervals
from bptt.jobs.forecast.model import Ensemble, Member
from bptt.jobs.forecast.recipe import Recipe
from bptt.jobs.forecast.scoring import affordable, outcomes, scored
from bptt.nn import Noise
from bptt.training import AdamW, History, Run, train, warmup_cosine
from bptt.training.limits import check_memory, check_training_fits

HELD_OUT = 0.2
VALUES_TO_BLEND = 20_000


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
    heads: np.ndarray,
    recipe: Recipe,
    names: list,
    seed: int,
    run: Run,
) -> Fitted:
    """Train `model`, from the weights of `before` if there is one. `heads` are not held out."""
    _check_fits(model, recipe)
    whole = panel.on(model.members[0].engine)
    early, origins = whole.cut(0, heads), affordable(panel.origins(heads), model.shape)
    if not len(origins) or not all(len(linear.cases_of(m, early)) for m in model.members):
        raise ValueError(
            "Training needs known values in the first four fifths of the rows, and the backtest "
            "needs some in the last fifth. Remove the empty rows at either end, or add data."
        )
    _start_networks(model, before)
    _fit_linear(model, before, early)
    history = _fit_networks(model, early, recipe, seed, run, "network")[0]
    intervals, backtest = _judge(model, before, panel, origins, names)
    model.blend = run.ranks.from_first(model.blend)  # It says which networks train on.

    _fit_linear(model, before, whole)
    shorter = recipe._replace(steps=-(-recipe.steps // 2))
    _fit_networks(model, whole, shorter, seed + 1, run, "on all rows, network")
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
    """The first member is a smoother and no more."""
    for i in np.flatnonzero(model.blend[:, 0]):
        member = model.members[i]
        if before:
            member.linear.load_state_dict(before.members[i].linear.state_dict())
        elif member.view.smoothed:
            linear.fit_smoother(member, panel)
        else:
            linear.start_from(member, 0)
        if i:
            linear.fit_ridge(member, panel)
    model.floor = np.where(panel.negative_shares() > 0, -np.inf, before.floor if before else 0.0)


def _fit_networks(
    model: Ensemble, panel: Panel, recipe: Recipe, seed: int, run: Run, label: str
) -> list[History]:
    """Train those that have a say in the blend."""
    gains = zip(model.members, model.blend[:, 1], strict=True)
    chosen = [(member, member.network) for member, gain in gains if member.network and gain]
    return [
        train(
            network,
            batches_of(member, panel, recipe.batch, seed + 2 * i),
            recipe.steps,
            AdamW(network, warmup_cosine(recipe.rate, recipe.steps), clip=1.0),
            average=0.98,
            seed=seed + 2 * i,
            run=run,
            label=f"{label} {i + 1} of {len(chosen)}:",
        )
        for i, (member, network) in enumerate(chosen)
    ]


def _judge(
    model: Ensemble, before: Ensemble | None, panel: Panel, origins: np.ndarray, names: list
) -> tuple[Intervals, dict[str, Any]]:
    """Set the blend on the held-out rows. Each half of them is scored with the other's blend."""
    shape, parts = model.shape, model.parts(panel, origins)
    future, known = panel.future(origins, shape.horizon)
    evidence = max(1.0, len(origins) / shape.horizon)  # The forecasts that do not overlap.

    def blend_on(rows: slice, corrected: bool) -> np.ndarray:
        sample = evenly(np.flatnonzero(known[rows]), VALUES_TO_BLEND)
        own = parts[:, :, rows].reshape(len(parts), 2, -1)[:, :, sample]
        networks = np.array([corrected and m.network is not None for m in model.members])
        weight = evidence * known[rows].sum() / known.sum()
        earlier = before.blend if before else None
        return choose_blend(own, future[rows].reshape(-1)[sample], networks, weight, earlier)

    halves = slice(len(origins) // 2), slice(len(origins) // 2, None)
    forecasts = {
        key: np.concatenate(
            [
                model.blended(parts[:, :, half], blend_on(other, corrected), panel, origins[half])
                for half, other in (halves, halves[::-1])
            ]
        )
        for key, corrected in (("mae", True), ("linear_mae", False))
    }
    model.blend = blend_on(slice(None), True)
    errors = outcomes(panel, origins, shape.horizon) - forecasts["mae"]
    intervals = Intervals.of(model, panel, origins, errors, evidence)
    return intervals, scored(forecasts, panel, origins, shape, names)
