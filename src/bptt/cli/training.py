"""What `bptt train` does for every job, around the job's own reading and fitting."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bptt.cli.console import note
from bptt.cli.options import Machine, Running, Training
from bptt.cli.ranks import joined_ranks
from bptt.engines.threads import set_threads
from bptt.jobs.job import job_class, load
from bptt.training import Diverged, Run
from bptt.training.files import check_writable, remove

# A model that goes on learning may change these settings. The others fix its weights or its data.
ADJUSTABLE = {"dropout", "steps", "batch", "rate", "truncate", "class_weight"}


def train_job(
    kind: str,
    files: Sequence[Path],
    groups: tuple[Running, Training, Machine],
    settings: dict[str, Any],
    fit: Callable[[Any, Run], Any],
    reading: dict[str, Any],
) -> Any:
    """Make a model, call `fit(model, run)`, and save it. Returns the model, on rank 0 alone.

    `settings` are the job's own, None where the user gave none. `reading` holds every other option
    that affects the data, so that a resumed run can tell if one has changed.
    """
    running, training, machine = groups
    given = {k: v for k, v in {**asdict(training), **settings}.items() if v is not None}
    checkpoint = Path(f"{running.out}.resume")
    set_threads(machine.threads)
    with joined_ranks(running.mpi, machine.threads) as ranks:
        ranks.use(machine.engine)
        if ranks.rank == 0:
            check_writable(running.out, files)
            check_writable(checkpoint, files)
            if checkpoint.exists() and not running.resume:
                note(f"Starting afresh. To go on from {checkpoint}, stop now and add --resume.")
        model = _model(kind, given, running, machine.engine)
        options = {**given, **reading, "seed": running.seed, "engine": machine.engine}
        identity = {f"--{k.replace('_', '-')}": str(v) for k, v in options.items() if v is not None}
        identity |= {"the job": kind, "the data's digest": _digest(files)}
        if running.start_from:
            identity["the digest of --from"] = _digest([running.start_from])

        started = time.monotonic()
        try:
            fit(model, Run(True, checkpoint, running.resume, identity, ranks=ranks))
        except KeyboardInterrupt:
            if ranks.rank == 0 and checkpoint.exists():
                note("Stopped. To go on, repeat the command with --resume.")
            elif ranks.rank == 0:
                note("Stopped before there was anything to save.")
            raise
        except Diverged as error:
            if ranks.rank:
                return None
            spare = running.out.with_stem(running.out.stem + ".last-good")
            check_writable(spare, files)
            model.save(spare)
            remove(checkpoint)
            raise Diverged(f"{error} The last good weights are in {spare}.") from None
        if ranks.rank:
            return None
        model.save(running.out)
        remove(checkpoint)
        note(f"Trained in {time.monotonic() - started:.1f} s, and saved to {running.out}.")
        return model


def _model(kind: str, given: dict[str, Any], running: Running, engine: str) -> Any:
    if running.start_from is None:
        return job_class(kind)(**given, engine=engine, random_state=running.seed)
    model = load(running.start_from, engine)
    if model.kind != kind:
        raise ValueError(
            f"--from needs a {kind} model, but {running.start_from} is for {model.kind}."
        )
    for name, value in given.items():
        if name not in ADJUSTABLE and _spelled(value) != _spelled(getattr(model, name)):
            raise ValueError(f"--{name} is fixed by the model given with --from. Leave it out.")
    changed = {name: value for name, value in given.items() if name in ADJUSTABLE}
    vars(model).update({"steps": None, **changed}, warm_start=True, random_state=running.seed)
    return model


def _spelled(setting: Any) -> list[str]:
    """A setting in one form, so that `--target sold` agrees with Python's target="Sold"."""
    return [str(one).casefold() for one in (setting if isinstance(setting, list) else [setting])]


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        if path.is_file():  # A pipe can be read only once.
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
