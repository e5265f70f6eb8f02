"""The team of worker threads, and the kernels that run on it."""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba import from_dtype, types

from bptt.engines.cpu import handover, memory
from bptt.engines.cpu.compiling import for_kernels, for_python
from bptt.engines.threads import borrowed_count, get_threads

BOARD = types.int64[:, ::1]
WORTH_SHARING = 200_000  # Multiply-adds that take a few times as long as a handover.

if sys.platform == "win32":
    _yield = ctypes.WinDLL("kernel32").SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield


def _new_board(threads: int) -> np.ndarray:
    board = memory.recycled((threads, handover.BOARD_COLUMNS), np.dtype(np.int64))
    board[:] = 0
    board[0, handover.YIELD] = ctypes.cast(_yield, ctypes.c_void_p).value
    return board


ALONE = _new_board(1)


class Worker(threading.Thread):
    """Spins at the board while jobs keep coming, and sleeps when they stop."""

    def __init__(self, team: "Team", part: int) -> None:
        super().__init__(name=f"bptt-{part}", daemon=True)
        self.serve = for_python(handover.serve, BOARD, types.int64)
        self.team, self.part = team, part
        self.alarm, self.asleep, self.dismissed = threading.Semaphore(0), True, False
        self.start()

    def run(self) -> None:
        while self.alarm.acquire() and not self.dismissed:
            self.serve(self.team.board, self.part)
            self.asleep = True
            if self.team.lock.locked():  # A caller came while we were dozing off.
                self.wake()

    def wake(self) -> None:
        if self.asleep:
            self.asleep = False
            self.alarm.release()


class Team:
    """A board and whoever attends it. One caller holds a team at a time."""

    def __init__(self, threads: int, openmp: int) -> None:
        self.board, self.lock = _new_board(threads), threading.Lock()
        self.workers = [] if openmp else [Worker(self, p) for p in range(1, threads)]
        if openmp:
            visit = types.CPointer(types.Tuple([BOARD, types.int64, types.int64, types.int64]))
            self.board[0, handover.OPENMP] = openmp
            self.board[0, handover.OPENMP_ENTRY] = for_kernels(handover.join_as_guest, visit)

    def dismiss(self) -> None:
        for worker in self.workers:
            worker.dismissed = True
            worker.alarm.release()


_teams: dict[int, Team] = {}  # By the address of the OpenMP runtime; 0 for our own workers.
_openmp: ContextVar[int] = ContextVar("openmp", default=0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_teams.clear)  # Threads do not survive a fork.


@atexit.register
def _dismiss_all() -> None:
    """A worker must not be spinning in machine code that is being freed."""
    for team in _teams.values():
        team.dismiss()
        for worker in team.workers:
            worker.join(timeout=1.0)


@contextmanager
def borrowed_threads(gomp_parallel: int, count: int) -> Iterator[None]:
    """Run on another library's OpenMP threads, which would otherwise spin against ours.

    It takes the address of that runtime's `GOMP_parallel`, or 0 for our own threads, and how
    many threads that library uses.
    """
    tokens = _openmp.set(gomp_parallel), borrowed_count.set(count)
    try:
        yield
    finally:
        _openmp.reset(tokens[0])
        borrowed_count.reset(tokens[1])


def _team() -> Team:
    openmp, threads = _openmp.get(), get_threads()
    team = _teams.get(openmp)
    if team is None or len(team.board) != threads:
        if team is not None:
            team.dismiss()
        team = _teams[openmp] = Team(threads, openmp)
    return team


def parts_for(work: float, most: int) -> int:
    """Into how many parts to cut a job of `work` multiply-adds."""
    return (
        1
        if work < 2 * WORTH_SHARING
        else max(1, min(get_threads(), most, int(work // WORTH_SHARING)))
    )


class Kernel:
    """A function `(job, part, parts)`, compiled for each float type on first use.

    `job[0]` is a tuple: the board, then arguments of the types that `arguments(real)` lists.
    """

    def __init__(self, function: Callable, arguments: Callable[[Any], list[Any]]) -> None:
        self.function, self.arguments = function, arguments
        self.compiled: dict[np.dtype, tuple[Callable, int]] = {}

    def _job(self, dtype: np.dtype) -> Any:
        return types.Tuple([BOARD, *self.arguments(from_dtype(dtype))])

    def address(self, dtype: np.dtype) -> int:
        job = types.CPointer(self._job(dtype))
        return for_kernels(self.function, job, types.int64, types.int64)

    def _compile(self, dtype: np.dtype) -> tuple[Callable, int]:
        launch = for_python(handover.launch, BOARD, types.int64, types.int64, self._job(dtype))
        return self.compiled.setdefault(dtype, (launch, self.address(dtype)))

    def __call__(self, dtype: np.dtype, parts: int, *arguments: Any, nested: bool = False) -> None:
        """Run all parts. A `nested` job has one part, and shares out work from inside it."""
        launch, task = self.compiled.get(dtype) or self._compile(dtype)
        if parts > 1 or nested:
            team = _team()
            if team.lock.acquire(blocking=False):  # Or another caller has it, and we go alone.
                try:
                    for worker in team.workers:
                        worker.wake()
                    launch(team.board, task, parts, (team.board if nested else ALONE, *arguments))
                finally:
                    team.lock.release()
                return
        launch(ALONE, task, parts, (ALONE, *arguments))


def kernel(arguments: Callable[[Any], list[Any]]) -> Callable[[Callable], Kernel]:
    return lambda function: Kernel(function, arguments)
