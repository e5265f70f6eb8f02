"""Data parallelism: processes share out each batch's rows, and sum their gradients."""

import os
import sys
import time
from typing import Any, NoReturn

from bptt.engines import Array, Engine, get_engine
from bptt.engines.threads import available_cores, set_threads
from bptt.extras import require

SECONDS_TO_AGREE = 3.0  # That a failed rank waits for the others to fail too.


def differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The names of the facts on which two runs, or two ranks, disagree."""
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]


class Ranks:
    """The processes that train together. Here there is only one."""

    rank, size = 0, 1
    place = 0  # Among the ranks on this host.

    def use(self, engine: str) -> None:
        """Call this before any model is made. For "gpu", a host's ranks take its cards in turn."""
        get_engine(engine).take_place(self.place)

    def rows(self, batch: int) -> tuple[int, int]:
        """Where this rank's share of a batch starts and stops."""
        return batch * self.rank // self.size, batch * (self.rank + 1) // self.size

    def share(self, items: Any) -> Any:
        """This rank's share of a list, or of an array's rows."""
        return items[slice(*self.rows(len(items)))]

    def sum(
        self, engine: Engine, grads: dict[str, Array], numbers: list[float]
    ) -> tuple[dict[str, Array], list[float]]:
        return grads, numbers

    def from_first(self, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def from_all(self, value: Any) -> list[Any]:
        return [value]

    def check_alike(self, facts: dict[str, Any]) -> None:
        """Ranks that set out on different work would come to wait for each other for ever."""
        first, *others = self.from_all(facts)
        for rank, own in enumerate(others, 1):
            if names := differing(first, own):
                there, here = (given.get(names[0], "not given") for given in (first, own))
                raise ValueError(
                    f"The ranks differ in {names[0]}: {there} on rank 0, but {here} on rank "
                    f"{rank}. Give them the same files and settings."
                )


class MpiRanks(Ranks):
    """The processes that `mpiexec` started. Those on one host share out its cores.

    An exception that nothing catches ends them all.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.mpi = require("mpi4py.MPI", "mpi")
        self.world = self.mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.place = host.rank
        self._failed = self.world.Dup()  # Its messages cannot be mistaken for those of training.
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        rivals = sum(bool(own & other) for other in host.allgather(own))  # 1 if bound apart.
        set_threads(threads := threads or max(1, available_cores() // rivals))
        # NumPy's BLAS would take every core in every rank, and its idle threads spin.
        require("threadpoolctl", "mpi").threadpool_limits(threads)
        if self.size > 1:
            report = sys.excepthook

            def report_and_abort(*error: Any) -> None:
                report(*error)
                self.last_words("")  # Rank 0 may be saving, or have the same to say.
                self.abort(1)

            sys.excepthook = report_and_abort

    def sum(
        self, engine: Engine, grads: dict[str, Array], numbers: list[float]
    ) -> tuple[dict[str, Array], list[float]]:
        """One all-reduce carries everything, as each costs a round trip."""
        if self.size == 1:
            return grads, numbers
        pieces = [gradient.reshape(-1) for gradient in grads.values()]
        # A summed loss would overflow 16 bits.
        dtype = "float64" if pieces[0].itemsize == 8 else "float32"
        everything = engine.to_numpy(engine.xp.concat([*pieces, engine.asarray(numbers, dtype)]))
        self.world.Allreduce(self.mpi.IN_PLACE, everything)
        totals, summed, start = engine.asarray(everything, dtype), {}, 0
        for (name, gradient), piece in zip(grads.items(), pieces, strict=True):
            summed[name] = totals[start : start + len(piece)].reshape(gradient.shape)
            start += len(piece)
        return summed, everything[start:].tolist()

    def from_first(self, value: Any) -> Any:
        return self.world.bcast(value)

    def from_all(self, value: Any) -> list[Any]:
        return self.world.allgather(value)

    def last_words(self, words: str) -> list[str] | None:
        """For a rank that has failed: every rank's words if all soon fail too, and else None."""
        request, deadline = self._failed.Ibarrier(), time.monotonic() + SECONDS_TO_AGREE
        while not request.Test():
            if time.monotonic() > deadline:
                return None
            time.sleep(0.01)
        return self._failed.allgather(words)

    def abort(self, status: int) -> NoReturn:
        """End every rank. The others may be waiting for this one, and would wait for ever."""
        time.sleep(0.2)  # The launcher must first pass on what has been printed.
        self.world.Abort(status)
        os._exit(status)  # MPICH may return before the launcher has acted.
