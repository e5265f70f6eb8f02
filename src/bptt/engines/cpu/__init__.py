"""The default engine: Numba kernels on explicit vectors, shared out among threads."""

from bptt.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
