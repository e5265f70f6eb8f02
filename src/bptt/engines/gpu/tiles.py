"""Move a program's tiles in and out of arrays of shape (step, batch, blocks, H).

A tile is (units, rows), and a value with several blocks is a tuple of tiles. Loops that need an
index build their tuple with `+=`, since in Triton a tuple cannot be assigned to.
"""
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def locate(lengths, first_group, start, stop, B, L, P):
    """This program's place, which the functions below take as `at`, and its rows' lengths."""
    units = tl.program_id(1) * P.units + tl.arange(0, P.units)[:, None]
    rows = (first_group + tl.program_id(0)) * P.rows + tl.arange(0, P.rows)[None, :]
    length = tl.load(lengths + rows, rows < B, 0) if lengths.dtype.is_ptr() else lengths
    return (units, rows, (units < L.H) & (rows < B), B, start, stop), length


@triton.jit
def during(at, t):
    """The same place, masked out altogether if this launch does not include step t."""
    units, rows, inside, B, start, stop = at
    inside = (inside & (start <= t) & (t < stop)) != 0  # The interpreter's & may give integers.
    return units, rows, inside, B, start, stop


@triton.jit
def address(array, t, units, rows, B, WIDTH: tl.constexpr):
    """Only the step's offset needs 64 bits, which are slow. The host checks that the rest fits."""
    return array + tl.cast(t, tl.int64) * B * WIDTH + (rows * WIDTH + units)


@triton.jit
def load(array, t, at, BLOCKS: tl.constexpr, L):
    """This program's tile of each block of array[t]."""
    first, tiles = address(array, t, at[0], at[1], at[3], BLOCKS * L.H), ()
    for i in tl.static_range(BLOCKS):
        tiles += (tl.load(first + i * L.H, at[2], 0.0),)
    return tiles


@triton.jit
def store(array, t, at, tiles, L, P):
    first = address(array, t, at[0], at[1], at[3], len(tiles) * L.H)
    if P.design == "row" and len(tiles) > 1:  # Here a store costs two barriers, so make just one.
        block, merged = tl.arange(0, triton.next_power_of_2(len(tiles)))[None, :], 0.0
        for i in tl.static_range(len(tiles)):  # The sum of one term drops duplicate registers.
            merged = tl.where(block == i, tl.sum(tiles[i], 1, keep_dims=True), merged)
        tl.store(first + block * L.H, merged, at[2] & (block < len(tiles)))
    else:
        for i in tl.static_range(len(tiles)):
            tl.store(first + i * L.H, tiles[i], at[2])


@triton.jit
def load_state(arrays, present, at, L):
    """From the caller's own arrays, each (batch, H). One whose bit in `present` is clear is zero.

    So the host need neither stack a state nor fill one with zeros, each of which is a launch.
    """
    tiles = ()
    for i in tl.static_range(L.states):
        inside = (at[2] & ((present >> i) & 1 == 1)) != 0  # As in `during`.
        tiles += load(arrays[i], 0, (at[0], at[1], inside, at[3]), 1, L)
    return widen(tiles)


@triton.jit
def store_state(arrays, at, tiles, L, P):
    for i in tl.static_range(L.states):
        store(arrays[i], 0, at, (tiles[i],), L, P)


@triton.jit
def load_marks(resets, t, at, length):
    """Which rows start afresh at step t, as a tuple of one; with no resets, an empty tuple."""
    marks = ()
    if resets is not None:
        real = ((at[1] < at[3]) & (t >= 0) & (t < length)) != 0  # As in `during`.
        marks = (tl.load(resets + tl.cast(t, tl.int64) * at[3] + at[1], real, 0),)
    return marks


@triton.jit
def cleared(tiles, marks):
    """The tiles, with zeros in the marked rows."""
    if len(marks) > 0:
        tiles = only(marks[0] == 0, tiles)
    return tiles


@triton.jit
def only(live, tiles):
    """Select, never multiply: what is left out may be NaN, or memory that nobody wrote."""
    return [tl.where(live, tile, 0.0) for tile in tiles]


@triton.jit
def select(live, new, old):
    tiles = ()
    for i in tl.static_range(len(new)):
        tiles += (tl.where(live, new[i], old[i]),)
    return tiles


@triton.jit
def widen(tiles):
    return [tile.to(tl.float32) for tile in tiles]


@triton.jit
def add_at(tiles, terms, SLOTS: tl.constexpr = None):
    """tiles[SLOTS[g]] += terms[g]. By default, term g goes to tile g."""
    for g in tl.static_range(len(terms)):
        sums = ()
        for i in tl.static_range(len(tiles)):
            sums += (tiles[i] + terms[g] if i == (g if SLOTS is None else SLOTS[g]) else tiles[i],)
        tiles = sums
    return tiles
