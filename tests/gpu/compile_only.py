"""Run the engine's host code with each launch turned into a compilation, which needs no card.

    python tests/gpu/compile_only.py 90 lstm,float16,64,512 gru,tf32,64,128,ragged adam

A case is cell, type (float32, tf32, bfloat16 or float16), batch and hidden size, and optionally
"ragged" or "inference". Each kernel gets a line of JSON.
"""

import json
import os
import sys
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "0"

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import bptt
from bptt.engines.gpu import card, engine, launching

architecture, *cases = sys.argv[1:]
CARD = {"80": card.Card(108, 163 << 10), "86": card.Card(82, 99 << 10), "90": card.H100}[
    architecture
]
run = triton.JITFunction.run


def compile_instead(kernel, *arguments, grid, warmup, **options):
    compiled = run(kernel, *arguments, grid=grid, warmup=True, **options)
    report = {
        "case": case,
        "kernel": compiled.name,
        "design": getattr(getattr(arguments[-1], "design", None), "value", None),
        "shared": compiled.metadata.shared,
        "fits": compiled.metadata.shared <= CARD.shared_bytes,
        "tensor cores": "mma.sync" in compiled.asm["ptx"],
        "machine code": len(compiled.asm["cubin"]),
    }
    print(json.dumps(report), flush=True)


triton.JITFunction.run = compile_instead
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", int(architecture), 32),
    )
)
engine.find_device = lambda: torch.device("cpu")
launching.card_of = lambda _: CARD

for case in cases:
    if case == "adam":
        module = bptt.Linear(16, 16, dtype="bfloat16", engine="gpu")
        bptt.AdamW(module).step(module.weights)
        continue
    cell, dtype, batch, hidden, *flags = case.split(",")
    torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
    options = {"dtype": dtype.replace("tf32", "float32"), "engine": "gpu"}
    cell = bptt.cells.elman("relu") if cell == "relu" else bptt.cells.named_cell(cell)
    layer, x = bptt.Recurrent(cell, 16, int(hidden), **options), np.zeros((int(batch), 2, 16))
    rows = {"lengths": [1] * len(x), "resets": x[:, :, 0] == 0} if "ragged" in flags else {}
    if "inference" in flags:
        layer(x, **rows)
    else:
        y, _, tape = layer.forward(x, **rows)
        layer.backward(tape, y)
