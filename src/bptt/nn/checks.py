"""Checks on what callers pass in. The kernels take raw addresses, so nothing unchecked goes on."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from bptt.engines import Array, Engine


def whole_number(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise ValueError(f"{name} can be at most {most:,}, not {value:,}.")
    return int(value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0.0 <= float(value) < 1.0:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0.0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def real_array(engine: Engine, name: str, values: Any, dtype: str) -> Array:
    """`values` as the engine's array. Real numbers of any type are converted; nothing else is."""
    if type(values) is not np.ndarray:
        if engine.owns(values):
            return engine.asarray(values, dtype)
        try:
            values = np.asarray(values)
        except ValueError:
            raise ValueError(
                f"{name} must be one rectangular array. Pad its rows, and pass lengths=."
            ) from None
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, such as {dtype}, not {values.dtype}.")
    return engine.asarray(values, dtype)


def shaped(engine: Engine, name: str, values: Any, dtype: str, shape: tuple, axes: str) -> Array:
    array = real_array(engine, name, values, dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape ({axes}) = {shape}, not {tuple(array.shape)}.")
    return array


def holds_integers(array: Array) -> bool:
    return array.dtype.kind in "iu" if isinstance(array, np.ndarray) else "int" in str(array.dtype)


def indices(engine: Engine, name: str, values: Any, count: int) -> Array:
    """`values` as the engine's int64 array, each from 0 to count - 1."""
    if not engine.owns(values):
        values = np.asarray(values)
    if 0 not in values.shape:
        if not holds_integers(values):
            raise TypeError(f"{name} must hold whole numbers, not {values.dtype}.")
        low, high = engine.bounds(values)
        if low < 0 or high >= count:
            wrong = low if low < 0 else high
            raise ValueError(f"{name} must be from 0 to {count - 1}, but one is {wrong}.")
    return engine.asarray(values, "int64")


def row_lengths(engine: Engine, lengths: Any, batch: int, time: int) -> np.ndarray | None:
    if lengths is None:
        return None
    lengths = engine.to_numpy(lengths)
    if lengths.shape != (batch,):
        raise ValueError(f"lengths must have shape (batch,) = ({batch},), not {lengths.shape}.")
    if batch and lengths.dtype.kind not in "iu":
        raise TypeError(f"lengths must hold whole numbers, not {lengths.dtype}.")
    if batch and (lengths.min() < 0 or lengths.max() > time):
        wrong = lengths.min() if lengths.min() < 0 else lengths.max()
        raise ValueError(f"lengths must be from 0 to the {time} steps of x, but one is {wrong}.")
    return lengths.astype(np.int64)


def reset_marks(engine: Engine, resets: Any, batch: int, time: int) -> Array | None:
    """The engine's own array stays where it is, since no value in it can be wrong."""
    if resets is None:
        return None
    resets = resets if engine.owns(resets) else np.asarray(resets)
    if resets.shape != (batch, time):
        raise ValueError(
            f"resets must have shape (batch, time) = {(batch, time)}, not {tuple(resets.shape)}."
        )
    if resets.dtype not in (np.bool_, engine.xp.bool):
        raise TypeError(f"resets must be boolean, not {resets.dtype}. Pass resets.astype(bool).")
    return resets
