"""A recurrent layer as ONNX's native RNN, GRU and LSTM operators."""

from typing import Any, NamedTuple

import numpy as np

from bptt.cells import GRU_CELL, LSTM_CELL, elman
from bptt.engines import Weights
from bptt.nn import Recurrent
from bptt.onnx.graph import Value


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


def add_layer(layer: Recurrent, x: Value, lengths: Value, streams: bool) -> Value:
    """y. If the layer `streams`, its state is an input and an output; else it starts from zero."""
    graph = x.graph
    native, directions, hidden = _native(layer), layer.directions, layer.hidden_size
    shape = layer.num_layers * directions, "batch", hidden
    first = [graph.input(name, "float32", *shape) for name in layer.cell.state_names if streams]

    def reordered(arrays: tuple[Any, ...]) -> np.ndarray:
        stacked = np.array([layer.engine.to_numpy(array) for array in arrays])
        blocks = np.split(stacked, len(native.gates), axis=1)
        return np.concatenate([blocks[gate] for gate in native.gates], axis=1)

    y, lasts = graph("Transpose", x, perm=[1, 0, 2]), []  # ONNX Runtime takes time first.
    for index in range(layer.num_layers):
        w = Weights(*map(reordered, zip(*layer.layer_weights(index), strict=True)))
        own = [state.part(index * directions, (index + 1) * directions, 0) for state in first]
        y, *last = graph.several(
            1 + len(first),
            native.operator,
            *(y, w.input, w.hidden, np.hstack([w.input_bias, w.hidden_bias])),
            *(lengths.cast("int32"), *own),
            hidden_size=hidden,
            direction="bidirectional" if layer.bidirectional else "forward",
            **native.attributes,
        )
        y = graph("Transpose", y, perm=[0, 2, 1, 3]).reshape(0, 0, layer.output_size)
        lasts.append(last)
    for state, layers in zip(first, zip(*lasts, strict=True), strict=True):
        # ONNX Runtime gives an empty row a zero state, where it should keep its first.
        kept = graph("Where", lengths.reshape(-1, 1) < 1, state, graph("Concat", *layers, axis=0))
        graph.output(f"next_{state.name}", kept, *shape)
    return graph("Transpose", y, perm=[1, 0, 2])
