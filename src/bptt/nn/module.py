"""What every part with weights has in common."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from bptt.engines import Array, get_engine
from bptt.nn.checks import real_array

# The weights' shapes, and so the kernels' addresses, were worked out from these attributes.
FIXED = frozenset(
    {"engine", "dtype", "input_size", "output_size", "tokens", "outputs", "cell", "hidden_size"}
    | {"num_layers", "bidirectional", "directions", "bias", "layer", "readout", "encoder"}
)


class Forgetful(dict):
    """A cache that keeps nothing, for as long as the weights may change at any moment."""

    def setdefault(self, key: Any, value: Any = None) -> Any:
        return value


class Gradients(NamedTuple):
    """What a backward pass returns: the gradient of each thing that the forward pass read."""

    weights: dict[str, Array]
    x: Array = None
    state: Any = None


class Module:
    """Named weights: a module's own, and those of its `parts` under a prefix each.

    Weights are read-only except inside `editing`, so an engine's packed copy is never stale.
    A subclass fills in `shapes` or `parts`, and draws its own first weights in `_initial_weights`.
    """

    def __init__(self, dtype: Any = "float32", engine: str = "cpu", seed: Any = None) -> None:
        self.engine = get_engine(engine)
        self.dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        if self.dtype not in self.engine.dtypes:
            known = " or ".join(self.engine.dtypes)
            raise ValueError(f"dtype must be {known} on the {engine} engine, not {self.dtype!r}.")
        self.seed = int(np.random.default_rng(seed).integers(2**63))
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.parts: dict[str, Module] = {}
        self._prepared: dict[Any, Any] = {}  # Whatever the engine has made from the weights.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIXED and name in self.__dict__:
            raise AttributeError(
                f"{name} is fixed. To change it, make a new {type(self).__name__}."
            )
        super().__setattr__(name, value)

    def __copy__(self) -> "Module":
        """A copy that shared the weights would not hear of changes to them."""
        return deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_prepared": {}}

    def _initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {}

    @cached_property
    def _own(self) -> dict[str, Array]:
        """Drawn on first use, which a module that is about to be loaded never pays for."""
        drawn = self._initial_weights(np.random.default_rng(self.seed))
        return {name: self._private_copy(drawn[name]) for name in self.shapes}

    def _private_copy(self, array: Array) -> Array:
        return self.engine.stack([self.engine.asarray(array, self.dtype)])[0]

    def _modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        yield prefix, self
        for name, part in self.parts.items():
            yield from part._modules(prefix + name)

    def _arrays(self) -> dict[str, Array]:
        return {p + name: array for p, part in self._modules() for name, array in part._own.items()}

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            p + name: shape for p, part in self._modules() for name, shape in part.shapes.items()
        }

    @property
    def weight_count(self) -> int:
        return sum(map(math.prod, self.weight_shapes.values()))

    @property
    def itemsize(self) -> int:
        """The bytes to allow for a number. Much of the work on 16-bit ones is in float32."""
        return 8 if self.dtype == "float64" else 4

    @property
    def weights(self) -> Mapping[str, Array]:
        """The weights by name, read-only."""
        return MappingProxyType({k: self.engine.read_only(a) for k, a in self._arrays().items()})

    @contextmanager
    def editing(self) -> Iterator[Mapping[str, Array]]:
        """Lend the weights, to be changed in place: `weights[name][...] -= rate * gradient`."""
        lent, parts = self._arrays(), [part for _, part in self._modules()]
        for part in parts:
            part._prepared = Forgetful()
        try:
            yield MappingProxyType(lent)
        finally:
            lent.clear()  # The name that `as` binds outlives the block.
            for part in parts:
                part._prepared = {}

    def state_dict(self) -> dict[str, np.ndarray]:
        """NumPy copies of the weights, under PyTorch's names."""
        return {name: np.array(self.engine.to_numpy(a)) for name, a in self._arrays().items()}

    def load_state_dict(self, arrays: Mapping[str, Any]) -> None:
        """Replace every weight with a copy of the given one. On an error, none is replaced."""
        given = self.like_weights("weights", arrays)
        for prefix, part in self._modules():
            part._own = {name: part._private_copy(given[prefix + name]) for name in part.shapes}
            part._prepared.clear()

    def like_weights(self, what: str, arrays: Mapping[str, Any]) -> dict[str, Array]:
        """`arrays` on the engine, if there is one of the right shape for each weight."""
        shapes = self.weight_shapes
        if set(arrays) != set(shapes):
            missing, unknown = sorted({*shapes} - {*arrays}), sorted({*arrays} - {*shapes})
            raise ValueError(f"The {what} do not fit. Missing: {missing}. Not expected: {unknown}.")
        given = {name: real_array(self.engine, name, arrays[name], self.dtype) for name in shapes}
        for name, shape in shapes.items():
            if given[name].shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {tuple(given[name].shape)}.")
        return given
