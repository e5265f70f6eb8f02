"""Each job's model in ONNX, with its scaling in the graph and its vocabulary in the metadata."""

from typing import Any

from bptt.onnx.graph import Graph
from bptt.onnx.network import add_network


def _add_text(graph: Graph, model: Any) -> None:
    x, lengths = (
        graph.input("x", "int64", "batch", "time"),
        graph.input("lengths", "int32", "batch"),
    )
    logits = add_network(graph, model.network_, x, lengths)
    graph.output("logits", logits, "batch", "time", len(model.vocabulary_))
    graph.metadata |= {
        "unit": model.vocabulary_.unit,
        "vocabulary": [None, *model.vocabulary_.tokens],
    }


def add_job(graph: Graph, model: Any) -> None:
    model._check_fitted()
    graph.metadata["job"] = model.kind
    {"text": _add_text}[model.kind](graph, model)
