"""Recycle large arrays: the system zeroes fresh pages more slowly than the kernels fill them."""

import itertools
import math
import threading
import weakref
from collections import defaultdict

import numpy as np

from bptt.engines.cpu.target import LINE_BYTES

BYTE = np.dtype(np.uint8)
SMALL_BYTES = 1 << 16  # Below this, the C allocator recycles well enough.
MOST_IDLE_BYTES = 1 << 30
MOST_IDLE_OF_A_SIZE = 32
REQUESTS_REMEMBERED = 256  # A size that none of these asked for is no longer worth keeping.

# Blocks come back from any thread, at any point in the code, so these change by single, atomic
# operations alone. A lock could be held by the very code that the garbage collector interrupted.
_idle: defaultdict[int, list[memoryview]] = defaultdict(list)
_lent: dict[int, tuple[weakref.ref, memoryview]] = {}
_last_request: dict[int, int] = {}
_requests = itertools.count()


def _new_block(size: int) -> memoryview:
    """Memory that starts on a cache line: a vector that straddles two costs two loads."""
    raw = np.empty(size + 2 * LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % (2 * LINE_BYTES)
    return raw.data[start : start + size]


def _take_block(size: int) -> memoryview:
    unit = 1 << max(6, size.bit_length() - 3)  # Round up a little, so that near sizes match.
    size = -(-size // unit) * unit
    now = _last_request[size] = next(_requests)
    try:
        return _idle[size].pop()  # The newest, as it may still be in cache.
    except IndexError:
        for other, request in _last_request.copy().items():
            if request < now - REQUESTS_REMEMBERED:
                _idle[other].clear()
        return _new_block(size)


def _give_back(reference: weakref.ref) -> None:
    _, block = _lent.pop(id(reference))
    size = held = len(block)
    if size > MOST_IDLE_BYTES >> 10:
        held += sum(other * len(blocks) for other, blocks in _idle.copy().items())
    if held <= MOST_IDLE_BYTES and len(_idle[size]) < MOST_IDLE_OF_A_SIZE:
        _idle[size].append(block)


def recycled(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An aligned array whose memory is used again once it, and every view of it, is gone."""
    count = math.prod(shape)
    block = _take_block(count * dtype.itemsize)
    owner = np.frombuffer(block, dtype, count)  # NumPy makes every view refer to this array.
    reference = weakref.ref(owner, _give_back)
    _lent[id(reference)] = reference, block
    return owner.reshape(shape)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    small = math.prod(shape) * dtype.itemsize < SMALL_BYTES
    return np.empty(shape, dtype) if small else recycled(shape, dtype)


def padded(columns: int, dtype: np.dtype) -> int:
    """A row length of an odd number of cache lines, so that a column spreads over the cache."""
    return (-(-columns * dtype.itemsize // LINE_BYTES) | 1) * LINE_BYTES // dtype.itemsize


class Arrangement:
    """Arrays one after another in a block. Each must fill whole vectors, to keep them aligned."""

    def __init__(self, dtype: np.dtype, shapes: list[tuple[int, ...]]) -> None:
        ends = [0, *itertools.accumulate(math.prod(shape) * dtype.itemsize for shape in shapes)]
        self.dtype, self.places, self.size = dtype, list(zip(shapes, ends, strict=False)), ends[-1]

    def over(self, block: np.ndarray) -> list[np.ndarray]:
        return [np.ndarray(shape, self.dtype, block, start) for shape, start in self.places]

    def new(self) -> list[np.ndarray]:
        return self.over(recycled((self.size,), BYTE))


class Scratch(Arrangement):
    """An array (parts, rows, columns), with padded rows, for each matrix's shape."""

    def __init__(self, dtype: np.dtype, parts: int, *matrices: tuple[int, int]) -> None:
        super().__init__(dtype, [(parts, rows, padded(width, dtype)) for rows, width in matrices])
        self.columns = [width for _, width in matrices]


class Workspace(threading.local):
    """Scratch arrays for the calling thread's next kernel. Each request reuses the same memory."""

    def __init__(self) -> None:
        self.block = np.empty(0, BYTE)
        self.known: dict[Scratch, tuple[np.ndarray, ...]] = {}

    def arrays(self, scratch: Scratch) -> tuple[np.ndarray, ...]:
        if scratch not in self.known:
            if scratch.size > len(self.block):
                self.block, self.known = np.asarray(_new_block(scratch.size)), {}
            elif len(self.known) >= REQUESTS_REMEMBERED:
                self.known = {}
            arrays = zip(scratch.over(self.block), scratch.columns, strict=True)
            self.known[scratch] = tuple(array[:, :, :columns] for array, columns in arrays)
        return self.known[scratch]


workspace = Workspace()
