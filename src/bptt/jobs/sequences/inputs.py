"""Check the sequences and weights that callers pass in, in any of their usual forms."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array

from bptt.data.ragged import Ragged

Sequences = Ragged | list[Any]  # Numbers as float32 (steps, channels), or texts, or lists of words.
FORMS = (
    "an array of (cases, time, channels) or (cases, time), a list of (time, channels) arrays, "
    "or a list of strings"
)


def is_table(X: Any) -> bool:
    """Whether X is (cases, time): the one form that has columns, as scikit-learn means them."""
    if getattr(X, "ndim", None) != 2:
        return False
    return X.shape[1] != 1 or not X.shape[0] or not isinstance(_first_cell(X), str)


def is_rows(X: list[Any]) -> bool:
    """Whether X is such a table, written as lists."""
    alike = all(isinstance(row, list) and len(row) == len(X[0]) > 0 for row in X)
    return bool(X) and alike and isinstance(X[0][0], int | float)


def _first_cell(X: Any) -> Any:
    return np.asarray(X[:1]).flat[0] if hasattr(X, "__array__") else None


def as_sequences(X: Any, words: bool = False) -> Sequences:
    """X as numbers or texts. With `words`, a sequence may also be a list of strings."""
    if isinstance(X, Ragged):
        return X
    if hasattr(X, "__array__"):
        X = np.asarray(X)
        if X.ndim == 2 and not words and not is_table(X):
            X = X[:, 0]
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        hint = " If this is one text, pass [text]." if isinstance(X, str) else ""
        raise TypeError(f"X must be {FORMS}, not {type(X).__name__}.{hint}")
    if isinstance(X, np.ndarray) and X.ndim in (2, 3) and X.size and X.dtype.kind in "fiub":
        return _numbers(X.reshape(len(X) * X.shape[1], -1), [X.shape[1]] * len(X))
    cases = list(X)
    if not cases:
        raise ValueError(f"X has 0 cases, but needs at least 1. Give {FORMS}.")
    if any(isinstance(case, str) for case in cases):
        return _strings(cases, "X")
    if words and all(np.iterable(case) for case in cases):
        first = next((word for case in cases for word in case), "")
        if isinstance(first, str):
            return [_strings(case, f"X[{i}]") for i, case in enumerate(cases)]
    arrays = [_case(case, i) for i, case in enumerate(cases)]
    for i, array in enumerate(arrays):
        if array.shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"X[{i}] has {array.shape[1]} channel(s), but X[0] has {arrays[0].shape[1]}. Each "
                "case must be (time, channels); if yours are (channels, time), transpose them."
            )
    return _numbers(np.concatenate(arrays), [len(array) for array in arrays])


def _strings(items: Iterable[Any], name: str) -> list[str]:
    for i, item in enumerate(items):
        if not isinstance(item, str):
            raise ValueError(f"{name} holds text, but {name}[{i}] is {item!r:.40}. Make it a str.")
    return [str(item) for item in items]


def _case(case: Any, i: int) -> np.ndarray:
    array = np.asarray(case)
    if array.ndim not in (1, 2) or not array.size:
        hint = " Reshape your data: if X is one case, pass [X]." if not array.ndim else ""
        raise ValueError(
            f"X[{i}] must have shape (time, channels) or (time,), with at least one step, "
            f"not {array.shape}.{hint}"
        )
    if array.dtype.kind in "US":
        raise ValueError(f"X[{i}] is a list of strings. Give each text as one: ' '.join(words).")
    return array.reshape(len(array), -1)


def _numbers(values: np.ndarray, lengths: list[int]) -> Ragged:
    with np.errstate(over="ignore"):
        values = check_array(values, dtype="float32", ensure_all_finite="allow-nan", input_name="X")
    return Ragged(values, lengths)


def take(sequences: Sequences, rows: np.ndarray) -> Sequences:
    if len(rows) == len(sequences) and (np.diff(rows) > 0).all():
        return sequences
    return sequences.take(rows) if isinstance(sequences, Ragged) else [sequences[i] for i in rows]


def a_few(usable: np.ndarray) -> np.ndarray:
    """Up to eight rows, from the first usable one to the last: files are often sorted by class."""
    if not len(rows := np.flatnonzero(usable)):
        raise ValueError("No sequence has labels that the model knows. Give data like its own.")
    return rows[:: -(-len(rows) // 8)]


def check_count(name: str, count: int, cases: int) -> None:
    if count != cases:
        raise ValueError(f"X has {cases:,} cases, but {name} has {count:,}. Give one for each.")


def case_weights(sample_weight: Any, cases: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(cases)
    weights = np.asarray(sample_weight, float)
    if weights.shape != (cases,):
        raise ValueError(f"sample_weight must have shape ({cases},), not {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("Each sample_weight must be a finite number of at least 0.")
    return weights
