"""Every job's model can be inspected, with the data in the form that `fit` took."""

import numpy as np
import pytest

import bptt

rng = np.random.default_rng(0)
CASES = [rng.normal(size=(length, 2)) for length in rng.integers(4, 12, size=24)]
SENTENCES = [["the", "<b>", "sat", "down"], ["a", "dog", "ran"]] * 8
JOBS = {
    "Forecaster": (np.sin(np.arange(200) / 3),),
    "SequenceClassifier": (CASES, ["a", "b"] * 12),
    "SequenceRegressor": (CASES, [case.sum() for case in CASES]),
    "SequenceTagger": (SENTENCES, [["D", "N", "V", "A"], ["D", "N", "V"]] * 8),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_report_is_made(job):
    options = {"horizon": 3} if job == "Forecaster" else {}
    model = getattr(bptt, job)(hidden=8, steps=10, random_state=0, **options).fit(*JOBS[job])

    report = bptt.inspect(model, *JOBS[job], truncate=2)

    assert report.flow.reach[0] == 1
    assert 0 < report.truncation.lost[2] < 1
    assert ("terms" in report.figures) == (job == "SequenceTagger")
    assert "training" in report.figures
    assert report.tokens is None or len(report.tokens) == len(report.inputs)


def test_missing_labels_are_asked_for():
    with pytest.raises(ValueError, match=r"inspect\(model, X, y\)"):
        bptt.inspect(bptt.SequenceClassifier(), CASES)
