"""Draw the recent past, the forecast and its interval."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from bptt.jobs.forecast.results import Present
from bptt.jobs.forecast.schema import Schema
from bptt.training.files import write_atomically

FORMATS = ("png", "svg", "pdf")
MOST_CHARTS = 8


def draw(present: Present, columns: list[np.ndarray], schema: Schema, level: float) -> Figure:
    """A chart for each series and target. `columns` are the forecast and its two bounds."""
    panel, (count, horizon, targets) = present.panel, columns[0].shape
    total, times = count * targets, _local(present.times(horizon)).reshape(count, horizon)
    charts = min(total, MOST_CHARTS)
    figure = Figure((9, 1.6 + 2.2 * charts), dpi=120, layout="constrained")
    column = figure.subplots(charts, squeeze=False)[:, 0]
    for chart, axes in enumerate(column):
        series, target = divmod(chart, targets)
        end, back = (
            panel.ends[[series]],
            np.arange(1 - min(panel.lengths[series], max(6 * horizon, 60)), 1),
        )
        past = panel.raw(panel.values[None, end + back, :targets], end)[0, :, target]
        past[~panel.known[end + back, target]] = np.nan
        before = _local(present.frequency.advance(panel.last[[series]].repeat(len(back)), back))
        after, (forecast, *bounds) = times[series], (c[series, :, target] for c in columns)
        title = ": ".join(
            str(n) for n in (panel.keys[series], schema.targets[target]) if n is not None
        )
        axes.plot(before, past, color="0.25", linewidth=1.2, label="history")
        style: dict[str, Any] = {"color": "C0", "marker": "." if horizon <= 36 else None}
        axes.plot(after, forecast, label="forecast", **style)
        shade = {"color": "C0", "alpha": 0.2, "label": f"{100 * level:g}% interval"}
        if len(after) > 1:
            axes.fill_between(after, *bounds, linewidth=0, **shade)
        else:
            axes.vlines(after, *bounds, linewidth=8, **shade)
        axes.set_title("".join(filter(str.isprintable, title)), loc="left", parse_math=False)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if isinstance(panel.last, pd.DatetimeIndex):
            axes.xaxis.set_major_formatter(
                dates.ConciseDateFormatter(axes.xaxis.get_major_locator())
            )
    figure.legend(
        *column[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    if total > charts:
        figure.suptitle(f"The first {charts} of {total:,} series")
    return figure


def save(figure: Figure, path: str | Path) -> None:
    kind, content = Path(path).suffix[1:].lower(), io.BytesIO()
    if kind not in FORMATS:
        raise ValueError(f"A plot's name must end in .png, .svg or .pdf, unlike {path}.")
    figure.savefig(content, format=kind)
    write_atomically(path, content.getvalue())


def _local(times: pd.Index) -> np.ndarray:
    return (times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times).to_numpy()
