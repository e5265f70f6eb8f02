"""What can be measured only in a fresh process: peak memory, and start-up time."""

import subprocess
import sys
import tempfile
from pathlib import Path

import bptt
from benchmarks.peers import CELLS
from benchmarks.timing import Result, race

# The growth of the peak resident size, from after a tiny pass has loaded each library's code.
MEMORY = """
import sys, numpy as np, psutil, resource
{setup}
def one_pass(batch, steps):
    x, dy = np.ones((batch, steps, 128), "f"), np.ones((batch, steps, 256), "f")
    before = psutil.Process().memory_info().rss
    for _ in range(2):
        gradients(x, dy)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * {unit} - before
one_pass(64, 4)
print(one_pass(64, 1000))
"""
OURS = """
import bptt
layer = bptt.{cell}(128, 256)
def gradients(x, dy):
    y, _, tape = layer.forward(x)
    layer.backward(tape, dy)
"""
PYTORCH = """
import torch
layer = torch.nn.{cell}(128, 256)
def gradients(x, dy):
    x, dy = (torch.from_numpy(a).view(a.shape[1], len(a), -1) for a in (x, dy))
    y = layer(x.requires_grad_())[0]
    torch.autograd.grad(y, [x, *layer.parameters()], dy)
"""


def peak_bytes(setup):
    code = MEMORY.format(setup=setup, unit=1 if sys.platform == "darwin" else 1024)
    # A child inherits its parent's peak, so a small process goes between.
    between = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    return int(subprocess.check_output([sys.executable, "-c", between, code]))


def memory_cases(seed):
    for cell in CELLS:
        ours, theirs = (peak_bytes(setup.format(cell=cell)) for setup in (OURS, PYTORCH))
        yield Result(f"{cell} 64, 1000, 128, 256", ours, {"PyTorch": theirs})


def until_first_output(*arguments):
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        if not process.stdout.read(1):
            raise AssertionError(f"{arguments} printed nothing")
        process.kill()


def start_cases(seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        bptt.LanguageModel(hidden=256, steps=1).fit(Path(__file__).read_text()).save(path)
        theirs = {"PyTorch": lambda: until_first_output("-uc", "import torch; print()")}
        yield race("bptt sample", lambda: until_first_output("-m", "bptt", "sample", path), theirs)
