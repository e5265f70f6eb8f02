"""Turn the record of an element-wise NumPy function into a Triton function, in float32."""

import hashlib
import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import triton
import triton.language as tl

from bptt.cells import Record, record

SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "absolute": "tl.abs({})",
    "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",  # By default a NaN would be hidden.
    "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "tanh": "1.0 - 2.0 / (1.0 + tl.exp(2.0 * {}))",
    "exp": "tl.exp({})",
    "log": "tl.log({})",
    "sqrt": "tl.sqrt({})",
    "less": "tl.where({} < {}, 1.0, 0.0)",
    "less_equal": "tl.where({} <= {}, 1.0, 0.0)",
    "equal": "tl.where({} == {}, 1.0, 0.0)",
    "not_equal": "tl.where({} == {}, 0.0, 1.0)",  # Triton's != is false for a NaN.
    "where": "tl.where({0} == 0.0, {2}, {1})",
}
# One instruction, about as precise as a TF32 or 16-bit product.
FAST_TANH = (
    'tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [{}], tl.float32, True, 1)'
)


def source(recorded: Record, arguments: int, exact: bool) -> str:
    """A function's text after its name. Each argument is a tuple of tiles, as is each result."""
    spellings = SPELLINGS if exact else {**SPELLINGS, "tanh": FAST_TANH}
    lines = [f"({', '.join(f'a{i}' for i in range(arguments))}):"]
    for number, (operation, *operands) in enumerate(recorded.steps):
        if operation == "load":
            value = "a{}[{}]".format(*operands)
        elif operation == "constant":
            value = f"tl.full((), float('{float(np.float32(operands[0]))}'), tl.float32)"
        else:
            value = spellings[operation].format(*(f"v{operand}" for operand in operands))
        lines.append(f"v{number} = {value}")
    groups = [  # A result may be a plain number.
        "".join(f"tl.broadcast_to(v{number}, a0[0].shape), " for number in group)
        for group in recorded.results
    ]
    lines.append("return " + "".join(f"({group}), " for group in groups))
    return "\n    ".join(lines) + "\n"


@cache
def render(function: Callable, sizes: tuple[int, ...], exact: bool) -> Any:
    """`function`, which takes tuples of these sizes, for kernels to call."""
    text = source(record(function, *sizes), len(sizes), exact)
    name = f"step_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    text, file = f"def {name}{text}", f"<bptt {name}>"
    linecache.cache[file] = len(text), None, text.splitlines(True), file  # Triton reads the source.
    names: dict[str, Any] = {"__name__": __name__, "tl": tl}
    exec(compile(text, file, "exec"), names)
    return triton.jit(names[name])
