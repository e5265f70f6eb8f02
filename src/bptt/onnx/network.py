"""A network in ONNX: encoder, layer, pooling and readout."""

from typing import Any

import numpy as np

from bptt.gradients import Network
from bptt.nn import Embedding, Linear
from bptt.onnx.graph import Graph
from bptt.onnx.layer import add_layer


def real_steps(graph: Graph, x: str, lengths: str) -> str:
    """Boolean (batch, time, 1): whether a step is within its row's length."""
    time = graph("Squeeze", graph("Shape", x, start=1, end=2))
    steps = graph("Unsqueeze", graph("Range", 0, time, 1), [1])
    return graph("Less", steps, graph("Unsqueeze", graph.cast(lengths, "int64"), [1, 2]))


def add_linear(graph: Graph, linear: Any, x: str) -> str:
    weights = linear.state_dict()
    return graph("Add", graph("MatMul", x, weights["weight"].T), weights["bias"])


def _add_encoder(graph: Graph, net: Network, x: str) -> str:
    encoder = net.encoder
    if encoder is None:
        return x
    if type(encoder) is Embedding:
        return graph("Gather", (encoder.tied_to or encoder).state_dict()["weight"], x)
    if type(encoder) is Linear:
        return add_linear(graph, encoder, x)
    raise ValueError(f"ONNX export does not know the encoder {type(encoder).__name__}.")


def _add_pooling(graph: Graph, net: Network, kind: str, y: str, lengths: str) -> str:
    counts = graph("Unsqueeze", graph("Max", graph.cast(lengths, "int64"), 1), [1])
    if kind == "mean":
        return graph("Div", graph("ReduceSum", y, [1], keepdims=0), graph.cast(counts, "float32"))
    if kind == "max":  # An empty row keeps its first step, which is zero.
        real = real_steps(graph, y, graph("Squeeze", counts, [1]))
        return graph("ReduceMax", graph("Where", real, y, -np.inf), [1], keepdims=0)
    forward = (np.arange(net.layer.output_size) < net.layer.hidden_size).astype(int)
    steps = graph("Unsqueeze", graph("Mul", graph("Sub", counts, 1), forward), [1])
    return graph("Squeeze", graph("GatherElements", y, steps, axis=1), [1])


def add_network(
    graph: Graph, net: Network, x: str, lengths: str, state_prefix: str | None = ""
) -> str:
    """Add the network, and return the readout's outputs. For the prefix, see `add_layer`."""
    y = add_layer(graph, net.layer, _add_encoder(graph, net, x), lengths, state_prefix)
    if net.pooling:
        pooled = [_add_pooling(graph, net, kind, y, lengths) for kind in net.pooling.kinds]
        y = graph("Concat", *pooled, axis=1)
    return add_linear(graph, net.readout, y)
