"""A network in ONNX: encoder, layer, pooling and readout."""

from typing import Any

import numpy as np

from bptt.gradients import Network
from bptt.nn import Dense, Embedding, EmbeddingSum, Linear
from bptt.onnx.graph import Value
from bptt.onnx.layer import add_layer
from bptt.onnx.steps import real_steps


def add_linear(linear: Linear, x: Value) -> Value:
    weights = linear.state_dict()
    return x.graph("MatMul", x, weights["weight"].T) + weights["bias"]


def _add_encoder(encoder: Any, x: Value) -> Value:
    graph = x.graph
    if encoder is None:
        return x
    if type(encoder) is Embedding:
        return graph("Gather", (encoder.tied_to or encoder).state_dict()["weight"], x)
    if type(encoder) is EmbeddingSum:
        table = encoder.state_dict()["weight"]
        table[0] = 0
        return graph("ReduceSum", graph("Gather", table, x), [2], keepdims=0)
    if type(encoder) is Linear:
        return add_linear(encoder, x)
    if type(encoder) is Dense:
        return graph("Relu", add_linear(encoder, x))
    raise ValueError(f"ONNX export does not know the encoder {type(encoder).__name__}.")


def _add_pooling(net: Network, kind: str, y: Value, lengths: Value) -> Value:
    graph = y.graph
    counts = graph("Max", lengths, 1).reshape(-1, 1)  # An empty row keeps its first step, a zero.
    if kind == "mean":
        return graph("ReduceSum", y, [1], keepdims=0) / counts.cast("float32")
    if kind == "max":
        real = graph("Where", real_steps(y.size(1), counts), y, -np.inf)
        return graph("ReduceMax", real, [1], keepdims=0)
    forward = (np.arange(net.layer.output_size) < net.layer.hidden_size).astype(int)
    steps = ((counts - 1) * forward).reshape(0, 1, -1)
    return graph("GatherElements", y, steps, axis=1).reshape(0, -1)


def add_network(net: Network, x: Value, lengths: Value, streams: bool = False) -> Value:
    """The readout's outputs."""
    y = add_layer(net.layer, _add_encoder(net.encoder, x), lengths, streams)
    if net.pooling:
        pooled = [_add_pooling(net, kind, y, lengths) for kind in net.pooling.kinds]
        y = y.graph("Concat", *pooled, axis=1)
    return add_linear(net.readout, y)
