"""Engines run any cell through time, and know no cell by name."""

from functools import cache
from importlib import import_module

from bptt.engines.contract import Array, Engine, Scan, Weights

__all__ = ["Array", "Engine", "Scan", "Weights", "get_engine"]

ENGINES = {"cpu": "CpuEngine", "reference": "ReferenceEngine", "gpu": "GpuEngine"}


@cache
def get_engine(name: str) -> Engine:
    """The engine of this name, imported on first use."""
    if name not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(map(repr, ENGINES))}, not {name!r}.")
    return getattr(import_module(f"bptt.engines.{name}"), ENGINES[name])()
