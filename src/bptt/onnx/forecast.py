"""The forecast job in ONNX. It mirrors `jobs.forecast.model`, from raw rows to raw forecasts."""

from typing import Any

import numpy as np

from bptt.data.windows import ROUNDING, Panel
from bptt.jobs.forecast.model import KNEE, LEAST_SCALE, MOST_MOVE, Member, Shape
from bptt.onnx.graph import Graph, Value
from bptt.onnx.network import add_linear, add_network
from bptt.onnx.steps import fill_gaps, rows_input, take_steps

END = 2**62  # As the stop of a slice.


def _window(shape: Shape, x: Value, lengths: Value) -> Value:
    """The last rows, gaps filled. Before its start, a series repeats its first season."""
    graph = x.graph
    filled, counts = fill_gaps(x, lengths, 0.0)
    unbegun = graph("And", counts < 1, np.arange(shape.channels) >= shape.targets)
    steps = lengths.reshape(-1, 1) + np.arange(-shape.lookback, 0)
    steps = graph("Where", steps < 0, graph("Mod", steps, shape.season), steps)
    return take_steps(graph("Where", unbegun, 0.0, filled), steps, lengths)


def _calendar(graph: Graph, periods: list[float]) -> list[Value]:
    if not periods:
        return []
    turns = graph.input("day", "float64", "batch").reshape(-1, 1) / graph.double(periods)
    angles = (graph("Mod", turns, graph.double(1), fmod=1) * graph.double(2 * np.pi)).cast(
        "float32"
    )
    return [graph("Sin", angles), graph("Cos", angles)]


def _member(
    member: Member, window: Value, offset: Value, calendar: list[Value], share: float, gain: float
) -> Value:
    """share * linear + gain * correction, as (windows, horizon, the member's targets)."""
    graph, view, channels = window.graph, member.view, member.channels
    x = window.part(-view.lookback, END, 1)
    own, stretch = x.part(0, member.targets, 2), graph("Sqrt", offset * offset + KNEE**2)
    if view.bent:
        own = stretch * graph("Asinh", (own + offset) / KNEE)
    anchor: Value = own.part(-1, END, 1)
    scale: Any = 1.0
    if view.anchor == "mean":
        anchor = graph("ReduceMean", own, [1])
        variance = graph("ReduceMean", (own - anchor) * (own - anchor), [1])
        scale = graph("Sqrt", variance) + LEAST_SCALE
    x = graph("Concat", (own - anchor) / scale, x.part(member.targets, channels, 2), axis=2)

    def out_of(outputs: Value) -> Value:
        move = outputs.reshape(0, member.horizon, member.targets) * scale
        if not view.bent:
            return anchor + move
        move = graph("Clip", move / stretch, -MOST_MOVE, MOST_MOVE)
        return graph("Sinh", anchor / stretch + move) * KNEE - offset

    baseline = add_linear(member.linear, graph("Concat", x.reshape(0, -1), *calendar, axis=1))
    if member.network is None or not gain:
        return out_of(baseline) * share
    steps = view.lookback // view.patch
    patches = x.part(-steps * view.patch, END, 1).reshape(0, steps, -1)
    each = [graph("Tile", waves.reshape(0, 1, -1), [1, steps, 1]) for waves in calendar]
    lengths = graph("Expand", steps, graph("Shape", x, end=1))
    correction = add_network(member.network, graph("Concat", patches, *each, axis=2), lengths)
    return out_of(baseline) * (share - gain) + out_of(baseline + correction) * gain


def _scales(graph: Graph, panel: Panel, channels: int) -> list[Value]:
    """The centre, spread and offset of each row's series, as (batch, 1, channels or targets)."""
    series: Any = [0]
    if len(panel.keys) > 1:
        series = graph.input("series", "int64", "batch")
        graph.metadata["series"] = [str(key) for key in panel.keys]
    categories = (0, 0), (0, channels - panel.centre.shape[1])
    tables = np.pad(panel.centre, categories), np.pad(panel.spread, categories, constant_values=1)
    rows = [table[:, None] for table in tables] + [panel.offsets(panel.ends)]
    return [graph("Gather", table, series) for table in rows]


def add_forecast_job(graph: Graph, model: Any) -> None:
    ensemble, schema = model.ensemble_, model.schema_
    shape, targets = ensemble.shape, ensemble.shape.targets
    raw, lengths = rows_input(graph, "float32", shape.channels)
    calendar = _calendar(graph, schema.periods)
    centre, spread, offset = _scales(graph, model.present_.panel, shape.channels)
    window = _window(shape, (raw - centre) / spread, lengths)
    offset = graph("Expand", offset, graph("Shape", window.part(0, 1, 1).part(0, targets, 2)))

    # A member that is not joint takes each target as a window of its own.
    apart = graph("Transpose", window.part(0, targets, 2), perm=[0, 2, 1])
    repeated = [graph("Tile", c, [1, targets]).reshape(-1, len(schema.periods)) for c in calendar]
    alone = apart.reshape(-1, shape.lookback, 1), offset.reshape(-1, 1, 1), repeated
    parts = []
    for member, (share, gain) in zip(ensemble.members, ensemble.blend, strict=True):
        if share and member.view.joint:
            parts.append(_member(member, window, offset, calendar, share, gain))
        elif share:
            part = _member(member, *alone, share, gain).reshape(-1, targets, shape.horizon)
            parts.append(graph("Transpose", part, perm=[0, 2, 1]))

    centre, spread = centre.part(0, targets, 2), spread.part(0, targets, 2)
    last = centre + spread * window.part(-1, END, 1).part(0, targets, 2)
    floor = graph("Where", last < spread * -ROUNDING, -np.inf, ensemble.floor)
    forecast = graph("Max", centre + spread * graph("Sum", *parts), floor)
    graph.output("forecast", forecast, "batch", shape.horizon, targets)
    categories = [f"{name}={value}" for name, values in schema.categories for value in values]
    graph.metadata["channels"] = [*map(str, schema.numeric), *categories]
    graph.metadata["lookback"] = shape.lookback
