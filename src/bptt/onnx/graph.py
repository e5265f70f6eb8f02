"""Build an ONNX graph by writing its operations in order."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np

from bptt.extras import require

onnx = require("onnx", "onnx")

OPSET, IR_VERSION = 18, 8  # Old enough for any runtime since 2023.


class Graph:
    """Values are referred to by name. An array or a number given in place of one is a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.metadata: dict[str, Any] = {}

    def input(self, name: str, dtype: str, *shape: int | str) -> str:
        self.inputs.append(_declaration(name, dtype, shape))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        self.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        self.outputs.append(_declaration(name, "float32", shape))

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add an operation with `count` results."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = [f"{operator}_{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(onnx.helper.make_node(operator, names, results, **attributes))
        return results

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def cast(self, value: str, dtype: str) -> str:
        return self("Cast", value, to=_element_type(dtype))

    def part(self, value: str, start: Any, stop: Any, axis: int) -> str:
        return self("Slice", value, [start], [stop], [axis])

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype({"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype))
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def serialised(self) -> bytes:
        helper = onnx.helper
        model = helper.make_model(
            helper.make_graph(self.nodes, "bptt", self.inputs, self.outputs, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="bptt",
            producer_version=version("bptt"),
        )
        helper.set_model_props(model, {k: json.dumps(v) for k, v in self.metadata.items()})
        onnx.checker.check_model(model)
        return model.SerializeToString()


def _element_type(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declaration(name: str, dtype: str, shape: tuple[int | str, ...]) -> Any:
    return onnx.helper.make_tensor_value_info(name, _element_type(dtype), shape)
