"""One of two DistributedDataParallel processes: it takes half the rows, and saves its gradients."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed

import bptt.torch

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
layer = bptt.torch.LSTM(3, 4)
model = torch.nn.parallel.DistributedDataParallel(layer)
for _ in range(2):  # The buckets are rebuilt after the first pass.
    model.zero_grad()
    model(torch.load(folder / "x").chunk(2, 1)[rank])[0].square().mean().backward()
torch.save((layer.state_dict(), [weight.grad for weight in layer.parameters()]), folder / str(rank))
distributed.barrier()
os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down.
