"""The classify, regress and tag jobs in ONNX. Each function mirrors one of `jobs.sequences`."""

from typing import Any

import numpy as np

from bptt.jobs.sequences.labels import BOLDNESS
from bptt.jobs.sequences.signals import GROUP, TAPS, Filters, Scaling
from bptt.jobs.sequences.words import FEATURES_A_WORD
from bptt.onnx.graph import Graph, Value
from bptt.onnx.network import add_network
from bptt.onnx.steps import fill_gaps, in_groups, real_steps, rows_input, take_steps, times


def _scaled(scaling: Scaling, raw: Value, lengths: Value) -> Value:
    graph = raw.graph
    values, _ = fill_gaps(raw, lengths, scaling.centre[: scaling.channels])
    parts = [values, values - take_steps(values, times(raw.size(1)) - 1, lengths)]
    if scaling.size > 2 * scaling.channels:
        parts.append(graph("IsNaN", raw).cast("float32"))
    straight = (graph("Concat", *parts, axis=2) - scaling.centre) / scaling.spread
    return (graph("Asinh", straight) - scaling.mean) / scaling.deviation


def _filtered(filters: Filters, x: Value, lengths: Value) -> tuple[Value, Value]:
    graph, span, responses = x.graph, int(filters.span), []
    steps = times(x.size(1)).reshape(-1, 1)
    for dilation, channels, weights, bias in zip(*filters[1:5], strict=True):
        read = graph("Gather", x, channels, axis=2)
        taps = take_steps(read, (steps + dilation * TAPS).reshape(-1), lengths)
        by_tap = weights.reshape(GROUP, len(channels), -1).T.reshape(-1, GROUP)
        responses.append(graph("MatMul", taps.reshape(0, -1, len(by_tap)), by_tap) + bias)
    passed = graph("Clip", graph("Concat", *responses, axis=2), 0.0, 1.0)
    grouped, spans = in_groups(passed, lengths, span, len(filters.mean))
    real = real_steps(grouped.size(1) * span, lengths).cast("float32").reshape(0, -1, span, 1)
    sums, counts = (graph("ReduceSum", a, [2], keepdims=0) for a in (grouped * real, real))
    return (sums / graph("Max", counts, 1.0) - filters.mean) / filters.deviation, spans


def add_sequence_job(graph: Graph, model: Any) -> None:
    encoding, says = model.encoding_, np.array([member.say for member in model.members_])
    if numbers := isinstance(encoding, Scaling):
        raw, lengths = rows_input(graph, "float32", encoding.channels)
        x = _scaled(encoding, raw, lengths)
        graph.metadata["channels"] = model.layout_.get("channels")
    else:
        x, lengths = rows_input(graph, "int64", FEATURES_A_WORD)
        graph.metadata |= {"unit": encoding.unit, "vocabulary": [None, *encoding.features]}

    outputs = []
    for member, say in zip(model.members_, says / says.sum(), strict=True):
        seen, steps = x, lengths
        if member.filters is not None:
            seen, steps = _filtered(member.filters, x, lengths)
        elif numbers:
            patches, steps = in_groups(x, lengths, member.patch, encoding.size)
            seen = patches.reshape(0, 0, -1)
        outputs.append(add_network(member.network, seen, steps) * say)
    z, count = graph("Sum", *outputs), model.shape_.outputs
    if model.kind == "regress":
        graph.output("values", z * model.deviation_ + model.mean_, "batch", count)
    else:
        rows = ("batch", "time") if model.kind == "tag" else ("batch",)
        graph.output("probabilities", graph("Softmax", z * BOLDNESS), *rows, count)
        graph.metadata["labels"] = model.classes_.tolist()
