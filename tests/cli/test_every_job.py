"""What `bptt train` promises for every job that learns from a table."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import needs_mpi, on_two_ranks
from safetensors.numpy import load_file

import bptt
from bptt.cli import main
from bptt.training import AdamW

QUICK = "--steps 6 --hidden 8 --batch 5"
OPTIONS = {"forecast": f"{QUICK} --target b --horizon 2"}
OPTIONS |= dict.fromkeys(["classify", "regress", "tag"], f"{QUICK} --members 2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, step = np.divmod(np.arange(12 * 30), 30)
    b, a = np.random.default_rng(0).normal(size=(2, len(case))).round(2)
    columns = {"series": case, "step": step, "b": b + case % 2, "a": a, "label": case % 2}
    pd.DataFrame(columns).to_csv("long.csv", index=False)


def command(job, out, file="long.csv"):
    return f"train {job} {file} {OPTIONS[job]} --out {out}".split()


@pytest.mark.parametrize("job", OPTIONS)
def test_stopping_again_and_again_ends_with_the_same_file(job, monkeypatch):
    main(command(job, "whole"))
    step, calls = AdamW.step, count(1)

    def step_then_ctrl_c(*arguments):
        if next(calls) % 3 == 0:  # Half way through each network, and at its end.
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(AdamW, "step", step_then_ctrl_c)
    handler, stops = signal.signal(signal.SIGINT, signal.default_int_handler), 0
    try:
        while not Path("broken").exists() and stops < 30:
            try:
                main([*command(job, "broken"), "--resume"])
            except SystemExit:
                stops += 1
    finally:
        signal.signal(signal.SIGINT, handler)
    assert stops >= 3
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


@needs_mpi
def test_two_ranks_train_the_same_models_and_one_of_them_prints(capsys):
    for job in OPTIONS:
        main(command(job, f"one-{job}"))
    commands = [[*command(job, f"two-{job}"), "--mpi"] for job in OPTIONS]
    code = f"from bptt.cli import main\nfor command in {commands}: main(command)"
    done = on_two_ranks(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") == capsys.readouterr().out.count("\n")
    assert done.stderr.count("Trained in") == len(OPTIONS)
    for job in OPTIONS:
        one, two = load_file(f"one-{job}"), load_file(f"two-{job}")
        weights = [name for name in one if "network" in name]
        assert weights
        for name in weights:
            np.testing.assert_allclose(two[name], one[name], atol=1e-5, err_msg=f"{job} {name}")
    # The blend follows the signs of errors, so it magnifies the networks' rounding.
    one, two = (bptt.load(name).predict() for name in ("one-forecast", "two-forecast"))
    np.testing.assert_allclose(two, one, atol=1e-3)


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs /dev/fd")
@pytest.mark.parametrize("job", ["forecast", "tag", "classify"])
def test_a_pipe_is_read_as_a_file_is(job, capsys):
    if job == "classify":
        Path("long.csv").write_text("ham\tsee you soon\nspam\twin cash now\n" * 3)

    def pipe():
        reader, writer = os.pipe()
        os.write(writer, Path("long.csv").read_bytes())
        os.close(writer)
        return f"/dev/fd/{reader}"

    outputs = []
    for file in (lambda: "long.csv", pipe):
        main(command(job, "model", file()))
        main(["predict", "model", file()])
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
