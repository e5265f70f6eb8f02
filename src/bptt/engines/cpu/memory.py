"""Recycle large arrays: the system zeroes fresh pages more slowly than the kernels fill them."""

import math
import threading
import weakref
from collections import deque

import numpy as np

from bptt.engines.cpu.target import LINE_BYTES

SMALL_BYTES = 1 << 16  # Below this, the C allocator recycles well enough.
MOST_IDLE_BLOCKS = 64
MOST_IDLE_BYTES = 1 << 30

# Blocks come back from any thread, at any point in the code, so only a deque's atomic methods
# touch this. A lock could be held by the very code that the garbage collector interrupted.
_idle: deque[memoryview] = deque(maxlen=MOST_IDLE_BLOCKS)


def _new_block(size: int) -> memoryview:
    raw = np.empty(size + 2 * LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % (2 * LINE_BYTES)
    return raw.data[start : start + size]


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array that starts on a cache line: a vector that straddles two costs two loads."""
    return np.ndarray(shape, dtype, _new_block(math.prod(shape) * dtype.itemsize))


def _take_block(size: int) -> memoryview:
    unit = 1 << max(6, size.bit_length() - 4)  # Round up a little, so that near sizes match.
    size = -(-size // unit) * unit
    held = 0
    try:
        for _ in range(len(_idle)):
            block = _idle.pop()  # The newest first, as it may still be in cache.
            if len(block) == size:
                return block
            held += len(block)
            if held <= MOST_IDLE_BYTES:
                _idle.appendleft(block)
    except IndexError:  # Another thread took the last.
        pass
    return _new_block(size)


def recycled(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An aligned array whose memory is used again once it, and every view of it, is gone."""
    count = math.prod(shape)
    block = _take_block(count * dtype.itemsize)
    owner = np.frombuffer(block, dtype, count)  # NumPy makes every view refer to this array.
    weakref.finalize(owner, _idle.append, block).atexit = False
    return owner.reshape(shape)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    small = math.prod(shape) * dtype.itemsize < SMALL_BYTES
    return np.empty(shape, dtype) if small else recycled(shape, dtype)


def padded(columns: int, dtype: np.dtype) -> int:
    """A row length of an odd number of cache lines, so that a column spreads over the cache."""
    return (-(-columns * dtype.itemsize // LINE_BYTES) | 1) * LINE_BYTES // dtype.itemsize


class Workspace(threading.local):
    """Scratch arrays for the calling thread's next kernel. Each request reuses the same memory."""

    def __init__(self) -> None:
        self.block = _new_block(0)
        self.layouts: dict[tuple, tuple[np.ndarray, ...]] = {}

    def arrays(self, dtype: np.dtype, parts: int, *matrices: tuple[int, int]) -> tuple:
        """An array (parts, rows, columns), with padded rows, for each matrix's shape."""
        key = dtype, parts, matrices
        if key not in self.layouts:
            shapes = [(parts, rows, padded(columns, dtype)) for rows, columns in matrices]
            ends = np.cumsum([0, *(math.prod(shape) * dtype.itemsize for shape in shapes)])
            if ends[-1] > len(self.block):
                self.block, self.layouts = _new_block(int(ends[-1])), {}
            elif len(self.layouts) >= MOST_IDLE_BLOCKS:
                self.layouts = {}
            self.layouts[key] = tuple(
                np.ndarray(shape, dtype, self.block, start)[:, :, :columns]
                for shape, start, (_, columns) in zip(shapes, ends, matrices, strict=False)
            )
        return self.layouts[key]


workspace = Workspace()
