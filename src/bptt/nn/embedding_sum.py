"""An encoder for steps that several tokens describe, such as a word and its affixes."""

from typing import Any

import numpy as np

from bptt.engines import Array
from bptt.nn.checks import indices, shaped, whole_number
from bptt.nn.dropout import Noise
from bptt.nn.module import Gradients, Module


class EmbeddingSum(Module):
    """x = sum_k weight[ids[..., k]]. Id 0 stands for nothing, and adds nothing."""

    def __init__(
        self,
        tokens: int,
        output_size: int,
        dtype: Any = "float32",
        engine: str = "cpu",
        seed: Any = None,
    ) -> None:
        super().__init__(dtype, engine, seed)
        self.tokens = whole_number("tokens", tokens)
        self.output_size = whole_number("output_size", output_size)
        self.shapes = {"weight": (self.tokens, self.output_size)}

    def _initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        # Small, so that a rare token holds what it learned and not what it drew.
        weight = 0.05 * rng.standard_normal(self.shapes["weight"], np.float32)
        weight[0] = 0
        return {"weight": weight}

    def __call__(self, ids: Any) -> Array:
        return self.forward(ids)[0]

    def forward(self, ids: Any, noise: Noise | None = None) -> tuple[Array, Any]:
        engine, ids = self.engine, indices(self.engine, "Token ids", ids, self.tokens)
        if ids.ndim < 1 or not ids.shape[-1]:
            raise ValueError(f"ids must have shape (..., ids a step), not {tuple(ids.shape)}.")
        flat, shape = ids.reshape(-1), (*ids.shape[:-1], self.output_size)
        (places,) = engine.xp.nonzero(flat != 0)
        used, steps = flat[places], places // ids.shape[-1]
        x = engine.sum_rows(self._own["weight"][used], steps, len(flat) // ids.shape[-1])
        return x.reshape(shape), (used, steps, shape)

    def backward(self, tape: Any, dx: Any) -> Gradients:
        """A token's row gets the sum of the gradients of all the steps that it describes."""
        used, steps, shape = tape
        used = indices(self.engine, "Token ids", used, self.tokens)
        shape = (*shape[:-1], self.output_size)
        dx = shaped(self.engine, "dx", dx, self.dtype, shape, "..., outputs")
        rows = dx.reshape(-1, self.output_size)[steps]
        return Gradients({"weight": self.engine.sum_rows(rows, used, self.tokens)})
