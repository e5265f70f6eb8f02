"""Check each peer's results against ours, time both side by side, and update the docs."""

import argparse
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import bptt
from benchmarks import footprint, inference, language, layers, report, torch_modules
from benchmarks.peak import peak_flops
from bptt.engines.cpu import target


class Suite(NamedTuple):
    name: str
    title: str
    peer: str
    goal: str
    cases: Callable


SUITES = [
    Suite("layer", "Layer, forward and backward", "PyTorch or JAX", "3, 1.2", layers.whole_cases),
    Suite("ragged", "Ragged bidirectional stack", "PyTorch", "5, 2", layers.ragged_cases),
    Suite("training", "Whole training step", "PyTorch", "2.5, 1", language.training_cases),
    Suite("torch", "bptt.torch inside a model", "torch.nn", "3, 1", torch_modules.cases),
    Suite("step", "Inference, one step", "ONNX Runtime", "2, 0.8", inference.step_cases),
    Suite("stream", "Inference, long stream", "ONNX Runtime", "2, 1", inference.stream_cases),
    Suite("batch", "Inference, batches", "ONNX Runtime", "2, 1", inference.batch_cases),
    Suite("sampling", "Sampling", "PyTorch", "5", language.sampling_cases),
    Suite("start", "Start to first sample", "import torch", "1", footprint.start_cases),
    Suite("memory", "Peak memory", "PyTorch", "1.67", footprint.memory_cases),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="draws half of the shapes")
names = [suite.name for suite in SUITES]
parser.add_argument("--only", nargs="+", choices=names, help="run these, and leave the docs alone")
options = parser.parse_args()

peak, results = peak_flops(), {}
for suite in SUITES:
    if suite.name in (options.only or names):
        print(f"\n{suite.title}")
        for result in suite.cases(options.seed):
            results.setdefault(suite, []).append(result)
            print(report.case_row(result, peak), flush=True)
peak = max(peak, peak_flops())

libraries = ", ".join(f"{n} {version(n)}" for n in ("numba", "torch", "jax", "onnxruntime"))
setting = (
    f"Seed {options.seed}, float32, {bptt.get_threads()} threads on {platform.machine()} "
    f"({target.CPU}, {8 * target.VECTOR_BYTES}-bit vectors) with a measured multiply-add peak of "
    f"{peak / 1e9:.0f} GFLOP/s;\n{libraries}."
)
print(f"\n{report.summary(results)}\n\n{setting}")
if not options.only:
    report.write(results, setting, peak)
