"""How a layer's work is cut up. A *program* owns one tile of hidden units by batch rows.

row     a program holds all of W and one batch row, so h never leaves it
held    programs share out the units, keep their part of W on the chip, and pass h through
        memory, meeting at a barrier after each step
stream  likewise, but W does not fit on the chip, and is read again at each step
"""

from typing import NamedTuple

from triton import cdiv, next_power_of_2

from bptt.engines.gpu.card import Card

WEIGHT_REGISTERS = 128  # A thread's. With more, the compiler spills, at several times the cost.


class Layout(NamedTuple):
    """What a kernel must know of a layer, apart from the cell's maths. The kernels see it as L."""

    H: int
    input_slots: tuple[int, ...]
    hidden_slots: tuple[int, ...]
    input_blocks: int
    gates: int  # Blocks of W.
    slots: int
    states: int
    saved: int
    precision: str  # "tf32x3" makes a float32 product from three TF32 ones.


class Plan(NamedTuple):
    """The kernels see it as P."""

    design: str
    units: int  # Hidden units that a program owns.
    rows: int  # Batch rows that a program owns.
    warps: int
    depth: int = 0  # Columns of the weights that a warp multiplies at a time.
    pinned: int = 0  # Gates whose weights stay in registers; shared memory holds the others.
    ahead: int = 1  # Steps by which inputs are fetched early; above 1 for the row design only.
    stepwise: bool = False  # Whether each step takes a launch, as programs cannot all run at once.


def choose(gates: int, batch: int, hidden: int, itemsize: int, backward: bool, card: Card) -> Plan:
    """The first design whose weights fit. The limits come from a sweep on an H100."""
    wide, room = max(16, next_power_of_2(hidden)), 0.86 * card.shared_bytes
    warps = min(8, wide // 16)
    registers = wide * wide * itemsize // (128 * warps)  # A thread's, for one gate.
    total, pinned = gates * registers, WEIGHT_REGISTERS // registers
    # Even a tile that stays in registers passes through shared memory on its way there.
    if pinned and total <= 256 and max(1, gates - pinned) * wide * wide * itemsize <= room:
        ahead = 8 if gates == 1 else 4 if total < 128 else 2 if total == 128 else 1
        return Plan("row", wide, 1, warps, 0, pinned, ahead)  # Fetching ahead takes registers too.
    for units, limit in (32, 192), (16, 256):
        groups = max(1, card.processors // cdiv(hidden, units))
        rows = min(32, max(128 // units, next_power_of_2(cdiv(batch, groups))))
        warps = min(8, units * rows // 32)
        registers = units * wide * itemsize // (128 * warps)
        pinned = min(gates, WEIGHT_REGISTERS // registers)
        shared = ((gates - pinned) * units + (gates if backward else 1) * rows) * wide * itemsize
        shared = max(shared, units * wide * itemsize)
        fits = gates * registers <= limit and shared <= room and gates * units * rows <= 2048
        if fits and wide // warps >= 16:  # No product is shallower than 16.
            return Plan("held", units, rows, warps, wide // warps, pinned)
    # Each warp's slices of the weights and of h are in flight twice over.
    depth, warps = 128 // itemsize, 4
    while warps > 2 and 2 * gates * (16 + rows) * warps * depth * itemsize > card.shared_bytes:
        warps //= 2
    return Plan("stream", 16, rows, warps, depth)
