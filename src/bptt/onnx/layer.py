"""A recurrent layer as ONNX's native RNN, GRU and LSTM operators."""

from typing import Any, NamedTuple

import numpy as np

from bptt.cells import GRU_CELL, LSTM_CELL, elman
from bptt.engines import Weights
from bptt.nn import Recurrent
from bptt.onnx.graph import Graph


class Native(NamedTuple):
    operator: str
    gates: tuple[int, ...]  # Our gate blocks, in ONNX's order.
    attributes: dict[str, Any]


def _native(layer: Recurrent) -> Native:
    natives = {
        elman("tanh"): Native("RNN", (0,), {"activations": ["Tanh"] * layer.directions}),
        elman("relu"): Native("RNN", (0,), {"activations": ["Relu"] * layer.directions}),
        GRU_CELL: Native("GRU", (1, 0, 2), {"linear_before_reset": 1}),
        LSTM_CELL: Native("LSTM", (0, 3, 1, 2), {}),
    }
    if layer.cell not in natives:
        leak = getattr(layer.cell.forward, "leak", None)
        which = f"{layer.cell.name!r}" + (f" with leak={leak}" if leak else "")
        raise ValueError(
            f"ONNX has no operator for the cell {which}. It can express RNN (tanh or relu, with "
            "no leak), GRU and LSTM."
        )
    return natives[layer.cell]


def add_layer(
    graph: Graph, layer: Recurrent, x: str, lengths: str, state_prefix: str | None = ""
) -> str:
    """Add the layer, and return y. Its state becomes an input and an output, under the prefix.

    With no prefix, for a network that reads each sequence whole, it starts from zero.
    """
    native, directions, hidden = _native(layer), layer.directions, layer.hidden_size
    shape = layer.num_layers * directions, "batch", hidden
    names = [] if state_prefix is None else [state_prefix + n for n in layer.cell.state_names]
    first = [graph.input(name, "float32", *shape) for name in names]

    def reordered(arrays: tuple[Any, ...]) -> np.ndarray:
        stacked = np.array([layer.engine.to_numpy(array) for array in arrays])
        blocks = np.split(stacked, len(native.gates), axis=1)
        return np.concatenate([blocks[gate] for gate in native.gates], axis=1)

    y, lasts = graph("Transpose", x, perm=[1, 0, 2]), []  # ONNX Runtime takes time first.
    for index in range(layer.num_layers):
        w = Weights(*map(reordered, zip(*layer.layer_weights(index), strict=True)))
        own = [graph.part(name, index * directions, (index + 1) * directions, 0) for name in first]
        y, *last = graph.several(
            1 + len(first),
            native.operator,
            *(y, w.input, w.hidden, np.hstack([w.input_bias, w.hidden_bias]), lengths, *own),
            hidden_size=hidden,
            direction="bidirectional" if layer.bidirectional else "forward",
            **native.attributes,
        )
        y = graph("Reshape", graph("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, layer.output_size])
        lasts.append(last)
    for name, layers in zip(first, zip(*lasts, strict=True), strict=True):
        # ONNX Runtime gives an empty row a zero state, where it should keep its first.
        empty = graph("Reshape", graph("Equal", graph.cast(lengths, "int64"), 0), [1, -1, 1])
        last_state = graph("Where", empty, name, graph("Concat", *layers, axis=0))
        graph.output(f"next_{name}", last_state, *shape)
    return graph("Transpose", y, perm=[1, 0, 2])
