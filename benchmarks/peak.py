"""The most multiply-adds that the cores can do: a loop that touches no memory."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba.core import cgutils

import bptt
from benchmarks.timing import best_seconds
from bptt.engines.cpu.primitives import Total, primitive
from bptt.engines.cpu.target import TILE_ROWS, TILE_VECTORS, VECTOR_BYTES
from bptt.engines.cpu.vectors import Vector

CHAINS, ROUNDS = TILE_ROWS * TILE_VECTORS, 10_000_000


@primitive
def chains(v, values, rounds) -> Vector:
    factor = v.load(values.data)
    totals = [Total(factor + i) for i in range(CHAINS)]
    with cgutils.for_range(v.builder, rounds):
        for total in totals:
            total.set(total.get() * factor + factor)
    return sum(total.get() for total in totals).reduce(lambda a, b: a + b)


@numba.njit(nogil=True)
def spin(values):
    return chains(values, ROUNDS)


def peak_flops():
    threads, values = bptt.get_threads(), np.full(16, 0.5, np.float32)
    with ThreadPoolExecutor(threads) as pool:
        seconds = best_seconds({"peak": lambda: list(pool.map(spin, [values] * threads))})["peak"]
    return threads * ROUNDS * CHAINS * 2 * (VECTOR_BYTES // 4) / seconds
