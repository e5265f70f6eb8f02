"""Recurrent networks, trained by hand-derived backpropagation through time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bptt.cells import Cell, sigmoid
from bptt.engines.threads import get_threads, set_threads
from bptt.gradients import (
    RTRL,
    Batch,
    Checkpointed,
    Expanded,
    Full,
    Network,
    Truncated,
    WrongGradient,
    check_gradients,
)
from bptt.jobs import load
from bptt.jobs.job import JOBS
from bptt.jobs.text import LanguageModel
from bptt.nn import GRU, LSTM, RNN, Embedding, Linear, Noise, Recurrent
from bptt.training import SGD, AdamW, Diverged, Run, train, warmup_cosine

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "RTRL",
    "SGD",
    "AdamW",
    "Batch",
    "Cell",
    "Checkpointed",
    "Diverged",
    "Embedding",
    "Expanded",
    "Forecaster",
    "Full",
    "LanguageModel",
    "Linear",
    "Network",
    "Noise",
    "Recurrent",
    "Run",
    "SequenceClassifier",
    "SequenceRegressor",
    "SequenceTagger",
    "Truncated",
    "WrongGradient",
    "check_gradients",
    "get_threads",
    "inspect",
    "load",
    "set_threads",
    "sigmoid",
    "train",
    "warmup_cosine",
]

# What needs a heavy library is imported on first use.
_LAZY = {name: module for module, name in JOBS.values()}
_LAZY["inspect"] = "bptt.insight.report"

if TYPE_CHECKING:
    from bptt.insight.report import inspect
    from bptt.jobs.classify import SequenceClassifier, SequenceRegressor
    from bptt.jobs.forecast import Forecaster
    from bptt.jobs.tag import SequenceTagger
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    def __getattr__(name: str) -> Any:
        if name in ("torch", "onnx", "insight"):
            return import_module(f"bptt.{name}")
        if name in _LAZY:
            return getattr(import_module(_LAZY[name]), name)
        raise AttributeError(f"module 'bptt' has no attribute {name!r}")
