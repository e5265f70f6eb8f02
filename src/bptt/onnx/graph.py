"""Build an ONNX graph by writing its operations in order."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from bptt.extras import require

onnx = require("onnx", "onnx")

OPSET, IR_VERSION = 18, 8  # Old enough for any runtime since 2023.


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.graph(name, *[self, other][:: -1 if reflected else 1])


@dataclass(frozen=True)
class Value:
    """An array in a graph. Arithmetic on it adds operations; on integers, / rounds down."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # So that NumPy leaves `array * value` to us.
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __truediv__, __lt__ = _operator("Sub"), _operator("Div"), _operator("Less")

    def cast(self, dtype: str) -> "Value":
        return self.graph("Cast", self, to=_element_type(dtype))

    def part(self, start: int, stop: int, axis: int) -> "Value":
        return self.graph("Slice", self, [start], [stop], [axis])

    def reshape(self, *shape: int) -> "Value":
        """A size of 0 keeps that axis as it is."""
        return self.graph("Reshape", self, shape)

    def size(self, axis: int) -> "Value":
        return self.graph("Squeeze", self.graph("Shape", self, start=axis, end=axis + 1))


class Graph:
    """An array or a number given in place of a `Value` is a constant, and None an absent input."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.metadata: dict[str, Any] = {}

    def input(self, name: str, dtype: str, *shape: int | str) -> Value:
        self.inputs.append(_declaration(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, *shape: int | str) -> None:
        self.nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_declaration(name, "float32", shape))

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add an operation with `count` results."""
        names = list(map(self._name_of, inputs))
        results = [f"{operator}_{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(onnx.helper.make_node(operator, names, results, **attributes))
        return [Value(self, name) for name in results]

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(1, operator, *inputs, **attributes)[0]

    def _name_of(self, value: Any) -> str:
        if value is None or isinstance(value, Value):
            return value.name if value else ""
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype({"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype))
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def double(self, values: Any) -> Value:
        """A float64 constant; any other float is float32."""
        return self("Constant", value=onnx.numpy_helper.from_array(np.asarray(values, float)))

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
