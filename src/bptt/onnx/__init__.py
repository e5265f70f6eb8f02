"""Export a layer, a network or a job's model to ONNX. docs/onnx.md lists inputs and outputs."""

from pathlib import Path
from typing import Any

from bptt.gradients import Network
from bptt.jobs import Job
from bptt.nn import Embedding, Recurrent
from bptt.onnx.graph import Graph
from bptt.onnx.jobs import add_job
from bptt.onnx.layer import add_layer
from bptt.onnx.network import add_network
from bptt.training.files import check_writable, write_atomically

__all__ = ["export"]


def export(model: Any, path: str | Path) -> None:
    """Write `model` as one float32 ONNX file, which takes any batch size and any length."""
    check_writable(path)
    graph = Graph()
    if isinstance(model, Recurrent):
        x = graph.input("x", "float32", "batch", "time", model.input_size)
        y = add_layer(graph, model, x, graph.input("lengths", "int32", "batch"))
        graph.output("y", y, "batch", "time", model.output_size)
    elif isinstance(model, Network):
        if isinstance(model.encoder, Embedding):
            x = graph.input("x", "int64", "batch", "time")
        else:
            inputs = getattr(model.encoder or model.layer, "input_size", "inputs")
            x = graph.input("x", "float32", "batch", "time", inputs)
        z = add_network(graph, model, x, graph.input("lengths", "int32", "batch"))
        graph.output("z", z, "batch", *([] if model.pooling else ["time"]), model.outputs)
    elif isinstance(model, Job):
        add_job(graph, model)
    else:
        raise TypeError(f"export takes a bptt layer, Network or model, not {type(model).__name__}.")
    graph.outputs.sort(key=lambda output: output.name.startswith("next_"))  # The state comes last.
    write_atomically(path, graph.serialised())
