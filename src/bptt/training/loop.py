"""The one training loop."""

import math
import time
import zlib
from collections.abc import Callable

import numpy as np

from bptt.gradients import Batch, Full, Method, Network
from bptt.nn import Noise, checks
from bptt.training.interrupts import Interrupts
from bptt.training.optimizers import Optimizer
from bptt.training.progress import Progress
from bptt.training.run import Run
from bptt.training.state import History, State


def train(
    net: Network,
    batches: Callable[[int], Batch],
    steps: int,
    optimizer: Optimizer,
    *,
    method: Method | None = None,
    carry: bool = False,
    validate: Callable[[Network], float] | None = None,
    validations: int = 20,
    average: float = 0.0,
    seed: int = 0,
    run: Run | None = None,
    label: str = "training",
) -> History:
    """Make `steps` updates, each along the gradient of a batch's mean loss.

    `batches(update)` must depend on its argument alone: that is what lets a run resume, or be
    shared among ranks, and end with the same model. With `carry`, each batch starts from the state
    in which the last one ended. `average` is the decay of a running average of the weights, which
    then stands in for them. `validate` is called `validations` times, and `net` ends with the
    weights for which it was lowest.
    """
    checks.whole_number("steps", steps)
    every = -(-steps // checks.whole_number("validations", validations))
    state = State(net, optimizer, checks.fraction("average", average))
    with run or Run() as run, Interrupts() as interrupts:
        ranks, history = run.ranks, state.history
        first_batch = net.engine.to_numpy(batches(0).x).tobytes()
        stage = {"steps": steps, "seed": seed, "the data's checksum": zlib.crc32(first_batch)}
        stage["the number of weights"] = sum(map(math.prod, net.weight_shapes.values()))
        if saved := run.next_stage():
            run.check_same(saved[1]["stage"], stage)
            state.restore(saved, ranks)
            history = state.history

        def save(write: bool = True) -> None:
            if run.checkpoint:
                arrays, info = state.snapshot(ranks)
                run.keep((arrays, {**info, "stage": stage}), write)

        # Ranks cannot stop alone, so they hold Ctrl-C until all have heard of it.
        together, saved_at = ranks.size > 1, time.monotonic()
        try:
            with Progress(label, state.update, steps, run.progress and not ranks.rank) as progress:
                while state.update < steps:
                    interrupts.hold(together)
                    batch = batches(state.update)._replace(noise=Noise(seed, state.update))
                    if together:
                        batch = batch.rows(*ranks.rows(len(batch.x)))
                    batch = net.checked(batch._replace(state=state.carried) if carry else batch)
                    with np.errstate(all="ignore"):  # Overflow gets one clear message, below.
                        outcome = (method or Full()).run(net, batch)
                    due = float(time.monotonic() - saved_at >= run.seconds_between_checkpoints)
                    numbers = [outcome.loss, net.count(batch), due, interrupts.pending]
                    grads, (loss, count, due, stop) = ranks.sum(net.engine, outcome.grads, numbers)

                    interrupts.hold(True)
                    if not math.isfinite(loss):
                        raise FloatingPointError(f"The loss is {loss}.")
                    if validate is None and state.update % every == 0:
                        state.kept = state.averaged.state_dict()
                    rate, scale = optimizer.current_rate, 1 / (count or 1)
                    norm = optimizer.step(grads, scale)
                    state.update, state.carried = state.update + 1, outcome.state if carry else None
                    state.follow_weights()
                    history.add(state.update, loss * scale, norm, steps)
                    if validate and (state.update % every == 0 or state.update == steps):
                        score = ranks.from_first(None if ranks.rank else validate(state.averaged))
                        _note_validation(state, score)
                    latest = history.validation[-1] if history.validation else None
                    progress.show(state.update, history.losses, latest, rate)
                    if stop:
                        raise KeyboardInterrupt
                    if due:
                        save()
                        saved_at = time.monotonic()
            interrupts.hold(together)
        except KeyboardInterrupt:
            save()
            raise
        except FloatingPointError as error:
            run.failure = _diagnosis(error, state, batches)
        else:
            if validate is None:
                state.kept = state.averaged.state_dict()
            save(write=time.monotonic() - run.began >= run.seconds_between_checkpoints)
        net.load_state_dict(state.kept)
        return history


def _note_validation(state: State, score: float) -> None:
    history = state.history
    if not math.isfinite(score):
        raise FloatingPointError(f"The validation loss is {score}.")
    if score < min(history.validation, default=math.inf):
        state.kept = state.averaged.state_dict()
    history.validated_at.append(state.update)
    history.validation.append(score)


def _diagnosis(error: Exception, state: State, batches: Callable[[int], Batch]) -> str:
    batch, to_numpy = batches(state.update), state.net.engine.to_numpy
    if not all(np.isfinite(to_numpy(array)).all() for array in (batch.x, batch.targets)):
        cause = "The batch holds NaN or infinity: remove or fill those values."
    elif state.update == 0:
        cause = "The data's values are probably too large: scale them."
    else:
        cause = f"The rate, {state.optimizer.current_rate:.3g}, is probably too high: lower it."
    return f"Training stopped at update {state.update + 1}. {error} {cause}"
