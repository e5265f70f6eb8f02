"""What an engine offers. The rest of the library is written once, on these few primitives.

Engines trust their arguments: `bptt.nn` checks shapes, dtypes, lengths and token ids first.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import Cell

Array = Any  # An engine's own array: NumPy's on the CPU, PyTorch's on the GPU.


class Weights(NamedTuple):
    """The weights of one direction of one layer, or their gradients, in PyTorch's layout."""

    input: Array  # U, (input blocks * hidden, inputs)
    hidden: Array  # W, (hidden blocks * hidden, hidden)
    input_bias: Array
    hidden_bias: Array


class Scan(ABC):
    """One layer, ready to run. The second direction, if any, reads each row from its end.

    It keeps a copy of the weights, in whatever layout suits it. Below, `state` and `d_state` are
    (states, directions, batch, hidden) and are *updated in place*; nothing else is written to.
    They are contiguous along their last two axes.
    `lengths`, int64 (batch,), and `resets`, boolean (batch, time), are NumPy arrays or None;
    `resets` may also be the engine's own array.
    """

    @abstractmethod
    def forward(
        self, x: Array, state: Array, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Array, Any]:
        """From x, (batch, time, inputs), to y, (batch, time, directions * hidden), and a tape.

        The tape is None unless `keep` is set. It shares no memory with x, y or the state.
        """

    @abstractmethod
    def backward(self, tape: Any, dy: Array, d_state: Array) -> tuple[list[Weights], Array]:
        """The gradients of each direction's weights, and of x. A tape can be used many times."""

    @abstractmethod
    def read(self, tape: Any) -> Array:
        """Each step's states, then its saved values: (values, directions, batch, time, hidden)."""


class Engine(ABC):
    """The arrays' methods here are NumPy's; an engine on other arrays overrides them."""

    name: str
    dtypes: tuple[str, ...] = ("float32", "float64")
    xp: Any = np  # The array-API namespace of this engine's arrays.
    takes_ids = False  # Whether a scan takes int64 (batch, time) as x, meaning one-hot inputs.

    def __reduce__(self) -> tuple[Any, ...]:
        from bptt.engines import get_engine

        return get_engine, (self.name,)

    def take_place(self, place: int) -> None:  # noqa: B027
        """Where this process is number `place` on its host, keep out of the others' way."""

    def owns(self, values: Any) -> bool:
        """Whether `values` is an array of a kind that only this engine can read."""
        return False

    def free_memory(self) -> int | None:
        """The bytes left for this engine's arrays, or None if they live in the host's memory."""
        return None

    def asarray(self, values: Any, dtype: str) -> Array:
        """`values` as this engine's array, copied only if need be."""
        return np.asarray(values, dtype)

    def to_numpy(self, array: Any) -> np.ndarray:
        """This engine's array, or anything that NumPy can read, as a NumPy array."""
        return np.asarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.zeros(shape, dtype)

    def arange(self, count: int) -> Array:
        return np.arange(count)

    def stack(self, arrays: Sequence[Array]) -> Array:
        """A new contiguous array with these along its first axis."""
        return np.array(arrays)

    def take(self, array: Array, rows: Array) -> Array:
        """`array[rows]`, for whole numbers of any shape."""
        return array.take(rows, axis=0)

    def bounds(self, array: Array) -> list[int]:
        """The least and the greatest of some whole numbers."""
        return [int(array.min()), int(array.max())]

    def uniform(self, stream: tuple[int, int, int], start: int, shape: tuple[int, ...]) -> Array:
        """Multiples of 2^-16 from 0 to 1, as float32: those of a random `stream`, from `start` on.

        A stream is named by three numbers below 2^63. Every engine gives the same bits, since
        Philox computes any draw, which is 16 of these numbers, from its place alone.
        """
        (draw, skipped), size = divmod(start, 16), math.prod(shape)
        source = np.random.Philox(
            key=stream[0], counter=np.array([draw, *stream[1:], 0], np.uint64)
        )
        bits = source.random_raw(-(-(skipped + size) // 4)).view(np.uint16)[skipped:][:size]
        return bits.reshape(shape) * np.float32(2**-16)

    def read_only(self, array: Array) -> Array:
        view = array.view()
        view.flags.writeable = False
        return view

    @abstractmethod
    def scan(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> Scan:
        """Prepare a layer. Unless `backward` is set, it will only be run forward."""

    @abstractmethod
    def affine(self, weight: Array, bias: Array | None) -> Callable[[Array], Array]:
        """The function `a @ weight + bias` of a matrix `a`, valid while the weights stand."""

    def matmul(self, a: Array, b: Array) -> Array:
        return self.affine(b, None)(a)

    @abstractmethod
    def update(self, rule: Callable, arrays: Sequence[Array], numbers: Sequence[float]) -> None:
        """Overwrite the leading `arrays` with the results of `rule(*arrays, *numbers)`.

        The rule is element-wise NumPy, as a cell is, and returns a tuple.
        """

    @abstractmethod
    def softmax(self, logits: Array, scale: Array) -> Array:
        """Overwrite each row with `scale[row] * softmax(row)`, and return its log-sum-exp."""

    def draw(self, logits: Array, sharpness: float, uniform: float) -> int:
        """An index drawn from softmax(sharpness * logits), by a `uniform` number from 0 to 1.

        `logits`, a contiguous vector, may be overwritten.
        """
        z = self.to_numpy(logits).astype(float)
        totals = np.exp((z - z.max()) * sharpness).cumsum()
        return int(totals.searchsorted(uniform * totals[-1], "right"))

    @abstractmethod
    def sum_rows(self, rows: Array, ids: Array, count: int) -> Array:
        """A matrix of `count` rows, whose row i is the sum of the `rows` with id i."""

    @abstractmethod
    def sum_squares(self, arrays: Sequence[Array]) -> float: ...
