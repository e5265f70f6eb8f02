"""`bptt train classify`, `regress` and `tag`, then `predict` and `eval`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bptt
from bptt.cli import main
from bptt.jobs.sequences.member import Member
from bptt.jobs.sequences.trial import fit_with_trial

QUICK = "--members 2 --steps 30 --hidden 16"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [
        (f"c{case}", step, 2 * (case // 15) + 0.2 * rng.normal(), rng.normal(), 1 + case // 15)
        for case in range(30)  # Sorted by class.
        for step in range(6 + case % 4)
    ]
    pd.DataFrame(rows, columns=["id", "time", "a", "b", "label"]).to_csv("long.csv", index=False)

    def run(command):
        main(command.split())
        return capsys.readouterr().out

    return run


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_classify(run):
    report = run(f"train classify long.csv --out m {QUICK}")
    assert "100.0% of 6 cases" in report
    assert "Majority  50.0%" in report
    assert "Rows are true" in report
    assert json.loads(run("eval m long.csv --json"))["accuracy"] == 1
    pd.read_csv("long.csv")[["b", "time", "a", "id"]].to_csv("new.csv", index=False)
    predicted = table(run("predict m new.csv"))
    assert list(predicted) == ["id", "label", "p(1)", "p(2)"]
    assert predicted.label.tolist() == [1] * 15 + [2] * 15
    with pytest.raises(SystemExit):
        run("eval m new.csv")


def test_the_trial_leaves_the_saved_model_as_it_would_be_without(run, tmp_path):
    run(f"train classify long.csv --out tried {QUICK}")
    assert not run(f"train classify long.csv --out untried {QUICK} --held-out 0")
    assert (tmp_path / "tried").read_bytes() == (tmp_path / "untried").read_bytes()


def test_the_order_of_rows_and_columns_changes_nothing_but_the_order_of_arrays(run):
    steps = pd.read_csv("long.csv").eval("c = a * b")
    steps.to_csv("long.csv", index=False)
    steps[["label", "b", "c", "a", "time", "id"]][::-1].to_csv("other.csv", index=False)
    assert run(f"train classify long.csv --out m {QUICK}") == run(
        f"train classify other.csv --out other {QUICK}"
    )
    X = np.random.default_rng(0).normal(size=(5, 8, 3))
    model, other = bptt.load("m"), bptt.load("other")
    assert {bool(member.filters) for member in model.members_} == {True, False}
    assert_allclose(other.predict_proba(X[..., [1, 2, 0]]), model.predict_proba(X), atol=1e-5)


def test_labels_in_another_letter_case_are_scored_as_the_same(run):
    steps = pd.read_csv("long.csv").replace({"label": {1: "low", 2: "high"}})
    steps.to_csv("long.csv", index=False)
    steps.assign(label=steps.label.str.upper()).to_csv("upper.csv", index=False)
    run(f"train classify long.csv --out m {QUICK} --held-out 0")
    assert json.loads(run("eval m upper.csv --json"))["accuracy"] == 1


def test_the_trial_cannot_profit_from_repeats(run, tmp_path):
    rng = np.random.default_rng(0)
    lines = [f"{'ab'[i % 2]}\t{' '.join(rng.choice([*'cdefghijk'], 6))}\n" for i in range(60)]
    (tmp_path / "noise.tsv").write_text("".join(lines * 5))
    model = bptt.SequenceClassifier(members=1, steps=200, hidden=16, random_state=0)
    data = model.read(["noise.tsv"])
    assert fit_with_trial(model, data).scores["accuracy"] < 0.7 < model.evaluate(data)["accuracy"]


def test_an_interrupted_run_resumes_to_the_same_file(run, tmp_path, monkeypatch):
    command = f"train classify long.csv {QUICK} --out"
    report, original, calls = run(f"{command} whole"), Member.training_batches, iter(range(999))

    def interrupted(*arguments):
        batches = original(*arguments)

        def batch(update):
            if next(calls) == 105:  # In the last of the four networks.
                raise KeyboardInterrupt
            return batches(update)

        return batch

    monkeypatch.setattr(Member, "training_batches", interrupted)
    with pytest.raises(SystemExit):
        run(f"{command} broken")
    assert run(f"{command} broken --resume") == report
    assert next(calls) < 140
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_model_from_python_reads_files_and_goes_on_learning(run):
    model = bptt.SequenceClassifier(members=1, steps=30, hidden=16, random_state=0)
    data = model.read(["long.csv"])
    model.fit(data.cases, data.labels.astype(int)).save("m")
    assert json.loads(run("eval m long.csv --json"))["accuracy"] == 1
    assert "100.0%" in run("train classify long.csv --from m --out more --steps 1")
    assert_array_equal(bptt.load("more").classes_, [1, 2])


def test_regress(run):
    assert "training mean" in run(f"train regress long.csv --out m {QUICK}")
    errors = abs(table(run("predict m long.csv")).value - np.repeat([1, 2], 15))
    assert json.loads(run("eval m long.csv --json"))["mae"] == pytest.approx(errors.mean(), 1e-4)
    assert errors.mean() < 0.2


def test_tag_numbers_even_in_one_sequence(run):
    steps = pd.read_csv("long.csv")[["a", "label"]].sample(frac=1, random_state=0)
    steps.to_csv("one.csv", index=False)
    assert "Accuracy" in run(f"train tag one.csv --out m {QUICK}")
    assert (table(run("predict m one.csv")).tag == steps.label.to_numpy()).mean() > 0.95


def test_tag_words_then_plain_sentences(run, tmp_path):
    (tmp_path / "words.txt").write_text("the\tDET\ncat\tNOUN\n=\tSYM\n\n" * 3)
    (tmp_path / "plain.txt").write_text("the cat =\n")
    assert "too little data" in run(f"train tag words.txt --out m {QUICK}")
    assert run("predict m plain.txt").split() == [
        "id,step,word,tag",
        "1,1,the,DET",
        "1,2,cat,NOUN",
        "1,3,'=,SYM",
    ]
