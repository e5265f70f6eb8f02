"""A linear map and a ReLU: the usual encoder of numeric steps."""

from typing import Any

from bptt.engines import Array
from bptt.nn.checks import shaped
from bptt.nn.dropout import Noise
from bptt.nn.linear import Linear
from bptt.nn.module import Gradients


class Dense(Linear):
    """a = max(0, z) with z = V x + b, along the last axis."""

    def forward(self, x: Any, noise: Noise | None = None) -> tuple[Array, Any]:
        z, x = super().forward(x)
        passes = ~(z <= 0)  # So written that a NaN passes, and is seen.
        return z * passes, (x, passes)

    def backward(self, tape: Any, dz: Any) -> Gradients:
        """The gradient of a reaches z only where z > 0; the rest is `Linear`'s."""
        x, passes = tape
        da = shaped(self.engine, "dz", dz, self.dtype, tuple(passes.shape), "..., outputs")
        return super().backward(x, da * passes)
