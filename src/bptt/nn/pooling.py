"""Reduce a sequence of outputs to one vector for each row."""

from typing import Any

import numpy as np

from bptt.engines import Array, Engine
from bptt.nn.recurrent import Recurrent

KINDS = ("last", "mean", "max")


def real_steps(engine: Engine, lengths: np.ndarray, time: int) -> Array:
    """Boolean (batch, time), false in the padding."""
    return engine.arange(time) < engine.asarray(lengths[:, None], "int64")


class Pooling:
    """The given kinds side by side, each over a row's real steps alone. An empty row gives zeros.

    "last" is each direction's final output, so for the reverse direction it is the first step's.
    """

    def __init__(self, *kinds: str) -> None:
        if not kinds or not set(kinds) <= set(KINDS):
            raise ValueError(f"pooling must be one or more of {KINDS}, not {kinds}.")
        self.kinds = kinds

    def forward(self, layer: Recurrent, y: Array, lengths: np.ndarray | None) -> tuple[Array, Any]:
        engine, xp, (batch, time, width) = layer.engine, layer.engine.xp, y.shape
        if not time:
            raise ValueError("There is nothing to pool: x has no steps.")
        lengths = np.full(batch, time) if lengths is None else lengths
        rows, units = engine.arange(batch)[:, None], engine.arange(width)
        pooled, sources = [], []
        for kind in self.kinds:
            if kind == "mean":  # y is zero in the padding.
                source = engine.asarray(1 / np.maximum(lengths, 1)[:, None], layer.dtype)
                pooled.append(xp.sum(y, axis=1) * source)
            else:
                if kind == "last":
                    ends = engine.asarray(np.maximum(lengths - 1, 0)[:, None], "int64")
                    steps = ends * (units < layer.hidden_size)
                else:
                    real = real_steps(engine, lengths, time)
                    steps = xp.argmax(xp.where(real[:, :, None], y, -np.inf), axis=1)
                source = rows, steps, units
                pooled.append(y[source])
            sources.append(source)
        return xp.concat(pooled, axis=1), (tuple(y.shape), sources)

    def backward(self, layer: Recurrent, tape: Any, d_pooled: Array) -> Array:
        """A mean shares its gradient among the steps; a pick hands it to the step that it took."""
        shape, sources = tape
        dy, width = layer.engine.zeros(shape, layer.dtype), shape[2]
        for i, (kind, source) in enumerate(zip(self.kinds, sources, strict=True)):
            d = d_pooled[:, i * width : (i + 1) * width]
            if kind == "mean":
                dy += (d * source)[:, None]
            else:
                dy[source] += d
        return dy
