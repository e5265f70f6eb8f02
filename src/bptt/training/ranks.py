"""Data parallelism: processes share out each batch's rows, and sum their gradients."""

import math
import os
import time
from typing import Any

import numpy as np

from bptt.engines import Array, Engine
from bptt.engines.threads import available_cores, set_threads
from bptt.extras import require


class Ranks:
    """The processes that train together. Here there is only one."""

    rank, size = 0, 1

    def rows(self, batch: int) -> tuple[int, int]:
        """Where this rank's share of a batch starts and stops."""
        return batch * self.rank // self.size, batch * (self.rank + 1) // self.size

    def sum(
        self, engine: Engine, grads: dict[str, Array], numbers: list[float]
    ) -> tuple[dict[str, Array], list[float]]:
        return grads, numbers

    def from_first(self, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def from_all(self, value: Any) -> list[Any]:
        return [value]


class MpiRanks(Ranks):
    """The processes that `mpiexec` started. Those on one host share out its cores."""

    def __init__(self, threads: int | None = None) -> None:
        self.mpi = require("mpi4py.MPI", "mpi")
        self.world = self.mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        rivals = sum(bool(own & other) for other in host.allgather(own))  # 1 if bound apart.
        set_threads(threads or max(1, available_cores() // rivals))
        self.buffer = np.empty(0)

    def sum(
        self, engine: Engine, grads: dict[str, Array], numbers: list[float]
    ) -> tuple[dict[str, Array], list[float]]:
        """One all-reduce carries everything, as each costs a round trip."""
        pieces = [engine.to_numpy(gradient).ravel() for gradient in grads.values()]
        dtype = np.promote_types(pieces[0].dtype, np.float32)  # A summed loss overflows 16 bits.
        pieces.append(np.array(numbers, dtype))
        size = sum(map(len, pieces))
        if (len(self.buffer), self.buffer.dtype) != (size, dtype):
            self.buffer = np.empty(size, dtype)
        self.world.Allreduce(self.mpi.IN_PLACE, np.concatenate(pieces, out=self.buffer))
        summed, start = {}, 0
        for name, gradient in grads.items():
            stop = start + math.prod(gradient.shape)
            summed[name], start = self.buffer[start:stop].reshape(gradient.shape), stop
        return summed, self.buffer[start:].tolist()

    def from_first(self, value: Any) -> Any:
        return self.world.bcast(value)

    def from_all(self, value: Any) -> list[Any]:
        return self.world.allgather(value)

    def abort(self, status: int) -> None:
        """End every rank. The others may be waiting for this one, and would wait for ever."""
        # Rank 0 gets the time to save or to speak, and the launcher to pass its words on.
        time.sleep(0.8 if self.rank else 0.2)
        self.world.Abort(status)
