"""Work along the time axis of padded rows. Lengths are int64 (batch,)."""

from typing import Any

from bptt.onnx.graph import Graph, Value


def rows_input(graph: Graph, dtype: str, *step: int | str) -> tuple[Value, Value]:
    """Declare the inputs that every export has: x, and its lengths."""
    x = graph.input("x", dtype, "batch", "time", *step)
    return x, graph.input("lengths", "int32", "batch").cast("int64")


def times(count: Value) -> Value:
    return count.graph("Range", 0, count, 1)


def real_steps(count: Value, lengths: Value) -> Value:
    """Boolean (batch, count, 1): whether a step is within its row's length."""
    return times(count).reshape(-1, 1) < lengths.reshape(-1, 1, 1)


def take_steps(x: Value, steps: Any, lengths: Value) -> Value:
    """Each row at these steps, (batch, count) or (count,). One past an end reads that end."""
    graph = x.graph
    inside = graph("Max", graph("Min", steps, lengths.reshape(-1, 1) - 1), 0)
    return graph("GatherND", x, inside.reshape(0, 0, 1), batch_dims=1)


def in_groups(x: Value, lengths: Value, size: int, width: int) -> tuple[Value, Value]:
    """(batch, groups, size, width), a row's last step filling its last group; and the lengths."""
    count = (x.size(1) + (size - 1)) / size * size
    grouped = take_steps(x, times(count), lengths).reshape(0, -1, size, width)
    return grouped, (lengths + (size - 1)) / size


def fill_gaps(x: Value, lengths: Value, otherwise: Any) -> tuple[Value, Value]:
    """A NaN takes the value before it; at the start, the one after; else `otherwise`.

    Also returns how many values are known up to each step.
    """
    graph = x.graph
    known = graph("And", graph("Not", graph("IsNaN", x)), real_steps(x.size(1), lengths))
    counts = graph("CumSum", known.cast("int64"), 1)
    # List each channel's known values from place 1 on. The unknown all go to place 0.
    blank = graph("Expand", otherwise, graph("Shape", x) + [0, 1, 0])  # noqa: RUF005
    places, values = counts * known.cast("int64"), graph("Where", known, x, otherwise)
    listed = graph("ScatterElements", blank, places, values, axis=1)
    return graph("GatherElements", listed, graph("Max", counts, 1), axis=1), counts
