"""The interpreter checks the maths. This checks that the compiler takes the same source."""

import json
import sys
from pathlib import Path

import pytest
from processes import run

pytest.importorskip("triton")

CASES = {  # Each design and each type is met once, and the two passes with lengths and resets.
    "80": {"gru,bfloat16,8,300,ragged": "held", "adam": None, "uniform": None},
    "86": {"rnn,float16,64,256": "held", "rnn,tf32,32,1024": "stream"},  # Little shared memory.
    "90": {"lstm,float16,3,20,ragged,both": "row", "relu,float32,8,2100": "stream"},
}


@pytest.mark.parametrize("architecture", CASES)
def test_kernels_compile_and_fit(architecture):
    cases, script = CASES[architecture], Path(__file__).with_name("compile_only.py")
    done = run([sys.executable, script, architecture, *cases])
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["case"]: kernel["design"] for kernel in kernels} == cases
    assert {"forward_kernel", "backward_kernel"} <= {kernel["kernel"] for kernel in kernels}
    assert all(kernel["direct"] for kernel in kernels[len(kernels) // 2 :])
    for kernel in kernels:
        assert kernel["machine code"] and kernel["as Triton would"], kernel
        assert kernel["tensor cores"] == (kernel["design"] is not None), kernel
