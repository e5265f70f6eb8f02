"""`bptt predict`, for a model of any job but text."""

import io
from pathlib import Path

from bptt.cli.console import note, say
from bptt.cli.options import MACHINE, READING, Machine, Reading
from bptt.data.output import write_csv
from bptt.training.files import check_writable


def predict(
    model: Path,
    files: list[Path],
    /,
    *,
    level: float | None = None,
    plot: Path | None = None,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Print forecasts, classes, values or tags as CSV.

    Parameters
    ----------
    model
        A model from `bptt train`.
    files
        Data in the form that it was trained on. A forecast goes on from its last row.
    level
        For forecasts: the share of values that the interval should hold. The default is 0.8.
    plot
        For forecasts: a .png, .svg or .pdf file to draw the history, forecast and interval in.
    """
    loaded = machine.load(model)
    if loaded.kind == "text":
        raise ValueError(f"{model} is a text model. Use `bptt sample`.")
    if loaded.kind != "forecast" and (level is not None or plot):
        raise ValueError(f"--level and --plot are for forecasts, but {model} is for {loaded.kind}.")
    if plot:
        check_writable(plot, [model, *files])
    data = loaded.read(files, reading.options())
    options = {} if level is None else {"level": level}
    table = io.StringIO()
    write_csv(table, *loaded.predictions(data, **options))
    if plot:
        loaded.plot(data, path=plot, **options)
        note(f"Drew the forecast in {plot}.")
    say(table.getvalue(), end="")
