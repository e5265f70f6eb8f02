"""The recurrent product of one step, and the barrier between one step and the next.

The weights are the left operand, with few batch rows on the right or as a 3-D product. That makes
Triton choose `mma.sync`, the one matrix instruction whose operands can both live in registers.
"""
# mypy: ignore-errors

import triton
import triton.language as tl

from bptt.engines.gpu.tiles import address

COUNTER_SPACING = tl.constexpr(32)  # Each group of rows has its counter on a cache line of its own.


@triton.jit
def columns(k, P):
    """A chunk of the summed axis, (warps, depth): each warp multiplies its own slice."""
    return k + tl.arange(0, P.warps)[:, None] * P.depth + tl.arange(0, P.depth)[None, :]


@triton.jit
def load_weights(w, k, units, TRANSPOSED: tl.constexpr, L, P):
    """This program's part of each gate's weights.

    Triton parks a tile loaded before a loop in shared memory, and reads it again at each step. It
    stays in registers only if arithmetic follows the load, hence the `+ 0.0`, and if a product
    outside the loop uses it, hence the kernels' first `recur`.
    """
    if P.design == "row":
        ks = tl.arange(0, P.units)[None, :]
    else:
        units, ks = units[None, :, :], columns(k, P)[:, None, :]
    first, tiles = w + (ks * L.H + units if TRANSPOSED else units * L.H + ks), ()
    for g in tl.static_range(L.gates):
        tile = tl.load(first + g * L.H * L.H, (units < L.H) & (ks < L.H), 0.0)
        tiles += (tile + 0.0 if g < P.pinned else tile,)
    return tiles


@triton.jit
def multiply(sums, weights, array, t, k, at, BACKWARD: tl.constexpr, L, P):
    """sums[g] += weights[g] @ chunk k of h, or of gate g's gradient, as other programs wrote it."""
    ks, rows, B = columns(k, P)[:, :, None], at[1][None, :, :], at[3]
    first = address(array, t, ks, rows, B, (L.slots if BACKWARD else L.states) * L.H)
    vectors, new = (), ()
    for g in tl.static_range(L.gates if BACKWARD else 1):
        block = first + (L.hidden_slots[g] * L.H if BACKWARD else 0)
        # ".cg" goes past this processor's own cache, which others' stores do not reach.
        vector = tl.load(block, (rows < B) & (ks < L.H), 0.0, cache_modifier=".cg")
        vectors += (vector.to(weights[0].dtype),)
    for g in tl.static_range(L.gates):
        new += (tl.dot(weights[g], vectors[g if BACKWARD else 0], sums[g], L.precision),)
    return new


@triton.jit
def add_parts(parts):
    """tl.sum(parts, 0), spelled so that each thread ends with its own elements.

    A plain sum leaves the whole result in every warp, and each would then compute the whole cell.
    """
    pairs = parts.reshape(parts.shape[0] // 2, 2, parts.shape[1], parts.shape[2])
    even, odd = pairs.permute(0, 3, 2, 1).split()
    return tl.sum(even + odd, 0).T


@triton.jit
def recur(w, held, own, array, t, at, BACKWARD: tl.constexpr, L, P):
    """Forward, W_g @ h for each gate g; backward, the sum of W_g^T @ d_pre_g, as a tuple of one.

    The row design multiplies `own`, its tiles of array[t]; the others read all units of array[t].
    """
    if P.design == "row":
        sums = ()
        for g in tl.static_range(L.gates):
            vector = own[L.hidden_slots[g] if BACKWARD else 0].to(w.dtype.element_ty)
            sums += (tl.dot(held[g], vector, input_precision=L.precision),)
    else:
        sums = (tl.zeros((P.warps, P.units, P.rows), tl.float32),) * L.gates
        if P.design == "held":
            sums = multiply(sums, held, array, t, 0, at, BACKWARD, L, P)
        else:
            for k in tl.range(0, L.H, P.warps * P.depth, num_stages=3):
                weights = load_weights(w, k, at[0], BACKWARD, L, P)
                sums = multiply(sums, weights, array, t, k, at, BACKWARD, L, P)
    if BACKWARD:
        for _ in tl.static_range(L.gates - 1):  # With a plain +, Triton chains the dots end to end.
            sums = (tl.fma(sums[0], 1.0, sums[1]),) + sums[2:]  # noqa: RUF005
    return sums if P.design == "row" else [add_parts(parts) for parts in sums]


@triton.jit
def arrive(counters):
    """Tell the other programs of these batch rows that this one has stored its step.

    There are no counters in the row design, nor in a stepwise launch.
    """
    if counters is not None:
        tl.debug_barrier()  # One thread signals, so every warp's stores must come first.
        tl.atomic_add(counters + COUNTER_SPACING * tl.program_id(0), 1, sem="release")


@triton.jit
def wait(counters, arrivals):
    """Spin until all programs of these batch rows have arrived so many times in this launch."""
    if counters is not None:
        counter = counters + COUNTER_SPACING * tl.program_id(0)
        while tl.atomic_add(counter, 0, sem="acquire") < arrivals * tl.num_programs(1):
            pass
