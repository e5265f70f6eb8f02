"""Export a layer, a network or a job's model to ONNX. docs/onnx.md lists inputs and outputs."""

from pathlib import Path
from typing import Any

from bptt.gradients import Network
from bptt.jobs import Job
from bptt.nn import Embedding, EmbeddingSum, Recurrent
from bptt.onnx.graph import Graph
from bptt.onnx.layer import add_layer
from bptt.onnx.network import add_network
from bptt.onnx.steps import rows_input
from bptt.training.files import check_writable, write_atomically

__all__ = ["export"]


def export(model: Any, path: str | Path) -> None:
    """Write `model` as one float32 ONNX file, which takes any batch size and any length."""
    check_writable(path)
    graph = Graph()
    if isinstance(model, Recurrent):
        y = add_layer(model, *rows_input(graph, "float32", model.input_size), streams=True)
        graph.output("y", y, "batch", "time", model.output_size)
    elif isinstance(model, Network):
        _add_whole_network(graph, model, "z")
    elif isinstance(model, Job):
        _add_job(graph, model)
    else:
        raise TypeError(f"export takes a bptt layer, Network or model, not {type(model).__name__}.")
    graph.outputs.sort(key=lambda output: output.name.startswith("next_"))  # The state comes last.
    write_atomically(path, graph.serialised())


def _add_whole_network(graph: Graph, net: Network, output: str) -> None:
    if isinstance(net.encoder, Embedding):
        rows = rows_input(graph, "int64")
    elif isinstance(net.encoder, EmbeddingSum):
        rows = rows_input(graph, "int64", "ids")
    else:
        rows = rows_input(
            graph, "float32", getattr(net.encoder or net.layer, "input_size", "inputs")
        )
    z = add_network(net, *rows, streams=True)
    graph.output(output, z, "batch", *([] if net.pooling else ["time"]), net.outputs)


def _add_job(graph: Graph, model: Any) -> None:
    """The other jobs' libraries are imported only for their own models."""
    model._check_fitted()
    graph.metadata["job"] = model.kind
    if model.kind == "text":
        _add_whole_network(graph, model.network_, "logits")
        graph.metadata["unit"] = model.vocabulary_.unit
        graph.metadata["vocabulary"] = [None, *model.vocabulary_.tokens]
    elif model.kind == "forecast":
        from bptt.onnx.forecast import add_forecast_job

        add_forecast_job(graph, model)
    else:
        from bptt.onnx.sequences import add_sequence_job

        add_sequence_job(graph, model)
