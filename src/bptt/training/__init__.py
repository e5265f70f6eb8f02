"""Optimisers, schedules and the one training loop, with its checkpoints and data parallelism."""

from bptt.training.loop import train
from bptt.training.optimizers import SGD, AdamW, Optimizer, warmup_cosine
from bptt.training.run import Diverged, Run
from bptt.training.state import History

__all__ = ["SGD", "AdamW", "Diverged", "History", "Optimizer", "Run", "train", "warmup_cosine"]
