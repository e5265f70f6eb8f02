"""Run Python in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

BPTT = [sys.executable, "-m", "bptt"]


def run(command, **environment):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | environment
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=300)


def python(code, **environment):
    """Run `code`, which must succeed."""
    done = run([sys.executable, "-c", textwrap.dedent(code)], **environment)
    assert done.returncode == 0, done.stderr
    return done
