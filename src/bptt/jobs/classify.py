"""The jobs with one answer for each sequence: a class, or a number."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import validate_data

from bptt.data.cases import Cases, read_cases
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.ragged import Ragged
from bptt.jobs.job import Example
from bptt.jobs.sequences import inputs, labels, scores
from bptt.jobs.sequences.ensemble import Ensemble
from bptt.jobs.sequences.inputs import Sequences
from bptt.training import Run

POOLING = ("mean", "max")


class CaseEstimator(Ensemble):
    """X is an array of (cases, time, channels) or (cases, time), a list of (time, channels) arrays
    of any lengths, or a list of strings. NaN is a missing value.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, run: Run | None = None) -> Self:
        """A case's weight is how often it is trained on; one of 0 is left out altogether."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not self._warm:
            for name in ("history_", "n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        sequences, y = self._sequences(X, fitting=not self._warm), self._checked_answers(y)
        inputs.check_count("y", len(y), len(sequences))
        weights = self._weights(y, inputs.case_weights(sample_weight, len(y)))
        if not len(used := np.flatnonzero(weights)):
            raise ValueError("Every weight is zero. Give some cases a weight above zero.")
        _point_out_transposed(sequences)
        with run or Run() as run:
            self._fit(inputs.take(sequences, used), y[used], weights[used], run)
        return self

    @abstractmethod
    def _checked_answers(self, y: Any) -> np.ndarray: ...

    @abstractmethod
    def _fit(self, sequences: Sequences, y: np.ndarray, weights: np.ndarray, run: Run) -> None: ...

    def _weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights

    def _sequences(self, X: Any, fitting: bool = False) -> Sequences:
        if not fitting:
            self._check_fitted()
        elif isinstance(X, list) and inputs.is_rows(X):
            X = np.array(X)
        if inputs.is_table(X):
            X = validate_data(self, X, reset=fitting, ensure_all_finite="allow-nan")
        return inputs.as_sequences(X)

    def read(
        self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS, **columns: str | None
    ) -> Cases:
        layout, parts, numeric = getattr(self, "layout_", None), [], self.kind == "regress"
        for path in paths:
            parts.append(
                read_cases(path, **columns, options=options, layout=layout, numeric_labels=numeric)
            )
            layout = parts[-1].layout
        found = [part.labels for part in parts if part.labels is not None]
        answers = np.concatenate(found) if len(found) == len(parts) else None
        if answers is not None and hasattr(self, "classes_"):
            answers = labels.as_typed_in(self.classes_, answers)
        cases, ids = [c for p in parts for c in p.cases], [i for p in parts for i in p.ids]
        return replace(parts[0], cases=cases, labels=answers, ids=ids)

    def answered(self, data: Any) -> tuple[Sequences, np.ndarray]:
        """X and y, from what `read` gave or from a pair (X, y)."""
        X, y = (data.cases, data.labels) if isinstance(data, Cases) else data
        if y is None:
            raise ValueError("The file has no labels. Give one that has, or use `bptt predict`.")
        sequences, y = inputs.as_sequences(X), self._checked_answers(y)
        inputs.check_count("y", len(y), len(sequences))
        return sequences, y

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, learned = super()._learned()
        names = "n_features_in_", "feature_names_in_"
        return arrays, learned | {
            name: getattr(self, name) for name in names if hasattr(self, name)
        }

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        super()._restore(arrays, learned)
        if "n_features_in_" in learned:
            self.n_features_in_ = int(learned["n_features_in_"])
        if "feature_names_in_" in learned:
            self.feature_names_in_ = np.array(learned["feature_names_in_"], object)


def _point_out_transposed(sequences: Sequences) -> None:
    if isinstance(sequences, Ragged):
        time, channels = sequences.lengths.max(), sequences.values.shape[1]
        if channels > 12 * time:
            warnings.warn(
                f"X is read as {time} step(s) of {channels} channels. If it is (cases, channels, "
                "time), as in aeon and sktime, pass X.transpose(0, 2, 1).",
                stacklevel=3,
            )


class SequenceClassifier(ClassifierMixin, CaseEstimator):
    """Gives each sequence or text a class.

    X is an array of (cases, time, channels) or (cases, time), a list of (time, channels) arrays of
    any lengths, or a list of strings. NaN is a missing value. The model averages `members`
    networks, each trained for `steps` updates; a setting left as None is chosen from the data.
    `class_weight` is "balanced", or a dict from labels to weights. With `warm_start`, `fit` goes
    on from the present weights, and takes in new words and new classes.
    """

    kind = "classify"
    classes_: np.ndarray

    def __init__(
        self,
        *,
        cell: str = "gru",
        hidden: int = 64,
        layers: int = 1,
        dropout: float = 0.2,
        members: int | None = None,
        steps: int | None = None,
        batch: int | None = None,
        rate: float | None = None,
        class_weight: Any = None,
        engine: str = "cpu",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.cell, self.hidden, self.layers, self.dropout = cell, hidden, layers, dropout
        self.members, self.steps, self.batch, self.rate = members, steps, batch, rate
        self.engine, self.warm_start, self.random_state = engine, warm_start, random_state
        self.class_weight = class_weight

    def _head(self) -> dict[str, Any]:
        return {"pooling": POOLING, "label_smoothing": labels.SMOOTHING}

    def _checked_answers(self, y: Any) -> np.ndarray:
        return labels.as_labels(y)

    def _weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * compute_sample_weight(self.class_weight, y)

    def _fit(self, sequences: Sequences, y: np.ndarray, weights: np.ndarray, run: Run) -> None:
        known = self.classes_ if self._warm else None
        classes = labels.classes_of(y, known)
        codes, old = (
            labels.codes_of(y, classes),
            labels.codes_of(classes if known is None else known, classes),
        )
        self._train(sequences, codes, weights, len(classes), old, run)
        self.classes_, self.majority_ = classes, int(np.bincount(codes).argmax())

    def predict(self, X: Any) -> np.ndarray:
        best = self._outputs(self._sequences(X)).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of (cases, classes), in the order of `classes_`."""
        return softmax(self._outputs(self._sequences(X)), axis=1)

    def predictions(self, data: Cases) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        chances = self.predict_proba(data.cases)
        rows = zip(data.ids, self.classes_[chances.argmax(axis=1)], chances.round(6), strict=True)
        header = ["id", "label", *(f"p({label})" for label in self.classes_)]
        return header, ([name, label, *own.tolist()] for name, label, own in rows)

    def evaluate(self, data: Any) -> dict[str, Any]:
        sequences, y = self.answered(data)
        return scores.class_scores(self._outputs(sequences), y, self.classes_, self.majority_)

    def describe(self, scores_: dict[str, Any]) -> str:
        return scores.describe_classes(scores_, "case")

    def example(self, data: Any) -> Example:
        sequences, y = self.answered(data)
        codes = labels.codes_of(y, self.classes_)
        rows = inputs.a_few(codes >= 0)
        return self._example(inputs.take(sequences, rows), codes[rows])

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if isinstance(self.class_weight, dict):  # As pairs, since JSON's keys lose their type.
            settings["class_weight"] = list(self.class_weight.items())
        return settings

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, learned = super()._learned()
        return arrays, learned | labels.saved_classes(self.classes_, self.majority_)

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        super()._restore(arrays, learned)
        self.classes_, self.majority_ = labels.restored_classes(learned, self.shape_.outputs)
        if isinstance(self.class_weight, list):
            self.class_weight = dict(self.class_weight)


class SequenceRegressor(RegressorMixin, CaseEstimator):
    """Gives each sequence or text a number, or several if y is (cases, outputs).

    X and the settings are those of `SequenceClassifier`.
    """

    kind = "regress"
    mean_: np.ndarray
    deviation_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _head(self) -> dict[str, Any]:
        return {"pooling": POOLING, "loss": "mse"}

    def _checked_answers(self, y: Any) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _fit(self, sequences: Sequences, y: np.ndarray, weights: np.ndarray, run: Run) -> None:
        mean, deviation = np.asarray(y.mean(axis=0)), np.where(y.std(axis=0) > 0, y.std(axis=0), 1)
        if self._warm:
            mean, deviation = self.mean_, self.deviation_
        targets = _standard(y, mean, deviation)
        self._train(sequences, targets, weights, mean.size, np.arange(mean.size), run)
        self.mean_, self.deviation_ = mean, deviation

    def predict(self, X: Any) -> np.ndarray:
        z = self._outputs(self._sequences(X))
        return z.reshape(len(z), *self.mean_.shape) * self.deviation_ + self.mean_

    def predictions(self, data: Cases) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        values = self.predict(data.cases).reshape(len(data.ids), -1)
        names = (
            [f"value{i + 1}" for i in range(values.shape[1])] if values.shape[1] > 1 else ["value"]
        )
        rows = zip(data.ids, values.tolist(), strict=True)
        return ["id", *names], ([name, *(f"{v:.9g}" for v in own)] for name, own in rows)

    def evaluate(self, data: Any) -> dict[str, Any]:
        sequences, y = self.answered(data)
        guess = self.predict(sequences)
        return scores.value_scores(guess, _shaped_like(y, self.mean_), self.mean_)

    def describe(self, scores_: dict[str, Any]) -> str:
        return scores.describe_values(scores_)

    def example(self, data: Any) -> Example:
        sequences, y = self.answered(data)
        rows = inputs.a_few(np.ones(len(y), bool))
        targets = _standard(y[rows], self.mean_, self.deviation_)
        return self._example(inputs.take(sequences, rows), targets)

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, learned = super()._learned()
        return arrays | {"target mean": self.mean_, "target deviation": self.deviation_}, learned

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        super()._restore(arrays, learned)
        self.mean_, self.deviation_ = arrays["target mean"], arrays["target deviation"]
        if self.mean_.size != self.shape_.outputs or self.mean_.shape != self.deviation_.shape:
            raise ValueError("its targets' scaling does not fit its outputs")


def _shaped_like(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    if y[0].size != mean.size:
        raise ValueError(
            f"y must have {mean.size} value(s) a case, as in training, not {y[0].size}."
        )
    return y.reshape(len(y), *mean.shape)


def _standard(y: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return ((_shaped_like(y, mean) - mean) / deviation).reshape(len(y), -1)
