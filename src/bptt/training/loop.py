"""The one training loop."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bptt.gradients import Batch, Full, Method, Network
from bptt.nn import Noise, checks
from bptt.training.agreement import start_alike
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
    weights for which it was lowest. Every rank calls it, so that they can share its work.
    """
    checks.whole_number("steps", steps)
    every = -(-steps // checks.whole_number("validations", validations))
    if optimizer.module is not net:
        raise ValueError("The optimiser was made for another network: make one for this `net`.")
    with run or Run() as run, Interrupts() as interrupts:
        if run.ranks.size > 1:
            settings = {"steps": steps, "seed": seed, "validations": validations if validate else 0}
            start_alike(run.ranks, net, Batch(*batches(0)), settings)
        state, method = State(net, optimizer, checks.fraction("average", average)), method or Full()
        loop = Loop(state, batches, steps, method, carry, validate, every, seed, run, interrupts)
        loop.begin()
        interrupts.holding = run.ranks.size > 1  # Ranks stop together, once all have heard.
        try:
            loop.finish(label)
        except KeyboardInterrupt:
            if run.ranks.size == 1:  # Several can save only when all have agreed to stop.
                loop.save()
            raise
        except FloatingPointError as error:
            run.failure = loop.diagnosis(error)
        net.load_state_dict(state.kept)
        return state.history


@dataclass
class Loop:
    """One call of `train`. Ctrl-C is held only while `state` is half changed."""

    state: State
    batches: Callable[[int], Batch]
    steps: int
    method: Method
    carry: bool
    validate: Callable[[Network], float] | None
    every: int  # Updates from one validation to the next.
    seed: int
    run: Run
    interrupts: Interrupts

    def begin(self) -> None:
        """Go on from the run's checkpoint, if that holds this stage."""
        net = self.state.net
        first_batch = net.engine.to_numpy(self._batch(0).x).tobytes()
        self.identity = {
            "steps": self.steps,
            "seed": self.seed,
            "the data's checksum": zlib.crc32(first_batch),
            "the number of weights": net.weight_count,
        }
        if saved := self.run.next_stage():
            self.run.check_same(saved[1]["stage"], self.identity)
            self.state.restore(saved, self.run.ranks)
        self.saved_at = time.monotonic()

    def finish(self, label: str) -> None:
        """Make the updates that are left."""
        state, run, history = self.state, self.run, self.state.history
        shown = run.progress and not run.ranks.rank
        with Progress(label, state.update, self.steps, shown) as progress:
            self._validate_if_due()  # Ctrl-C may have cut the last one short.
            while state.update < self.steps:
                rate = state.optimizer.current_rate
                save_due, stop = self._update()
                if stop:
                    self.save()
                    run.ranks.from_first(None)  # A rank that left now would end rank 0 as it wrote.
                    raise KeyboardInterrupt
                self._validate_if_due()
                latest = history.validation[-1] if history.validation else None
                progress.show(state.update, history.losses, latest, rate)
                if save_due:
                    self.save()
        if self.validate is None:
            state.keep()
        self.save(write=time.monotonic() - run.began >= run.seconds_between_checkpoints)

    def save(self, write: bool = True) -> None:
        if self.run.checkpoint:
            arrays, info = self.state.snapshot(self.run.ranks)
            self.run.keep((arrays, {**info, "stage": self.identity}), write)
        self.saved_at = time.monotonic()

    def diagnosis(self, error: Exception) -> str:
        state = self.state
        batch, to_numpy = self._batch(min(state.update, self.steps - 1)), state.net.engine.to_numpy
        if not all(np.isfinite(to_numpy(array)).all() for array in (batch.x, batch.targets)):
            cause = "The batch holds NaN or infinity: remove or fill those values."
        elif state.update == 0:
            cause = "The data's values are probably too large: scale them."
        else:
            cause = f"The rate, {state.optimizer.current_rate:.3g}, is probably too high: lower it."
        return f"Training stopped at update {min(state.update + 1, self.steps)}. {error} {cause}"

    def _batch(self, update: int) -> Batch:
        return Batch(*self.batches(update))._replace(noise=Noise(self.seed, update))

    def _update(self) -> tuple[float, float]:
        """One update. Returns whether any rank wants to save, and whether any has heard Ctrl-C."""
        state, net, ranks = self.state, self.state.net, self.run.ranks
        batch = self._batch(state.update)
        if ranks.size > 1:
            batch = batch.rows(*ranks.rows(len(batch.x)))
        batch = net.checked(batch._replace(state=state.carried) if self.carry else batch)
        with np.errstate(all="ignore"):  # Overflow gets one clear message, below.
            outcome = self.method.run(net, batch)
        overdue = time.monotonic() - self.saved_at >= self.run.seconds_between_checkpoints
        numbers = [float(outcome.loss), net.count(batch), overdue, self.interrupts.pending]
        grads, (loss, count, save_due, stop) = ranks.sum(net.engine, outcome.grads, numbers)
        if not math.isfinite(loss):
            raise FloatingPointError(f"The loss is {loss}.")

        with self.interrupts.held():
            if self.validate is None and state.update % self.every == 0:
                state.keep()
            scale = 1 / (count or 1)
            norm = state.optimizer.step(grads, scale)
            state.update, state.carried = state.update + 1, outcome.state if self.carry else None
            state.follow_weights()
            state.history.add(state.update, loss * scale, norm, self.steps)
        return save_due, stop

    def _validate_if_due(self) -> None:
        state, ranks, history = self.state, self.run.ranks, self.state.history
        due = state.update % self.every == 0 or state.update == self.steps
        if not (self.validate and due and state.update > max(history.validated_at, default=0)):
            return
        score = ranks.from_first(self.validate(state.averaged))
        if not math.isfinite(score):
            raise FloatingPointError(f"The validation loss is {score}.")
        with self.interrupts.held():
            if score < min(history.validation, default=math.inf):
                state.keep()
            history.validated_at.append(state.update)
            history.validation.append(score)
