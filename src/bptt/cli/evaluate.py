"""`bptt eval`, for a model of any job."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bptt.cli.console import say
from bptt.cli.options import MACHINE, READING, Machine, Reading


def evaluate(
    model: Path,
    files: list[Path],
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Score a model on data that has the right answers.

    Parameters
    ----------
    model
        A model from `bptt train`.
    files
        Data in the form that it was trained on.
    as_json
        Print the scores as JSON.
    """
    loaded = machine.load(model)
    scores = loaded.evaluate(loaded.read(files, reading.options()))
    say(json.dumps(scores) if as_json else loaded.describe(scores))
