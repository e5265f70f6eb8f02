"""Class labels of any type: as numbers for the network, in model files, and as files spell them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bptt.data.columns import label_key

SMOOTHING = 0.1
BOLDNESS = 1.4  # Scales the logits, since smoothing and averaging leave them too timid.


def as_labels(y: Any) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    if isinstance(y, list) and labels.dtype.kind == "U":
        labels = np.array(y, object).ravel()  # NumPy would spell out a stray NaN or number.
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"Label {np.argmax(missing)} is missing (NaN). Fill it in, or drop it.")
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object:
            raise ValueError("Unknown label type: labels must be all strings or all whole numbers.")
    if labels.dtype.kind not in "OUiub":
        check_classification_targets(labels)
    return labels


def classes_of(labels: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """The distinct labels, and the `known` ones, in order."""
    classes = np.sort(pd.unique(labels)).astype(labels.dtype)
    if known is not None:
        check_same_type(classes, known)
        classes = np.union1d(known, classes)
    if len(classes) < 2:
        raise ValueError(f"The labels have only one class, {classes.tolist()}. Give two or more.")
    return classes


def check_same_type(labels: np.ndarray, classes: np.ndarray) -> None:
    if (labels.dtype.kind in "OU") != (classes.dtype.kind in "OU"):
        raise ValueError(
            f"The model's labels are like {classes.tolist()[0]!r}, but these are like "
            f"{labels[:1].tolist()[0]!r}. Convert them to the same type."
        )


def codes_of(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    return pd.Index(classes).get_indexer(labels)


def as_typed_in(classes: np.ndarray, spelled: Sequence[str] | np.ndarray) -> np.ndarray:
    """A file's labels, which are text, in the classes' type and letter case if they can be."""
    labels = np.asarray(spelled, object)
    if classes.dtype.kind == "b":
        truth = {"true": True, "false": False, "1": True, "0": False}
        labels = np.array([truth.get(label.lower(), label) for label in labels], object)
    elif classes.dtype.kind not in "OU":
        with suppress(ValueError):
            labels = pd.to_numeric(labels)
    else:
        known = {label_key(name): name for name in classes} | {name: name for name in classes}
        labels = np.array([known.get(s) or known.get(label_key(s), s) for s in labels], object)
    return labels


def saved_classes(classes: np.ndarray, majority: int) -> dict[str, Any]:
    kind = "str" if classes.dtype.kind == "U" else classes.dtype.name
    return {"classes": classes.tolist(), "label type": kind, "majority": majority}


def restored_classes(learned: dict[str, Any], outputs: int) -> tuple[np.ndarray, int]:
    classes = np.array(learned["classes"], learned["label type"])
    if classes.shape != (outputs,) or not np.array_equal(classes, np.unique(classes)):
        raise ValueError("the classes must be distinct, in order, and one for each output")
    return classes, range(outputs).index(learned["majority"])
