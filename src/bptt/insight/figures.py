"""The report's figures."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bptt.insight.canvas import COLOURS, INK, MUTED, Figure, colour_bar, label, panels
from bptt.insight.flow import Flow
from bptt.insight.truncation import KEPT, Truncation
from bptt.insight.verdict import FELT, percent, steps
from bptt.training import History

HALF, WIDE = (5.0, 3.5), (10.4, 2.9)
MAP_RANGE = 1e-6
SHOWN_UNITS = 64  # More would be thinner than a pixel, and read as noise.


def reach(flow: Flow, horizon: int, both_ways: bool) -> Figure:
    figure, (axes,) = panels(1, 1, HALF)
    _log_line(axes, np.arange(len(flow.reach)), flow.reach, 0, color=COLOURS[0], linewidth=2)
    axes.axhline(FELT, color=MUTED, linewidth=0.8, linestyle="--")
    if horizon < len(flow.reach) - 1 and np.isfinite(flow.reach).all():
        axes.axvspan(0, horizon, color=COLOURS[0], alpha=0.08, linewidth=0)
        _mark(axes, horizon, flow.reach[horizon], f"1% gets {steps(horizon)}", len(flow.reach) / 2)
    way = "from the loss, either way" if both_ways else "back from the loss"
    label(axes, "How far the gradient reaches", f"steps {way}", "gradient, relative to the start")
    return figure


def truncation(measured: Truncation, truncate: int | None) -> Figure:
    figure, (axes,) = panels(1, 1, HALF)
    lengths = [length for length in measured.lost if length <= measured.longest]
    lost = [measured.lost[length] for length in lengths]
    axes.plot(lengths, _finite(np.array(lost)), color=COLOURS[0], linewidth=2, marker=".")
    axes.axhline(1 - KEPT, color=MUTED, linewidth=0.8, linestyle="--")
    if truncate in lengths and np.isfinite(share := measured.lost[truncate]):
        words = f"{truncate:,} loses {percent(share)}"
        _mark(axes, truncate, share, words, measured.longest**0.8)
    if measured.overflows:
        _say_overflowed(axes)
    axes.set_xscale("log", base=2)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    label(axes, "What truncation loses", "steps between cuts", "share of the gradient")
    return figure


def terms(norms: np.ndarray) -> Figure:
    figure, (axes,) = panels(1, 1, (5.0, 4.4))
    norms = _finite(norms)
    top = np.nanmax(norms, initial=0.0) or 1.0
    scale = LogNorm(max(top * MAP_RANGE, np.nanmin(norms[norms > 0], initial=top / 10)), top)
    colours = colormaps["magma_r"].with_extremes(bad="#f3f5f8")
    colour_bar(axes, axes.imshow(norms, cmap=colours, norm=scale, interpolation="nearest"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    x, y = "k, the step that used the weights", "t, the step of the loss"
    label(axes, "What each loss teaches each step: |C[t,k]|", x, y, grid=False)
    return figure


def along(flow: Flow, stacked: bool) -> Figure:
    """`stacked` puts the two panels one above the other, to stand beside the map of terms."""
    figure, (above, below) = panels(2, 1, (5.0, 4.4)) if stacked else panels(1, 2, WIDE)
    for i, (name, norms) in enumerate(flow.along.items()):
        style: dict[str, Any] = {"color": COLOURS[i % len(COLOURS)], "linewidth": 1.1}
        _log_line(above, np.arange(len(norms)), norms, label=name, **style)
        below.plot(flow.jacobian_steps, _finite(flow.jacobians[name]), **style)
    below.axhline(1, color=MUTED, linewidth=0.8, linestyle="--")
    below.set_ylim(bottom=0)
    below.sharex(above)
    label(above, "The gradient at each step", "" if stacked else "step", "|dL/dh|")
    label(below, "The most that a step stretches it", "step", "Jacobian norm")
    return figure


def states(values: dict[str, np.ndarray], limits: dict[str, tuple[float, float]]) -> Figure:
    """One map of units against steps for each value, from arrays of (time, units)."""
    columns = len(values) if len(values) < 3 else 2 if len(values) == 4 else 3
    rows = -(-len(values) // columns)
    figure, grid = panels(rows, columns, (WIDE[0], 2.2 * rows + 0.2))
    for i, (axes, (name, array)) in enumerate(zip(grid, values.items(), strict=False)):
        low, high = limits[name]
        style = {"cmap": "RdBu_r" if low < 0 else "Reds", "vmin": low, "vmax": high}
        edges = -0.5, len(array) - 0.5, array.shape[1] - 0.5, -0.5
        shown = _finite(array[:, :: -(-array.shape[1] // SHOWN_UNITS)]).T
        image = axes.imshow(shown, aspect="auto", interpolation="nearest", extent=edges, **style)
        colour_bar(axes, image)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
        x, y = "step" * (i + columns >= len(values)), "unit" * (i % columns == 0)
        label(axes, name, x, y, grid=False)
    for axes in grid[len(values) :]:
        axes.remove()
    return figure


def training(history: History) -> Figure:
    figure, (left, right) = panels(1, 2, WIDE)
    left.plot(history.updates, history.losses, color=COLOURS[0], linewidth=1, label="training")
    if history.validation:
        style: dict[str, Any] = {"color": COLOURS[1], "marker": ".", "label": "validation"}
        left.plot(history.validated_at, history.validation, **style)
    _log_line(right, history.updates, np.array(history.norms), color=COLOURS[0], linewidth=1)
    label(left, "Loss", "update", "mean loss")
    label(right, "Gradient norm, before clipping", "update")
    return figure


def _finite(values: np.ndarray) -> np.ndarray:
    """Floats, with NaN, which is left undrawn, for whatever has overflowed or nearly has."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _log_line(axes: Axes, x: Any, y: np.ndarray, least_ratio: float = 50, **style: Any) -> None:
    """A line, on a log scale if its ends are far enough apart to need one."""
    if not np.isfinite(y).any():
        _say_overflowed(axes)
    y = _finite(np.where(y > 1e-100, y, np.nan))
    axes.plot(x, y, **style)
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if np.isfinite(y).any() and np.nanmax(y) > least_ratio * np.nanmin(y):
        axes.set_yscale("log")


def _say_overflowed(axes: Axes) -> None:
    axes.text(0.5, 0.5, "The gradient overflows", color=INK, ha="center", transform=axes.transAxes)


def _mark(axes: Axes, x: float, y: float, words: str, room: float) -> None:
    """A labelled point. Past `room`, the words go to its left, to stay inside the axes."""
    axes.plot(x, y, "o", color=COLOURS[1], markeredgecolor="white", markersize=8)
    place: dict[str, Any] = {"ha": "left" if x < room else "right", "textcoords": "offset points"}
    axes.annotate(words, (x, y), (6 if x < room else -6, 8), color=INK, fontsize=9, **place)
