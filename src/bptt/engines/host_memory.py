"""How much of the host's memory is left."""

from pathlib import Path

from bptt.engines.threads import CGROUP


def available_memory() -> int:
    """The bytes that this process can still get, given the machine, a container and `ulimit -v`."""
    import psutil  # Here, as most commands never need it.

    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if hasattr(process, "rlimit"):
        caps = [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, getattr(used, "data", 0))]
        limits += [cap - taken for kind, taken in caps if (cap := process.rlimit(kind)[0]) > 0]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        if (path := Path(CGROUP / name)).exists() and (cap := path.read_text().strip()).isdecimal():
            limits.append(int(cap) - used.rss)
    return max(0, min(limits))


def check_memory(needed: float, what: str, remedy: str, free: int | None = None) -> None:
    if needed > 1e7 and needed > (available := available_memory() if free is None else free):
        raise MemoryError(
            f"{what} needs about {needed / 1e9:,.2f} GB of memory, but {available / 1e9:,.2f} GB "
            f"is available. {remedy}"
        )
