"""What every job offers, and how one is saved and loaded."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bptt.data.options import DEFAULTS, ReadOptions
from bptt.engines import get_engine
from bptt.gradients import Batch, Network
from bptt.training import History
from bptt.training.files import read_arrays, write_arrays

JOBS = {  # By the name that the command line and the model file use.
    "text": ("bptt.jobs.text", "LanguageModel"),
    "forecast": ("bptt.jobs.forecast", "Forecaster"),
    "classify": ("bptt.jobs.classify", "SequenceClassifier"),
    "regress": ("bptt.jobs.classify", "SequenceRegressor"),
    "tag": ("bptt.jobs.tag", "SequenceTagger"),
}


class Example(NamedTuple):
    """A network and some real input for it, to look inside."""

    network: Network
    batch: Batch  # A few rows, with their targets.
    tokens: list[str] | None = None  # For text: what each step of the first row reads, as shown.
    truncate: int | None = None  # The steps through which training carried the gradient, if cut.


class Job(ABC):
    """`__init__` stores the settings, `fit` checks them, and what is learned ends in an underscore.

    `fit` takes a `run=`, for progress, checkpoints and MPI. `data` below is whatever `read` gives,
    or the same in Python's usual forms.
    """

    kind: ClassVar[str]
    history_: History

    @abstractmethod
    def read(self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS) -> Any:
        """Files, read as this model's training files were."""

    @abstractmethod
    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores by name, as JSON."""

    def describe(self, scores: dict[str, Any]) -> str:
        """What `evaluate` gave, for a person to read."""
        width = max(map(len, scores)) + 2
        shown = {k: f"{v:.4f}" if isinstance(v, float) else f"{v}" for k, v in scores.items()}
        return "\n".join(f"{name:{width}}{value}" for name, value in shown.items())

    @abstractmethod
    def example(self, data: Any) -> Example: ...

    @abstractmethod
    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """All that `fit` made, but for the history: arrays, and JSON."""

    @abstractmethod
    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        """The reverse of `_learned`. It must check what it is given, which comes from a file."""

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all."""
        self._check_fitted()
        arrays, learned = self._learned()
        settings = self.settings()
        del settings["engine"]  # Where a model runs is for whoever loads it to say.
        if hasattr(settings["random_state"], "random"):
            settings["random_state"] = None
        info = {"job": self.kind, "settings": settings, "learned": learned}
        write_arrays(path, arrays, {**info, "history": asdict(self.history_)})

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise ValueError(
                f"This {type(self).__name__} has not been trained yet. Call fit first."
            )

    @classmethod
    def _loaded(cls, arrays: dict[str, np.ndarray], info: dict[str, Any], engine: str) -> Self:
        job = cls(**info["settings"], engine=engine)  # type: ignore[call-arg]
        job.history_ = History(**info["history"])
        job._restore(arrays, info["learned"])
        return job


def setting_or(settings: dict[str, Any], name: str, default: Any) -> Any:
    """The user's setting, or the job's own choice where that was left as None."""
    return default if settings[name] is None else settings[name]


def job_class(kind: str) -> Any:
    module, name = JOBS[kind]
    return getattr(import_module(module), name)


def load(path: str | Path, engine: str = "cpu") -> Any:
    """The model that `save` wrote, whichever job it is for."""
    arrays, info = read_arrays(path)
    if "stages" in info:
        raise ValueError(f"{path} is a checkpoint, not a model. Finish its run with --resume.")
    get_engine(engine)
    try:
        return job_class(info["job"])._loaded(arrays, info, engine)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a consistent model ({type(error).__name__}: {error}). "
            "Use another copy, or train it again."
        ) from None
