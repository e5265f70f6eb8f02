"""The processes of one `bptt train`: who speaks, and how they all end when one fails."""

import os
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from bptt.cli.console import USER_ERRORS, note, wording_of
from bptt.training import Diverged
from bptt.training.ranks import MpiRanks, Ranks

LAUNCHERS_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # MPICH's and Slurm's, and Open MPI's.


@contextmanager
def joined_ranks(mpi: bool, threads: int | None) -> Iterator[Ranks]:
    if not mpi:
        if any(os.environ.get(name, "1") != "1" for name in LAUNCHERS_COUNTS):
            note("Warning: each of the launcher's processes trains alone. To share, add --mpi.")
        yield Ranks()
        return
    ranks = MpiRanks(threads)
    if ranks.rank:
        warnings.simplefilter("ignore")  # Rank 0 gives the same ones.
    else:  # With another MPI than the launcher's, every process believes that it is alone.
        note(f"MPI ranks: {ranks.size}.")
    try:
        yield ranks
    except Diverged:  # The other ranks know, and have already finished.
        raise
    except BaseException as error:
        _end_together(ranks, error)
        raise


def _end_together(ranks: MpiRanks, error: BaseException) -> None:
    """Returns only on rank 0, if every rank has failed: its error is then reported as usual."""
    status, words = 130, ""
    if not isinstance(error, KeyboardInterrupt):
        status = 1
        words = wording_of(error) if isinstance(error, USER_ERRORS) else traceback.format_exc()
    everyones = ranks.last_words(words)
    if words and (everyones is None or everyones.index(words) == ranks.rank > 0):
        note(f"Error on rank {ranks.rank}: {words}")
    if everyones is None:
        ranks.abort(status)
    if ranks.rank:
        raise SystemExit(status)
