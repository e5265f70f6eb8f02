"""The GPU engine against cuDNN, forward and backward with every gradient: `make bench-gpu`.

Both go through PyTorch's modules, with TF32 allowed for both. An eager call starts on an idle
card, so the host's time counts; a CUDA graph leaves it out.
"""

import copy
import statistics
import sys
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import bptt
import bptt.torch
from benchmarks.timing import Result, check, geometric_mean

SHAPES = [  # (batch, steps, inputs, hidden)
    *[(16, 1024, 64, 64), (64, 512, 128, 128), (64, 256, 256, 256), (64, 256, 512, 512)],
    *[(32, 128, 1024, 1024), (5, 333, 19, 50), (47, 100, 77, 300), (20, 35, 650, 650)],
]
RAGGED = [(64, 256, 256, 256), (47, 100, 77, 300)]
LIMITS = {"float32": 2e-2, "float16": 2e-2, "bfloat16": 1e-1}  # Of the largest value, from float64.


def race(case, ours, theirs, repeats=25):
    """Median times by the card's own clock, taking turns."""
    times = {ours: [], theirs: []}
    for _, call in product(range(3 + repeats), times):
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        begin.record()
        call()
        end.record()
        end.synchronize()
        times[call].append(begin.elapsed_time(end) / 1e3)
    our_time, their_time = (statistics.median(own[3:]) for own in times.values())
    return Result(case, our_time, {"cuDNN": their_time})


def graphed(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def gradients(module, x, dy, **options):
    y = module(x, **options)[0]
    x, y, dy = (a if torch.is_tensor(a) else a.data for a in (x, y, dy))
    return y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], dy)


def layer_calls(cell, dtype, shape, ragged, device="cuda"):
    """Our call and cuDNN's, whose ragged input is packed beforehand, outside the timing."""
    batch, steps, inputs, hidden = shape
    kind = {"device": device, "dtype": getattr(torch, dtype)}
    theirs = getattr(nn, cell)(inputs, hidden, **kind)
    ours, judge = bptt.torch.accelerate(copy.deepcopy(theirs)), copy.deepcopy(theirs).double()
    x, dy = (torch.randn(steps, batch, size, **kind) for size in (inputs, hidden))
    lengths = torch.randint(1, steps + 1, (batch,)) if ragged else None

    def their_call(module, x, dy):
        if ragged:
            x, dy = (pack_padded_sequence(a, lengths, enforce_sorted=False) for a in (x, dy))
        (x.data if ragged else x).requires_grad_()
        return partial(gradients, module, x, dy)

    exact = their_call(judge, x.double(), dy.double())
    expected = list(exact())
    if ragged:
        padded = (exact.args[1]._replace(data=a) for a in expected[:2])
        expected[:2] = (pad_packed_sequence(a, total_length=steps)[0] for a in padded)
    our_call = partial(gradients, ours, x.clone().requires_grad_(), dy, lengths=lengths)
    found = [a.double().cpu() for a in our_call()]
    check(f"{cell} {dtype} {shape}", found, [a.cpu() for a in expected], LIMITS[dtype])
    return our_call, their_call(theirs, x, dy)


def step_calls(tokens=100, batch=64, steps=128, hidden=512, device="cuda"):
    """One whole update of a character model: embedding, LSTM, readout, loss, clipping and AdamW."""
    ids = torch.from_numpy(np.random.default_rng(0).integers(tokens, size=(batch, steps + 1)))
    x, targets = ids[:, :-1].to(device), ids[:, 1:].to(device)
    parts = {
        "encoder": nn.Embedding(tokens, 64),
        "layer": nn.LSTM(64, hidden, batch_first=True),
        "readout": nn.Linear(hidden, tokens),
    }
    model = nn.ModuleDict(parts).to(device)
    encoder = bptt.Embedding(tokens, 64, engine="gpu")
    net = bptt.Network(bptt.LSTM(64, hidden, engine="gpu"), tokens, encoder=encoder)
    net.load_state_dict({k.removeprefix("layer."): w for k, w in model.state_dict().items()})
    our_adam, their_adam = (
        bptt.AdamW(net, clip=1.0),
        torch.optim.AdamW(model.parameters(), fused=True),
    )

    def ours():
        loss, grads = net.gradients(x, targets)
        return loss / x.numel(), our_adam.step(grads, 1 / x.numel())

    def theirs():
        their_adam.zero_grad()
        z = model.readout(model.layer(model.encoder(x))[0])
        loss = nn.functional.cross_entropy(z.flatten(0, 1), targets.flatten())
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        their_adam.step()
        return loss.item(), norm.item()

    check("the loss and the gradient's norm", ours(), theirs(), LIMITS["float32"])
    return ours, theirs


def show(title, results):
    print(f"\n{title}")
    for result in results:
        print(f"{result.case:32}{result.ours * 1e3:8.2f} ms{result.ratio:7.2f}x")
    ratios = [result.ratio for result in results]
    print(f"geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x", flush=True)


def main():
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")  # cuDNN uses TF32 by default.
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    for dtype in LIMITS:
        eager, graphs, ragged = [], [], []
        for cell in ("RNN", "GRU", "LSTM"):
            for shape in SHAPES:
                calls = layer_calls(cell, dtype, shape, False)
                eager.append(race(f"{cell} {shape}", *calls))
                graphs.append(race(f"{cell} {shape}", *map(graphed, calls)))
            for shape in RAGGED:
                ragged.append(race(f"{cell} {shape}", *layer_calls(cell, dtype, shape, True)))
        for title, results in {"eager": eager, "CUDA graphs": graphs, "ragged": ragged}.items():
            show(f"{dtype}, {title}", results)
    show("A training step", [race("character model", *step_calls())])


if __name__ == "__main__":
    main()
