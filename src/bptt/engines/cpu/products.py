"""Matrix products, and the packed layout that their right-hand side takes.

A packed matrix is (panels, 1 + rows, columns): column panels one tile wide, each contiguous, so a
tile reads straight down. Row 0 of a panel is a bias.
"""

from typing import Any

import numpy as np
from numba import types

from bptt.engines.cpu.atomics import address_of
from bptt.engines.cpu.compiling import helper
from bptt.engines.cpu.handover import share_out
from bptt.engines.cpu.primitives import as_panels, clear, copy, tile, transpose_square
from bptt.engines.cpu.target import TILE_ROWS, TILE_VECTORS, VECTOR_BYTES
from bptt.engines.cpu.threads import WORTH_SHARING, kernel

# A block of the left-hand side of this size stays in the second-level cache while panels pass.
BLOCK_ROWS, BLOCK_DEPTH = 192, 256
FEW_ROWS = 4  # With fewer, a product takes as long as with this many: it waits for the weights.


@helper
def span(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where this part of `count` things starts and stops."""
    return count * part // parts, count * (part + 1) // parts


@helper
def even_size(count: int, most: int) -> int:
    """The size of equal pieces of `count` things, none larger than `most`."""
    pieces = max(1, (count + most - 1) // most)
    return max(1, (count + pieces - 1) // pieces)


@helper
def panel_width(columns: int, itemsize: int) -> int:
    """Panels share the vectors evenly: a last one that was mostly padding would be slow to read."""
    lanes = VECTOR_BYTES // itemsize
    return lanes * even_size((columns + lanes - 1) // lanes, TILE_VECTORS)


@helper
def product_work(rows: int, weights: int) -> int:
    return max(rows, FEW_ROWS) * weights


@helper
def tile_height(rows_left: int) -> int:
    """Two tiles of middling height are faster than a full one and a sliver."""
    return (rows_left + 1) // 2 if TILE_ROWS < rows_left < 10 else min(rows_left, TILE_ROWS)


@kernel(lambda real: [real[:, :], real[:, :], real[:, :, :], types.int64, types.int64])
def product(job: Any, part: int, parts: int) -> None:
    """c = a @ w + (c if accumulate else the bias). `w` need have no bias row in the first case.

    On an odd `turn`, `w` is read from its end, which the turn before has just left in cache.
    """
    _, c, a, w, accumulate, turn = job[0]
    (rows, depth), (panels, _, width) = a.shape, w.shape
    first_row, last_row, first_panel, last_panel = 0, rows, 0, panels
    if parts > 1:  # Cut whichever way leaves each thread less to read, if that can be done evenly.
        if rows >= 2 * TILE_ROWS * parts and (rows > c.shape[1] or c.shape[1] % (parts * width)):
            first_row, last_row = span(rows, part, parts)
        else:
            first_panel, last_panel = span(panels, part, parts)
    skip, backward = w.shape[1] - depth, turn % 2
    step, blocks = depth, 1
    if depth > BLOCK_DEPTH and rows > TILE_ROWS:
        step = even_size(depth, BLOCK_DEPTH)
        blocks = (depth + step - 1) // step
    height = even_size(last_row - first_row, BLOCK_ROWS) if rows > BLOCK_ROWS else BLOCK_ROWS
    for top in range(first_row, last_row, height):
        bottom = min(top + height, last_row)
        for block in range(blocks):
            k = step * (blocks - 1 - block if backward else block)
            for done in range(last_panel - first_panel):
                panel = last_panel - 1 - done if backward else first_panel + done
                weights, left, i = w[panel, skip + k :], panel * width, top
                while i < bottom:
                    end = i + tile_height(bottom - i)
                    sums, factors = c[i:end, left : left + width], a[i:end, k : k + step]
                    tile(sums, factors, weights, w[panel, 0], accumulate + block > 0)
                    i = end


@helper
def multiply(team: Any, c: Any, a: Any, w: Any, accumulate: int, turn: int) -> None:
    """`product`, from inside another kernel. `team` is (board, address of `product`, threads)."""
    board, task, threads = team
    parts = max(1, min(threads, product_work(len(a), a.shape[1] * c.shape[1]) // WORTH_SHARING))
    share_out(
        board, task, address_of((board, c, a, w, np.int64(accumulate), np.int64(turn))), parts
    )


@helper
def add_outer(team: Any, total: Any, a: Any, d: Any) -> None:
    """total += a.T @ d, reading `d` where it lies. Its rows are padded to whole vectors."""
    multiply(team, total, a.T, as_panels(d, panel_width(d.shape[1], d.itemsize)), 1, 0)


@helper
def transpose(target: Any, source: Any) -> None:
    lanes = VECTOR_BYTES // target.itemsize
    rows, columns = target.shape
    if rows < lanes or columns < lanes:
        for i in range(rows):
            for j in range(columns):
                target[i, j] = source[j, i]
        return
    for top in range(0, rows, lanes):
        for left in range(0, columns, lanes):
            i, j = min(top, rows - lanes), min(left, columns - lanes)  # The last squares overlap.
            transpose_square(target[i:, j:], source[j:, i:])


@helper
def pack_part(packed: Any, matrix: Any, bias: Any, part: int, parts: int) -> None:
    """Pack a matrix whose rows, or else whose columns, are contiguous. `bias` may be empty."""
    (rows, columns), width = matrix.shape, packed.shape[2]
    first, last = span(len(packed), part, parts)
    for panel in range(first, last):
        left = panel * width
        used = packed[panel, :, : columns - left]
        for k in range(rows + 1 if used.shape[1] < width else 1):
            clear(packed[panel, k])
        if len(bias):
            copy(used[0], bias[left:])
        if matrix.strides[1] != matrix.itemsize:
            transpose(used[1:], matrix.T[left:])
    if matrix.strides[1] == matrix.itemsize:
        for k in range(rows):  # Row by row, so that the matrix is read in order.
            for panel in range(first, last):
                copy(packed[panel, k + 1, : columns - panel * width], matrix[k, panel * width :])


@kernel(lambda real: [real[:, :, :], real[:, :], real[:]])
def pack(job: Any, part: int, parts: int) -> None:
    _, packed, matrix, bias = job[0]
    pack_part(packed, matrix, bias, part, parts)


def packed_shape(rows: int, columns: int, dtype: np.dtype) -> tuple[int, int, int]:
    width = panel_width(columns, dtype.itemsize)
    return -(-columns // width), 1 + rows, width
