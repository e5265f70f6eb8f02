"""The GPU engine: the time loop as one persistent Triton kernel, on PyTorch tensors as storage.

Read in this order: `plans` (three ways to cut up the work), `kernels` (the time loops), `tiles`
and `products` (their parts), `rendering` (a cell as Triton), and then the host's side, from the
top down: `scan`, `passes` (with `orders` and `blocks`), `sweep` and `launcher`.
"""

from bptt.extras import require

for module in ("torch", "triton", "array_api_compat"):
    require(module, "gpu")

from bptt.engines.gpu.engine import GpuEngine  # noqa: E402

__all__ = ["GpuEngine"]
