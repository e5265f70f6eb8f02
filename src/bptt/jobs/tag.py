"""The tag job: a label for each word, or for each step of a numeric sequence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.ragged import Ragged
from bptt.data.tagged import WORD, Tagged, read_tagged
from bptt.jobs.job import Example
from bptt.jobs.sequences import inputs, labels, scores
from bptt.jobs.sequences.ensemble import Ensemble
from bptt.jobs.sequences.inputs import Sequences
from bptt.jobs.sequences.recipe import LONGEST
from bptt.training import Run


class SequenceTagger(Ensemble):
    """Gives each step of a sequence a tag, from the steps on both sides of it.

    A sequence is a list of words, a plain sentence, or an array of (time, channels) with NaN for
    missing values. The settings are those of `SequenceClassifier`.
    """

    kind = "tag"
    classes_: np.ndarray

    def _head(self) -> dict[str, Any]:
        return {"label_smoothing": labels.SMOOTHING}

    def fit(self, X: Any, y: Any, run: Run | None = None) -> Self:
        """X holds the sequences, and y a list of tags for each."""
        sequences, tags = self.answered((X, y))
        known = self.classes_ if self._warm else None
        classes = labels.classes_of(tags.values, known)
        codes = Ragged(labels.codes_of(tags.values, classes), tags.lengths)
        old = labels.codes_of(classes if known is None else known, classes)
        # A long sequence gives a stretch at a time, so it must come up more often.
        weights = np.maximum(tags.lengths / LONGEST, 1) * (tags.lengths > 0)
        with run or Run() as run:
            self._train(sequences, codes, weights, len(classes), old, run)
            self.classes_, self.majority_ = classes, int(np.bincount(codes.values).argmax())
        return self

    def predict(self, X: Any) -> list[list[Any]]:
        """A list of tags for each sequence."""
        sequences = _sequences(X)
        best = self._outputs(sequences).argmax(axis=1)
        return [own.tolist() for own in Ragged(self.classes_[best], _lengths(sequences))]

    def predict_proba(self, X: Any) -> list[np.ndarray]:
        """Probabilities of (time, classes) for each sequence, in the order of `classes_`."""
        sequences = _sequences(X)
        return list(Ragged(softmax(self._outputs(sequences), axis=1), _lengths(sequences)))

    def score(self, X: Any, y: Any) -> float:
        """The share of all steps that get the right tag."""
        return float(self.evaluate((X, y))["accuracy"])

    def read(
        self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS, **columns: str | None
    ) -> Tagged:
        layout, parts = getattr(self, "layout_", None), []
        for path in paths:
            parts.append(read_tagged(path, **columns, options=options, layout=layout))
            layout = parts[-1].layout
        sequences, ids = [s for p in parts for s in p.sequences], [i for p in parts for i in p.ids]
        tags: Any = [own for part in parts for own in part.tags or ()]
        if len(tags) < len(sequences):
            tags = None
        elif hasattr(self, "classes_"):
            typed = labels.as_typed_in(self.classes_, list(chain.from_iterable(tags)))
            tags = [own.tolist() for own in Ragged(typed, _lengths(sequences))]
        return replace(parts[0], sequences=sequences, tags=tags, ids=ids)

    def answered(self, data: Any) -> tuple[Sequences, Ragged]:
        """Sequences and their tags, from what `read` gave or from a pair of them."""
        X, y = (data.sequences, data.tags) if isinstance(data, Tagged) else data
        if y is None:
            raise ValueError("There are no tags. Give one for each step, or use `bptt predict`.")
        sequences, y = _sequences(X), list(np.asarray(y) if hasattr(y, "__array__") else y)
        inputs.check_count("y", len(y), len(sequences))
        for i, (length, own) in enumerate(zip(lengths := _lengths(sequences), y, strict=True)):
            if isinstance(own, str) or not hasattr(own, "__len__"):
                raise ValueError(
                    f"y[{i}] must be a list of tags, not {own!r:.40}. For one label a sequence, "
                    "use SequenceClassifier."
                )
            if len(own) != length:
                raise ValueError(
                    f"Sequence {i} has {length} steps, but {len(own)} tags. Give one for each."
                )
        if not lengths.any():
            raise ValueError("Every sequence is empty. Give some that have steps.")
        return sequences, Ragged(labels.as_labels(list(chain.from_iterable(y))), lengths)

    def predictions(self, data: Tagged) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        words = not data.channels
        rows = (
            [name, step + 1, *([sequence[step]] if words else []), tag]
            for name, sequence, tags in zip(
                data.ids, data.sequences, self.predict(data.sequences), strict=True
            )
            for step, tag in enumerate(tags)
        )
        return ["id", "step", *(["word"] if words else []), "tag"], rows

    def evaluate(self, data: Any) -> dict[str, Any]:
        sequences, tags = self.answered(data)
        z = self._outputs(sequences)
        return scores.class_scores(z, tags.values, self.classes_, self.majority_)

    def describe(self, scores_: dict[str, Any]) -> str:
        return scores.describe_classes(scores_, "step")

    def example(self, data: Any) -> Example:
        sequences, tags = self.answered(data)
        codes = Ragged(labels.codes_of(tags.values, self.classes_), tags.lengths)
        rows = inputs.a_few(np.array([len(own) and own.min() >= 0 for own in codes], bool))
        return self._example(inputs.take(sequences, rows), codes.take(rows))

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, learned = super()._learned()
        return arrays, learned | labels.saved_classes(self.classes_, self.majority_)

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        super()._restore(arrays, learned)
        self.classes_, self.majority_ = labels.restored_classes(learned, self.shape_.outputs)


def _sequences(X: Any) -> Sequences:
    sequences: Any = inputs.as_sequences(X, words=True)
    if isinstance(sequences[0], str):
        return [WORD.findall(sentence) for sentence in sequences]
    return sequences


def _lengths(sequences: Any) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))
