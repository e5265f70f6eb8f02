"""Options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from bptt.data.options import ReadOptions
from bptt.engines.threads import set_threads
from bptt.jobs import load


@Parameter(name="*", group="Machine")
@dataclass(frozen=True, kw_only=True)
class Machine:
    threads: int | None = None
    """Threads to use. By default, every core available."""
    engine: Literal["cpu", "reference", "gpu"] = "cpu"
    """Where to compute. The default is cpu."""

    def load(self, model: Path) -> Any:
        set_threads(self.threads)
        return load(model, self.engine)


@Parameter(name="*", group="Training (left out, each is chosen from the data)")
@dataclass(frozen=True, kw_only=True)
class Training:
    cell: Literal["rnn", "gru", "lstm"] | None = None
    """The recurrent cell."""
    hidden: int | None = None
    """Hidden units in each layer."""
    layers: int | None = None
    """Recurrent layers."""
    dropout: float | None = None
    """The share of units dropped in training."""
    steps: int | None = None
    """Updates to make."""
    batch: int | None = None
    """Sequences in each update."""
    rate: float | None = None
    """The peak learning rate."""


@Parameter(name="*", group="Run")
@dataclass(frozen=True, kw_only=True)
class Running:
    out: Path
    """The model file to write."""
    seed: int = 0
    """Fixes every random draw. The default is 0."""
    resume: bool = False
    """Go on from where the same command stopped."""
    start_from: Annotated[Path | None, Parameter(name="--from")] = None
    """A model to go on training, on these files."""
    mpi: bool = False
    """Share the work among the processes that mpiexec started."""


@Parameter(name="*", group="Reading (needed only where a file is ambiguous)")
@dataclass(frozen=True, kw_only=True)
class Reading:
    encoding: str | None = None
    """The file's encoding, if not UTF-8, UTF-16 or Windows-1252."""
    separator: str | None = None
    """What stands between columns: a character, tab or space."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    day_first: Annotated[bool | None, Parameter(negative="--month-first")] = None
    """Whether 01/02/2024 is in February or January."""
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A value that means "no value", such as -200. May be repeated."""
    sheet: str | None = None
    """The sheet of a workbook."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether the table has a row of column names."""

    def options(self) -> ReadOptions:
        return ReadOptions(**asdict(self))


MACHINE, TRAINING, READING = Machine(), Training(), Reading()
