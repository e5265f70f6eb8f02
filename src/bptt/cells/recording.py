"""Record an element-wise NumPy function as a list of operations, for the fast engines to render.

The function runs once, on stand-ins that note each operation. An engine then needs only
`PRIMITIVES`. Every value is a float: a comparison gives 1 or 0, and `where` tests for non-zero.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

PRIMITIVES = (
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum"),
    *("tanh", "exp", "log", "sqrt", "less", "less_equal", "equal", "not_equal", "where"),
)

# NumPy gives booleans for these, and keeps them so under the next. It adds two as `or`.
TESTS = ("less", "greater", "equal", "not_equal", "logical", "bitwise", "invert")
KEEP_BOOLEANS = ("add", "multiply", "maximum", "minimum")


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Real) or (2 * float(exponent)) % 1:
        _refuse("a power that is not a constant multiple of 0.5")
    whole, half = divmod(abs(float(exponent)), 1)
    result = np.sqrt(x) if half else 1.0
    for _ in range(int(whole)):
        result = result * x
    return 1.0 / result if exponent < 0 else result


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


REWRITTEN: dict[str, Callable[..., Any]] = {
    "greater": lambda x, y: np.less(y, x),
    "greater_equal": lambda x, y: np.less_equal(y, x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "positive": lambda x: x,
    "power": _power,
    "clip": _clip,
    "sign": lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, x)),
    "zeros_like": lambda x: 0.0,
    "ones_like": lambda x: 1.0,
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda x, y: np.where(x, y != 0, 0.0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda x, y: np.where(x, 1.0, y != 0)),
    **dict.fromkeys(("logical_not", "invert"), lambda x: x == 0),
}


class Record(NamedTuple):
    """Each step is ("load", argument, index), ("constant", value) or (primitive, *earlier steps).

    `results` mirrors the tuples that the function returned, with the number of a step for a value.
    """

    steps: tuple[tuple[Any, ...], ...]
    results: tuple[tuple[int, ...], ...]


def record(function: Callable[..., Any], *sizes: int) -> Record:
    """Record `function`, which takes tuples of these sizes and returns a tuple of tuples."""
    steps: dict[tuple[Any, ...], int] = {}
    arguments = [
        tuple(_StandIn(steps, ("load", argument, i)) for i in range(size))
        for argument, size in enumerate(sizes)
    ]
    results = tuple(tuple(_number(steps, v) for v in group) for group in function(*arguments))
    return Record(tuple(steps), results)


def _refuse(operation: str) -> NoReturn:
    known = ", ".join(sorted({*PRIMITIVES, *REWRITTEN}))
    raise NotImplementedError(
        f"The fast engines cannot run {operation} in a cell. Write it with these NumPy functions: "
        f"{known}. Or pass engine='reference', which runs any NumPy."
    )


def _number(steps: dict[tuple[Any, ...], int], value: Any) -> int:
    if isinstance(value, _StandIn):
        return value.number
    if np.ndim(value):
        _refuse(f"a constant array of shape {np.shape(value)}")
    return steps.setdefault(("constant", float(value)), len(steps))


def _is_boolean(value: Any) -> bool:
    return isinstance(value, _StandIn) and value.boolean


class _StandIn(NDArrayOperatorsMixin):
    dtype = np.dtype(float)

    def __init__(self, steps: dict[tuple[Any, ...], int], step: tuple[Any, ...]) -> None:
        self.steps, self.number = steps, steps.setdefault(step, len(steps))
        self.boolean = False

    def _apply(self, name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if name not in REWRITTEN and name not in PRIMITIVES:
            _refuse(f"np.{name}")
        if "out" in options:
            _refuse(f"an in-place np.{name} (write a = a + b, not a += b)")
        if options:
            _refuse(f"np.{name} with {', '.join(options)}=")
        boolean = name in KEEP_BOOLEANS and all(map(_is_boolean, operands))
        name = "maximum" if boolean and name == "add" else name
        if name in REWRITTEN:
            result = REWRITTEN[name](*operands)
        else:
            result = _StandIn(self.steps, (name, *(_number(self.steps, x) for x in operands)))
        if boolean or name.startswith(TESTS):
            result.boolean = True
        return result

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._apply(name, operands, options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return self._apply(function.__name__, operands, options)

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype) == bool:
            return self != 0
        if np.dtype(dtype).kind != "f" and not self.boolean:
            _refuse(f".astype({np.dtype(dtype)})")
        return self * 1.0 if self.boolean else self

    def __bool__(self) -> NoReturn:
        _refuse("`if`, `and`, `or` or `max` on an array")

    def __float__(self) -> NoReturn:
        _refuse("a function of the math module")

    def __getitem__(self, _: Any) -> NoReturn:
        _refuse("indexing")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f".{name}")
