"""Run Python in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

BPTT = [sys.executable, "-m", "bptt"]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpich wheel")


def run(command, **environment):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | environment
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=300)


def on_two_ranks(*command):
    return run([MPIEXEC, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "2", *command])


def python(code, **environment):
    """Run `code`, which must succeed."""
    done = run([sys.executable, "-c", textwrap.dedent(code)], **environment)
    assert done.returncode == 0, done.stderr
    return done
