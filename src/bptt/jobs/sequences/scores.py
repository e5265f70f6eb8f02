"""Scores beside those of the simplest guess, as JSON and in words."""

from typing import Any

import numpy as np
from scipy.special import log_softmax
from scipy.stats import binomtest

from bptt.jobs.sequences.labels import check_same_type, codes_of

MOST_IN_A_MATRIX = 20  # More classes would not fit across a terminal.


def class_scores(
    z: np.ndarray, labels: np.ndarray, classes: np.ndarray, majority: int
) -> dict[str, Any]:
    """From logits z. A label outside `classes` counts as an error, but has no loss."""
    check_same_type(labels, classes)
    known = (truth := codes_of(labels, classes)) >= 0
    losses = -log_softmax(z[known], axis=1)[np.arange(known.sum()), truth[known]]
    names = np.concatenate([classes, np.unique(labels[~known])])
    truth, guess = codes_of(labels, names), z.argmax(axis=1)
    right, actual, guessed = (
        np.bincount(codes, minlength=len(names)) for codes in (truth[truth == guess], truth, guess)
    )
    shares = {
        "precision": right / np.maximum(guessed, 1),
        "recall": right / np.maximum(actual, 1),
        "f1": 2 * right / np.maximum(actual + guessed, 1),
        "count": actual,
    }
    pairs, counts = np.unique(truth * len(names) + guess, return_counts=True)
    confusion: dict[str, dict[str, int]] = {}
    for pair, count in zip(pairs, counts.tolist(), strict=True):
        confusion.setdefault(str(names[pair // len(names)]), {})[str(names[pair % len(names)])] = (
            count
        )
    return {
        "accuracy": float(right.sum() / len(labels)),
        "loss": float(losses.mean()) if known.any() else None,
        "count": len(labels),
        "majority": str(classes[majority]),
        "majority_accuracy": float(actual[majority] / len(labels)),
        "unknown_labels": int(np.count_nonzero(~known)),
        "classes": {
            str(names[i]): {name: share[i].item() for name, share in shares.items()}
            for i in np.flatnonzero(actual + guessed)
        },
        "confusion": confusion,
    }


def describe_classes(scores: dict[str, Any], unit: str) -> str:
    count, accuracy, baseline = scores["count"], scores["accuracy"], scores["majority_accuracy"]
    lines = [f"Accuracy  {accuracy:.1%} of {count:,} {unit}s"]
    if unit == "case":  # The steps of a sequence are not independent, as the interval assumes.
        low, high = binomtest(round(accuracy * count), count).proportion_ci(method="wilson")
        lines[0] += f" (95% interval: {low:.1%} to {high:.1%})"
    lines.append(f"Majority  {baseline:.1%}, by always answering {scores['majority']!r}")
    if scores["loss"] is not None:
        lines.append(f"Loss      {scores['loss']:.3f} nats a {unit}")
    if accuracy <= baseline:
        lines.append("The model does not beat the majority answer.")
    if scores["unknown_labels"]:
        lines.append(
            f"{scores['unknown_labels']:,} {unit}(s) have labels that it never trained on."
        )
    report = [["class", "precision", "recall", "f1", f"{unit}s"]]
    for name, own in scores["classes"].items():
        shares = [f"{own[share]:.3f}" for share in ("precision", "recall", "f1")]
        report.append([name, *shares, f"{own['count']:,}"])
    return "\n\n".join(["\n".join(lines), _table(report), _confusions(scores)])


def _confusions(scores: dict[str, Any]) -> str:
    names, confusion = list(scores["classes"]), scores["confusion"]
    if len(names) <= MOST_IN_A_MATRIX:
        rows = [
            [true, *(str(own.get(name, ".")) for name in names)] for true, own in confusion.items()
        ]
        return "Rows are true, columns predicted:\n" + _table(
            [["", *names], *rows], gap=1 + (len(names) < 10)
        )
    errors = [
        (n, true, name)
        for true, own in confusion.items()
        for name, n in own.items()
        if name != true
    ]
    rows = [[true, name, str(n)] for n, true, name in sorted(errors, reverse=True)[:10]]
    return "The commonest errors:\n" + _table([["true", "predicted", "count"], *rows])


def _table(rows: list[list[str]], gap: int = 2) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        name.ljust(first) + "".join(c.rjust(w + gap) for c, w in zip(cells, widths, strict=True))
        for name, *cells in rows
    )


def value_scores(guess: np.ndarray, truth: np.ndarray, mean: np.ndarray) -> dict[str, Any]:
    """The loss is the mean squared error. `mean` is that of the training values."""
    loss = float(np.mean((guess - truth) ** 2))
    return {
        "mae": float(np.abs(guess - truth).mean()),
        "rmse": loss**0.5,
        "loss": loss,
        "count": len(truth),
        "mean_mae": float(np.abs(mean - truth).mean()),
        "mean_rmse": float(np.mean((mean - truth) ** 2)) ** 0.5,
    }


def describe_values(scores: dict[str, Any]) -> str:
    rows = [[f"{scores['count']:,} cases", "MAE", "RMSE"]]
    for name, prefix in (("model", ""), ("training mean", "mean_")):
        rows.append([name, *(f"{scores[prefix + key]:.4g}" for key in ("mae", "rmse"))])
    beats = scores["rmse"] < scores["mean_rmse"]
    return _table(rows) + ("" if beats else "\nThe model does not beat always answering the mean.")
