"""`bptt.inspect`: measure a model on some data, and report where its gradient goes."""

import html
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bptt.gradients import Batch, Network
from bptt.insight import figures, page
from bptt.insight.canvas import Figure
from bptt.insight.flow import follow
from bptt.insight.recording import Recording
from bptt.insight.truncation import measure_truncation
from bptt.insight.units import ranges, survey
from bptt.insight.verdict import judge
from bptt.jobs.job import Example, Job
from bptt.nn.checks import whole_number
from bptt.training import History
from bptt.training.files import check_writable, write_atomically

SHOWN_STEPS = 512


def inspect(
    model: Job | Network,
    data: Any,
    targets: Any = None,
    *,
    truncate: int | None = None,
    history: History | None = None,
    **batch: Any,
) -> "Report":
    """Where the gradient goes in a trained model, or in a bare `Network`, on this data.

    A model takes the data that its `fit` does. A network takes x and targets, and by keyword the
    `state`, `lengths`, `resets` and `weights` of `Network.gradients`, and the `history` that
    `bptt.train` returned. `truncate` is the truncation to judge; a model's default is its own.
    """
    if truncate is not None:
        truncate = whole_number("truncate", truncate)
    if isinstance(model, Network):
        if targets is None:
            raise ValueError("A Network needs its targets too: call inspect(net, x, targets).")
        return Report(Example(model, Batch(data, targets, **batch), None, truncate), history)
    if not isinstance(model, Job):
        raise TypeError(
            f"model must be a trained model or a bptt.Network, not {type(model).__name__}. "
            "Open a file with bptt.load(path), and wrap a layer in bptt.Network(layer, outputs)."
        )
    if batch:
        raise TypeError(f"Only a bare Network takes {', '.join(batch)}; a model makes its own.")
    labelled = model.kind not in ("text", "forecast")
    if labelled and targets is None and isinstance(data, list | np.ndarray):
        raise ValueError("A gradient needs the right answers too: call inspect(model, X, y).")
    example = model.example(data if targets is None else (data, targets))
    example = example._replace(truncate=truncate or example.truncate)
    return Report(example, history or model.history_)


class Report:
    """Print it for the verdict, `save` it as a page, or end a notebook's cell with it.

    The numbers are in `flow`, `truncation` and `units`. `values` has each layer's states and
    gates over the start of the first row, as (time, units).
    """

    def __init__(self, example: Example, history: History | None = None) -> None:
        self.network, self.truncate, self.history = example.network, example.truncate, history
        with np.errstate(all="ignore"):  # Overflow is a finding here, and the verdict reports it.
            recording = Recording(example.network, example.batch)
            self.flow = follow(recording)
            self.truncation = measure_truncation(recording, self.truncate)
            self.units = survey(recording)
        self._both_ways = self.network.layer.bidirectional
        self.verdict = judge(self.flow, self.truncation, self.truncate, self.units, self._both_ways)
        self.lengths = recording.lengths
        row = int(np.argmax(self.lengths > 0))
        shown = row, slice(min(SHOWN_STEPS, self.lengths[row]))
        self.values = [{k: a[shown].copy() for k, a in v.items()} for v in recording.values]
        self.inputs = np.array(self.network.engine.to_numpy(recording.batch.x[shown]))
        self.tokens = example.tokens and example.tokens[shown[1]]

    def __repr__(self) -> str:
        return str(self.verdict)

    @cached_property
    def limits(self) -> list[dict[str, tuple[float, float]]]:
        """The ends of each value's colour scale: its range, or if it has none, what it spans."""
        bounds = ranges(self.network.layer.cell)
        return [{k: bounds.get(k) or _span(a) for k, a in v.items()} for v in self.values]

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Matplotlib figures by name. "terms" and "training" are there when they apply."""
        flow = self.flow
        drawn = {
            "reach": figures.reach(flow, self.verdict.horizon, self._both_ways),
            "truncation": figures.truncation(self.truncation, self.truncate),
            "along": figures.along(flow, stacked=flow.terms is not None),
            "states": figures.states(self.values[-1], self.limits[-1]),
        }
        if flow.terms is not None:
            drawn["terms"] = figures.terms(flow.terms)
        if self.history and self.history.updates:
            drawn["training"] = figures.training(self.history)
        return drawn

    def html(self, title: str = "") -> str:
        """One page that needs no other file and no network."""
        return page.render(self, title)

    def save(self, path: str | Path, title: str = "") -> None:
        check_writable(path)
        write_atomically(path, self.html(title).encode(errors="backslashreplace"))

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        return (
            f'<iframe srcdoc="{html.escape(self.html())}" sandbox="allow-scripts" '
            'title="Gradient report" style="width: 100%; height: 900px; border: 0"></iframe>'
        )


def _span(values: np.ndarray) -> tuple[float, float]:
    """Leaves out the largest few, which would wash out the colours of the rest."""
    sizes = np.abs(values[np.isfinite(values)])
    top = float(np.quantile(sizes, 0.98) or sizes.max()) if sizes.any() else 1.0
    return -top * bool((values < 0).any()), top
