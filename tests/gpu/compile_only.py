"""Run the engine's host code on a driver that compiles each kernel but runs none: no card needed.

    python tests/gpu/compile_only.py 90 lstm,float16,64,512 gru,tf32,64,128,ragged adam uniform

A case is cell, type (float32, tf32, bfloat16 or float16), batch and hidden size, and optionally
"ragged", "both" (directions) or "inference". Each runs twice, and each launch gets a line of JSON.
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
from bptt.engines import get_engine
from bptt.engines.gpu import card, engine, sweep
from bptt.engines.gpu.launcher import Launcher

CARDS = {"80": card.Card(108, 163 << 10), "86": card.Card(82, 99 << 10), "90": card.H100}


def pretend(architecture, launch):
    """A card that calls `launch(source, metadata, arguments)`. Its tensors are the host's."""
    properties = {"max_shared_mem": CARDS[architecture].shared_bytes}
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", int(architecture), 32),
        launcher_cls=lambda *kernel: lambda *given: launch(*kernel, given[9:]),
        utils=SimpleNamespace(
            get_device_properties=lambda _: properties,
            load_binary=lambda *_: (1, 1, 0, 0, 1024),
            unload_module=lambda _: None,
        ),
    )
    triton.runtime.driver.set_active(driver)
    engine.find_device = lambda: torch.device("cpu")
    sweep.card_of = lambda _: CARDS[architecture]


def run_case(case):
    if case == "adam":
        module = bptt.Linear(16, 16, dtype="bfloat16", engine="gpu")
        return bptt.AdamW(module).step(module.weights)
    if case == "uniform":
        return [get_engine("gpu").uniform((key, 1, 2), 16, (16,)) for key in (1, 2**62)]
    cell, dtype, batch, hidden, *flags = case.split(",")
    torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
    options = {"dtype": dtype.replace("tf32", "float32"), "bidirectional": "both" in flags}
    cell = bptt.cells.elman("relu") if cell == "relu" else bptt.cells.named_cell(cell)
    layer = bptt.Recurrent(cell, 16, int(hidden), engine="gpu", **options)
    x = np.zeros((int(batch), 2, 16))
    rows = {"lengths": [1] * len(x), "resets": x[:, :, 0] == 0} if "ragged" in flags else {}
    if "inference" in flags:
        return layer(x, **rows)
    y, _, tape = layer.forward(x, **rows)
    return layer.backward(tape, y)


def main(architecture, *cases):
    launches, call = [], Launcher.__call__

    def call_and_report(self, grid, device, *arguments):
        known = len(self.compiled)
        call(self, grid, device, *arguments)
        source, launched, given = launches.pop()
        chosen = self.kernel.run(
            *arguments, *self.constants, grid=grid, warmup=True, **self.options
        )
        report = {
            "case": case,
            "kernel": launched.name,
            "design": getattr(getattr(given[-1], "design", None), "value", None),
            "shared": launched.shared,  # Triton raises if it is more than the card has.
            "tensor cores": "mma.sync" in chosen.asm["ptx"],
            "machine code": len(chosen.asm["cubin"]),
            "direct": known == len(self.compiled),
            "as Triton would": launched.hash == chosen.hash and len(given) == len(source.signature),
        }
        print(json.dumps(report), flush=True)

    pretend(architecture, lambda *launch: launches.append(launch))
    Launcher.__call__ = call_and_report
    for case in cases * 2:
        run_case(case)


if __name__ == "__main__":
    main(*sys.argv[1:])
