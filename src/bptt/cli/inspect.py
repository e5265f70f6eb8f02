"""`bptt inspect`, for a model of any job."""

import textwrap
from pathlib import Path

from bptt.cli.console import note, say
from bptt.cli.options import MACHINE, READING, Machine, Reading
from bptt.training.files import check_writable


def inspect(
    model: Path,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    truncate: int | None = None,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Show where a model's gradient goes, and say whether it vanishes or explodes.

    Parameters
    ----------
    model
        A model from `bptt train`.
    files
        Data in the form that it was trained on, with the right answers.
    out
        The HTML page to write. Without it, only the verdict is printed.
    truncate
        The truncation to judge, in steps. By default, the one that the model was trained with.
    """
    from bptt.insight.report import inspect

    if out:
        check_writable(out, [model, *files])
    loaded = machine.load(model)
    report = inspect(loaded, loaded.read(files, reading.options()), truncate=truncate)
    if out:
        report.save(out, f"{model.name} on {', '.join(file.name for file in files)}")
    for line in str(report).splitlines():
        say(textwrap.fill(line, 80, subsequent_indent="  "))
    if out:
        note(f"Wrote {out}. Open it in a browser.")
