"""Inference against ONNX Runtime's bare native operator, on time-major input."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import bptt
from benchmarks.peers import CELLS, twins
from benchmarks.shapes import drawn
from benchmarks.timing import check, race


def bare_operator(layer, batch, steps):
    """Our export, less its transposes and its handling of lengths."""
    with tempfile.TemporaryDirectory() as folder:
        bptt.onnx.export(layer, path := Path(folder) / "layer.onnx")
        model = onnx.load(path)
    node = next(node for node in model.graph.node if node.op_type == layer.cell.name)
    names = layer.cell.state_names
    node.input[:] = ["x", *node.input[1:4], "", *names]
    shapes = {"x": (steps, batch, layer.input_size)} | dict.fromkeys(
        names, (1, batch, layer.hidden_size)
    )
    declare = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = onnx.helper.make_graph(
        [node],
        "bare",
        [declare(name, shape=shape) for name, shape in shapes.items()],
        [declare(name, shape=None) for name in node.output],
        [weight for weight in model.graph.initializer if weight.name in node.input],
    )
    model.graph.CopyFrom(graph)
    return model.SerializeToString()


def infer(cell, batch, steps, inputs, hidden):
    layer, rng = twins(cell, inputs, hidden)[0], np.random.default_rng(0)
    x = rng.standard_normal((batch, steps, inputs), np.float32)
    parts = tuple(rng.standard_normal((layer.cell.states, 1, batch, hidden), np.float32))
    state = parts if len(parts) > 1 else parts[0]
    ours = partial(layer.step, x[:, 0], state) if steps == 1 else partial(layer, x, state)
    feed = {"x": x.swapaxes(0, 1).copy()} | dict(zip(layer.cell.state_names, parts, strict=True))
    peers, model = {}, bare_operator(layer, batch, steps)
    for threads in {1, bptt.get_threads()}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        runtime = onnxruntime.InferenceSession(model, options)
        peers[f"ONNX Runtime, {threads} threads"] = partial(runtime.run, None, feed)
        expected = runtime.run(None, feed)[0][:, 0].swapaxes(0, 1)
        check("ONNX Runtime", [ours()[0].reshape(expected.shape)], [expected])
    return race(f"{cell} {batch}, {steps}, {inputs}, {hidden}", ours, peers)


def _cases(shapes):
    return (infer(cell, *shape) for cell in CELLS for shape in shapes)


def _sizes(seed):
    return [(16, 32), (64, 256), *(shape[2:] for shape in drawn(seed, 2))]


def step_cases(seed):
    return _cases([(1, 1, *sizes) for sizes in _sizes(seed)])


def stream_cases(seed):
    return _cases([(1, 20_000, *sizes) for sizes in _sizes(seed)])


def batch_cases(seed):
    return _cases(
        [
            (32, 100, 32, 64),
            (64, 100, 128, 256),
            *((max(4, b), *rest) for b, *rest in drawn(seed, 2)),
        ]
    )
