"""How many threads the CPU engine uses."""

import math
import os
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path

MOST_THREADS = 1024
CGROUP = Path("/sys/fs/cgroup")

_threads = 0
borrowed_count = ContextVar("borrowed_count", default=0)  # While another library sets the number.


def available_cores() -> int:
    """The cores that this process may use, given its affinity and a container's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
        except (OSError, ValueError):  # No such container, or a quota of "max".
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def get_threads() -> int:
    """The number set by `set_threads`, or else by BPTT_THREADS, or else the available cores."""
    if not _threads:
        set_threads(None)
    return borrowed_count.get() or _threads


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on; None restores the default."""
    global _threads
    chosen: object = count
    if count is None:
        # Process pools, such as joblib's, hold their workers' threads down with OMP_NUM_THREADS.
        limit = os.environ.get("OMP_NUM_THREADS", "")
        default = min(
            available_cores(), int(limit) if limit.isdecimal() and int(limit) else MOST_THREADS
        )
        asked = os.environ.get("BPTT_THREADS") or str(default)
        chosen = int(asked) if asked.isdecimal() else asked
    if not isinstance(chosen, Integral) or not 1 <= int(chosen) <= MOST_THREADS:
        raise ValueError(
            f"threads must be a whole number from 1 to {MOST_THREADS}, not {chosen!r}."
        )
    _threads = int(chosen)
