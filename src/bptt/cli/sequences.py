"""The commands that learn from sequences with answers: classes, numbers or tags."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

from bptt.cli.console import note, say
from bptt.cli.options import MACHINE, READING, TRAINING, Machine, Reading, Running, Training
from bptt.cli.training import train_job
from bptt.training import Run


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Shared:
    label: str | None = None
    """The column to predict. Columns that are not named are found from the data."""
    id: str | None = None
    """The column that tells the sequences apart."""
    time: str | None = None
    """The column that orders the rows of a sequence."""
    held_out: float = 0.2
    """The share of the data on which a trial model is scored. The default is 0.2; 0 skips it."""
    members: int | None = None
    """How many networks to average."""


SHARED = Shared()


def train_classify(
    files: list[Path],
    /,
    *,
    text: str | None = None,
    class_weight: Literal["balanced"] | None = None,
    shared: Shared = SHARED,
    running: Running,
    training: Training = TRAINING,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Learn a class for each sequence or text.

    Parameters
    ----------
    files
        .ts files, or tables with a row for each step, each case or each text.
    text
        The column of texts.
    class_weight
        Train on every class equally often, however rare it is.
    """
    groups = running, training, machine
    _train("classify", files, groups, shared, reading, {"text": text}, class_weight=class_weight)


def train_regress(
    files: list[Path],
    /,
    *,
    text: str | None = None,
    shared: Shared = SHARED,
    running: Running,
    training: Training = TRAINING,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Learn a number for each sequence or text.

    Parameters
    ----------
    files
        .ts files, or tables with a row for each step, each case or each text.
    text
        The column of texts.
    """
    _train("regress", files, (running, training, machine), shared, reading, {"text": text})


def train_tag(
    files: list[Path],
    /,
    *,
    shared: Shared = SHARED,
    running: Running,
    training: Training = TRAINING,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Learn a tag for each word or step.

    Parameters
    ----------
    files
        CoNLL-U files, files with a word and its tag on each line, or tables with a row a step.
    """
    _train("tag", files, (running, training, machine), shared, reading, {})


def _train(
    kind: str,
    files: list[Path],
    groups: tuple[Running, Training, Machine],
    shared: Shared,
    reading: Reading,
    columns: dict[str, str | None],
    **settings: Any,
) -> None:
    from bptt.jobs.sequences.trial import fit_with_trial

    columns = {"label": shared.label, "id": shared.id, "time": shared.time, **columns}
    trials = []

    def fit(model: Any, run: Run) -> None:
        data = model.read(files, reading.options(), **columns)
        if not run.ranks.rank:
            note(_summary(data))
            if shared.held_out:
                note("First comes a trial, with some data held out. --held-out 0 skips it.")
        trials.append(fit_with_trial(model, data, shared.held_out, run))

    options = {**columns, **asdict(reading), "held_out": shared.held_out}
    model = train_job(kind, files, groups, {**settings, "members": shared.members}, fit, options)
    if model is None:
        return
    (scores, retrained), running = trials[0], groups[0]
    if scores:
        say(f"On held-out data:\n{model.describe(scores)}")
        if retrained:
            say("\nThose are a trial model's scores. The saved one learned from all the data.")
        if running.start_from:
            say(f"They are too good if {running.start_from} was trained on the same data.")
    elif shared.held_out:
        say("There is too little data to hold any out, so the model's quality is unknown.")
    note(f"Next: bptt predict {shlex.quote(str(running.out))} FILE")


def _summary(data: Any) -> str:
    """What was read, so that a misreading shows before the training does."""
    from bptt.data.columns import listing

    words = [f"Read {len(data.ids):,} sequence{'s' * (len(data.ids) != 1)}"]
    if data.channels:
        lengths = [len(own) for own in getattr(data, "cases", None) or data.sequences]
        steps = " to ".join(f"{n:,}" for n in sorted({min(lengths), max(lengths)}))
        words.append(f" of {steps} steps, with the channel(s) {listing(data.channels, 6)}")
    if label := data.layout.get("label"):
        words.append(f"; learning {label!r}")
    return "".join(words) + "."
