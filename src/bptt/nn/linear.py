"""The two linear maps: of vectors, and of tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bptt.engines import Array
from bptt.nn.checks import indices, real_array, shaped, whole_number
from bptt.nn.dropout import Noise
from bptt.nn.lookup import Lookup
from bptt.nn.module import Gradients, Module


class Linear(Module):
    """z = V x + b, along the last axis."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        dtype: Any = "float32",
        engine: str = "cpu",
        seed: Any = None,
    ) -> None:
        super().__init__(dtype, engine, seed)
        self.input_size = whole_number("input_size", input_size)
        self.output_size = whole_number("output_size", output_size)
        self.shapes = {"weight": (self.output_size, self.input_size), "bias": (self.output_size,)}

    def _initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        limit = self.input_size**-0.5
        weight = rng.uniform(-limit, limit, self.shapes["weight"])
        return {"weight": weight, "bias": np.zeros(self.output_size)}

    def __call__(self, x: Any) -> Array:
        return self.forward(x)[0]

    def forward(self, x: Any, noise: Noise | None = None) -> tuple[Array, Any]:
        """The tape is x itself, so change neither it nor the weights before `backward`."""
        x = self._checked(x)
        z = self.affine()(x.reshape(-1, self.input_size))
        return z.reshape(*x.shape[:-1], self.output_size), x

    def affine(self) -> Callable[[Array], Array]:
        """The engine's bare function of a matrix, for the present weights. It checks nothing."""
        return self._prepared.get("affine") or self._prepared.setdefault(
            "affine", self.engine.affine(self._own["weight"].T, self._own["bias"])
        )

    def backward(self, tape: Any, dz: Any) -> Gradients:
        """dV = sum dz x^T,   db = sum dz,   dx = V^T dz."""
        engine, x = self.engine, self._checked(tape)
        shape = (*x.shape[:-1], self.output_size)
        dz = shaped(engine, "dz", dz, self.dtype, shape, "..., outputs").reshape(-1, shape[-1])
        weights = {
            "weight": engine.matmul(dz.T, x.reshape(-1, self.input_size)),
            "bias": engine.sum_rows(dz, engine.zeros((len(dz),), "int64"), 1)[0],
        }
        return Gradients(weights, engine.matmul(dz, self._own["weight"]).reshape(x.shape))

    def _checked(self, x: Any) -> Array:
        x = real_array(self.engine, "x", x, self.dtype)
        if x.shape[-1:] != (self.input_size,):
            raise ValueError(f"x must have shape (..., {self.input_size}), not {tuple(x.shape)}.")
        return x


class Embedding(Module):
    """x = weight[token]. Given a readout as `tied_to`, it uses that weight and has none itself."""

    def __init__(
        self,
        tokens: int,
        output_size: int,
        dtype: Any = "float32",
        engine: str = "cpu",
        seed: Any = None,
        tied_to: Linear | None = None,
    ) -> None:
        super().__init__(dtype, engine, seed)
        self.tokens = whole_number("tokens", tokens)
        self.output_size = whole_number("output_size", output_size)
        self.tied_to, shape = tied_to, (self.tokens, self.output_size)
        if tied_to is None:
            self.shapes = {"weight": shape}
        elif (found := (tied_to.shapes["weight"], tied_to.dtype)) != (shape, self.dtype):
            raise ValueError(f"tied_to must have a weight {shape} of {self.dtype}, not {found}.")

    def _initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: rng.standard_normal(shape, np.float32) for name, shape in self.shapes.items()}

    def __call__(self, ids: Any) -> Array:
        return self.forward(ids)[0]

    def forward(self, ids: Any, noise: Noise | None = None, lazy: bool = False) -> tuple[Any, Any]:
        """With `lazy` set, the result is a `Lookup` where that saves the next layer work."""
        ids = indices(self.engine, "Token ids", ids, self.tokens)
        table = (self.tied_to or self)._own["weight"]
        if lazy and self.engine.takes_ids and ids.ndim == 2 and 4 * self.tokens <= ids.size:
            return Lookup(table, ids), None
        return table[ids], ids

    def backward(self, tape: Any, dx: Any) -> Gradients:
        """A token's row gets the sum of the gradients of all its uses."""
        if tape is not None:
            ids = indices(self.engine, "Token ids", tape, self.tokens)  # The caller's own array.
            shape = (*ids.shape, self.output_size)
            rows = shaped(self.engine, "dx", dx, self.dtype, shape, "..., outputs")
            dx = self.engine.sum_rows(rows.reshape(-1, shape[-1]), ids.reshape(-1), self.tokens)
        return Gradients({"weight": dx})
