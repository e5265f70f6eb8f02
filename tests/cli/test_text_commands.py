import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from judges import assert_close
from processes import BPTT, needs_mpi, on_two_ranks, python, run

import bptt
from bptt.cli import main

LINE = "αβγ 白居易 🙂 [bold]the\x1b cat\n"
SMALL = ["--hidden", "32", "--steps", "200", "--rate", "0.02"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(LINE * 100, "utf-8")
    return tmp_path


def train(*options, out="model"):
    main(["train", "text", "a.txt", "--out", out, *SMALL, *options])


def failure(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code
    return capsys.readouterr().err


def test_train_eval_sample_and_export(folder, capsys):
    train()
    assert "Held-out loss" in capsys.readouterr().out
    assert {path.name for path in folder.iterdir()} == {"a.txt", "model"}
    main(["eval", "model", "a.txt", "--json"])
    assert 1 < json.loads(capsys.readouterr().out)["perplexity"] < 1.1

    options = ["--prompt", "αβ", "--length", str(len(LINE) - 3), "--temperature", "0"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = run([*BPTT, "sample", "model", *options], **ascii_only).stdout
    assert shown == LINE.replace("\x1b", "\\x1b")

    main(["export", "model", "--out", "model.onnx"])
    example = Path(__file__).parents[2] / "examples/run_onnx.py"
    assert run([sys.executable, example, "model.onnx", "αβ"], PYTHONUTF8="1").stdout.startswith(
        LINE * 3
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_another_encoding_and_line_end_give_the_same_file(folder, encoding):
    train()
    Path("a.txt").write_text(LINE * 100, encoding, newline="\r\n")
    train(out="other")
    assert Path("other").read_bytes() == Path("model").read_bytes()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", ["--out", "model"], "is empty"),
        (bytes(range(256)) * 9, ["--out", "model"], "not UTF-8|binary"),
        (b"ab", ["--out", "model"], "at least 4"),
        (b"good text", ["missing.txt", "--out", "model"], "missing.txt: No such file"),
        (b"good text", ["--out", "nowhere/model"], "no folder nowhere"),
        (b"good text", ["--out", "."], "not a plain file"),
        (b"good text", ["--out", "./a.txt"], "is an input"),
        (b"good text", ["--out", "model", "--hidden", "x"], "--hidden"),
        (b"good text", ["--out", "model", "--hidden", "99999"], "Lower --hidden"),
        (b"good text", ["--out", "model", "--from", "a.txt"], "not a bptt model"),
    ],
)
def test_a_mistake_gets_one_message_and_harms_nothing(folder, capsys, content, options, message):
    Path("a.txt").write_bytes(content)
    Path("model").write_bytes(b"precious")
    shown = failure(capsys, "train", "text", "a.txt", *options)
    assert any(words in shown for words in message.split("|"))
    assert shown.count("\n") == 1
    assert {path.read_bytes() for path in folder.iterdir()} == {content, b"precious"}


def test_divergence_spares_the_old_model_and_keeps_good_weights(folder, capsys):
    Path("model").write_bytes(b"precious")
    assert "too high" in failure(
        capsys, "train", "text", "a.txt", "--out", "model", "--rate", "1e9"
    )
    assert Path("model").read_bytes() == b"precious"
    assert bptt.load("model.last-good").loss(LINE) < 10


def test_from_goes_on_learning(folder, capsys):
    train()
    main(["train", "text", "a.txt", "--from", "model", "--out", "more", "--steps", "2"])
    assert bptt.load("more").history_.losses[0] < 1
    options = ["--from", "model", "--out", "more", "--hidden", "9"]
    assert "--hidden is fixed" in failure(capsys, "train", "text", "a.txt", *options)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_after_kill_9_resume_gives_the_same_file(folder, capsys):
    train("--resume", out="unbroken")
    eager = "import functools, bptt.cli as c; c.training.Run = functools.partial(c.training.Run, "
    eager += "seconds_between_checkpoints=0); c.main()"
    arguments = ["train", "text", "a.txt", "--out", "model", *SMALL]
    with subprocess.Popen([sys.executable, "-c", eager, *arguments]) as process:
        while not Path("model.resume").exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.03)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "--seed was 0 and is now 1" in failure(capsys, *arguments, "--resume", "--seed", "1")
    Path("b.txt").write_text("other text")
    assert "data's digest" in failure(capsys, *arguments[:3], "b.txt", *arguments[3:], "--resume")
    train("--resume")
    assert "training 1/" not in capsys.readouterr().err
    assert Path("model").read_bytes() == Path("unbroken").read_bytes()
    assert {path.name for path in folder.iterdir()} == {"a.txt", "b.txt", "model", "unbroken"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_under_a_memory_cap_work_is_refused_before_it_starts(folder):
    command = [*BPTT, "train", "text", "a.txt", "--out", "model", "--hidden", "5000"]
    done = run(["bash", "-c", 'ulimit -v 3000000; exec "$@"', "-", *command])
    assert done.returncode == 1
    assert "GB is available. Lower --hidden" in done.stderr


@needs_mpi
@pytest.mark.parametrize("batch", ["1", "5"])
def test_two_ranks_train_the_same_model_with_uneven_shares_and_dropout(folder, batch):
    arguments = ["train", "text", "a.txt", "--hidden", "16", "--layers", "2", "--steps", "20"]
    arguments += ["--batch", batch, "--dropout", "0.3"]
    main([*arguments, "--out", "one"])
    done = on_two_ranks(*BPTT, *arguments, "--out", "two", "--mpi")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Held-out") == done.stderr.count("20/20") == 1
    assert_close(*(bptt.load(name).network_.state_dict() for name in ("two", "one")), 1e-4)


@needs_mpi
def test_a_failure_in_one_rank_ends_them_all(folder):
    broken = "import bptt, bptt.cli, mpi4py.MPI as M\n"
    broken += "if M.COMM_WORLD.rank: bptt.AdamW.step = lambda *_: 1 / 0\nbptt.cli.main()"
    done = on_two_ranks(
        sys.executable, "-c", broken, "train", "text", "a.txt", "--out", "m", "--mpi"
    )
    assert done.returncode != 0
    assert "rank 1" in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert not Path("m").exists()


@needs_mpi
def test_a_mistake_that_every_rank_meets_is_reported_once(folder):
    done = on_two_ranks(*BPTT, "train", "text", "missing.txt", "--out", "m", "--mpi")
    assert done.returncode == 1
    assert done.stderr == "MPI ranks: 2.\nError: missing.txt: No such file or directory.\n"


@needs_mpi
def test_one_rank_that_lacks_its_engine_ends_them_all(folder):
    code = "import sys, bptt.cli, mpi4py.MPI as M\n"
    code += "if M.COMM_WORLD.rank: sys.modules['bptt.engines.reference'] = None\nbptt.cli.main()"
    arguments = ["train", "text", "a.txt", "--out", "m", "--engine", "reference", "--mpi"]
    done = on_two_ranks(sys.executable, "-c", code, *arguments)
    assert done.returncode != 0
    assert "Error on rank 1" in done.stderr


def test_a_launcher_without_the_option_is_noticed(folder, capsys, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    main(["train", "text", "a.txt", "--out", "m", "--hidden", "4", "--steps", "1"])
    assert "add --mpi" in capsys.readouterr().err


def test_demo_prints_samples_and_what_to_try_next(capsys):
    main(["demo", "--steps", "3"])
    out, err = capsys.readouterr()
    assert out.count("---") >= 3
    assert "bptt train text" in err


def test_help_loads_no_heavy_library():
    done = python("""
        import sys, bptt.cli
        bptt.cli.main(["--help"])
        heavy = {"pandas", "sklearn", "matplotlib", "torch", "numba"} & set(sys.modules)
        assert not heavy, heavy
    """)
    assert "sample" in done.stdout


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("mpi4py", ["train", "text", "a.txt", "--out", "new", "--mpi"], "mpi"),
        ("onnx", ["export", "model", "--out", "new"], "onnx"),
    ],
)
def test_a_missing_extra_names_its_install_command(folder, module, arguments, extra):
    hidden = f"import sys; sys.modules['{module}'] = None; import bptt.cli; bptt.cli.main()"
    done = run([sys.executable, "-c", hidden, *arguments])
    assert done.returncode == 1
    assert f'pip install ".[{extra}]"' in done.stderr
    assert "Traceback" not in done.stderr
