"""The circumstances of a training run, none of which changes the model that it makes."""

import time
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bptt.training.files import read_arrays, write_arrays
from bptt.training.ranks import Ranks, differing

Snapshot = tuple[dict[str, np.ndarray], dict[str, Any]]  # Arrays, and JSON.


class Diverged(FloatingPointError):
    """The loss stopped being finite. The model holds the last good weights."""


@dataclass
class Run:
    """Whether to show progress, where to keep a checkpoint, and which processes take part.

    With `resume`, training goes on from the checkpoint, if there is one. `identity` holds, as JSON,
    whatever must then be unchanged, such as settings and a digest of the data.

    A job enters its run once, and may train several networks in it, one *stage* each. The
    checkpoint holds every stage so far, so a resumed job replays the finished ones at no cost.
    """

    progress: bool = False
    checkpoint: str | Path | None = None
    resume: bool = False
    identity: dict[str, Any] = field(default_factory=dict)
    seconds_between_checkpoints: float = 10.0
    ranks: Ranks = field(default_factory=Ranks)

    def __post_init__(self) -> None:
        self._depth = 0

    def __enter__(self) -> "Run":
        if not self._depth:
            self.failure: str | None = None
            self._stages: list[Snapshot] = []
            self._stage, self._seed = -1, None
            self._unwritten = False
            self.began = time.monotonic()
            self.ranks.check_alike({**self.identity, "--resume": self.resume})
            if self.resume:
                found = self._read() if self.ranks.rank == 0 else None
                self._stages, self._seed = self.ranks.from_first(found)
        self._depth += 1
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        self._depth -= 1
        if not self._depth and error is KeyboardInterrupt and self._unwritten:
            self._write()  # Ctrl-C came between stages.
        if not self._depth and self.failure and error is None:
            raise Diverged(self.failure)  # Only now, so that the job could finish its model.

    def seed(self, random_state: Any) -> int:
        """A job's seed. If it is left to chance, all ranks and a resumed run get the same one."""
        if isinstance(random_state, Integral) and int(random_state) >= 0:
            return int(random_state)
        if not (random_state is None or hasattr(random_state, "random")):
            raise ValueError(
                f"The seed must be a whole number of at least 0, not {random_state!r}."
            )
        if self._seed is None:
            source = np.random.default_rng() if random_state is None else random_state
            self._seed = self.ranks.from_first(int(source.random() * 2**32))
        return int(self._seed or 0)

    def next_stage(self) -> Snapshot | None:
        """Begin a stage, and return what the checkpoint holds of it."""
        self._stage += 1
        return self._stages[self._stage] if self._stage < len(self._stages) else None

    def keep(self, snapshot: Snapshot, write: bool) -> None:
        """Note the state of this stage, and if `write` is set, put every stage on the disk."""
        if (
            self.failure
        ):  # The stage that failed left no state, and this one must not take its place.
            return
        self._stages[self._stage : self._stage + 1] = [snapshot]
        self._unwritten = True
        if write:
            self._write()

    def _write(self) -> None:
        if self.checkpoint and self.ranks.rank == 0:
            arrays = {
                f"{i}/{k}": a for i, (own, _) in enumerate(self._stages) for k, a in own.items()
            }
            stages = [info for _, info in self._stages]
            info = {"identity": self.identity, "seed": self._seed, "stages": stages}
            write_arrays(self.checkpoint, arrays, info)
        self._unwritten = False

    def _read(self) -> tuple[list[Snapshot], int | None]:
        if self.checkpoint is None or not Path(self.checkpoint).exists():
            return [], None
        arrays, info = read_arrays(self.checkpoint)
        if "stages" not in info:
            raise ValueError(f"{self.checkpoint} is a model, not a checkpoint. Move it away.")
        self.check_same(info["identity"], self.identity)
        return [(under(f"{i}/", arrays), own) for i, own in enumerate(info["stages"])], info["seed"]

    def check_same(self, saved: dict[str, Any], now: dict[str, Any]) -> None:
        changes = [
            f"{name} was {saved.get(name)} and is now {now.get(name)}"
            for name in differing(saved, now)
        ]
        if changes:
            raise ValueError(
                f"Cannot resume from {self.checkpoint}: {'; '.join(changes)}. "
                "Repeat the first command, or leave out --resume to start afresh."
            )


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}
