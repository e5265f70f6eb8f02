"""`bptt train forecast`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from bptt.cli.console import note, say
from bptt.cli.options import MACHINE, READING, TRAINING, Machine, Reading, Running, Training
from bptt.cli.training import train_job
from bptt.training import Run


def train_forecast(
    files: list[Path],
    /,
    *,
    target: list[str] | None = None,
    horizon: int | None = None,
    inputs: Annotated[list[str] | None, Parameter(negative="--no-inputs")] = None,
    time: str | None = None,
    id: str | None = None,
    lookback: int | None = None,
    season: int | None = None,
    running: Running,
    training: Training = TRAINING,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Learn to forecast the columns of a table.

    Parameters
    ----------
    files
        One or more tables with a row for each time: CSV or .xlsx.
    target
        A column to forecast. May be repeated. By default, every column of numbers.
    horizon
        How many rows ahead to forecast. The default is 12.
    inputs
        A column whose past may help. May be repeated. By default, all that are not targets.
    time
        The column that gives the time, or several, as in Date,Time. By default, it is found.
    id
        The column that tells several series apart.
    lookback
        How many rows a forecast reads. By default, it is chosen from the data.
    season
        How many rows a season has, or 1 for none. By default, it is found.
    """

    def fit(model: Any, run: Run) -> None:
        data = model.read(files, reading.options())
        if run.ranks.rank == 0:
            series = f" in {len(data.keys):,} series" if data.id is not None else ""
            spacing = "with no time column" if not data.time else f"one {data.frequency}"
            gaps = f" {data.gaps:,} absent time(s) count as missing values." if data.gaps else ""
            note(f"Read {len(data.table) - data.gaps:,} rows{series}, {spacing}.{gaps}")
        model.fit(data, run=run)

    settings = {"target": target, "horizon": horizon, "inputs": inputs, "time": time, "id": id}
    settings |= {"lookback": lookback, "season": season, "missing": reading.missing}
    groups = running, training, machine
    model = train_job("forecast", files, groups, settings, fit, asdict(reading))
    if model is not None:
        say(model.summary())
        note(
            f"Next: bptt predict {shlex.join(map(str, [running.out, *files]))} --plot forecast.png"
        )
