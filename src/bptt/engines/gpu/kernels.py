"""The time loop, forward and backward, for any cell: STEP is the cell's own function.

Only the recurrence is here; products over all steps at once go to cuBLAS. A step takes less time
than a read from memory, so its inputs are asked for early, and wait in a queue.
"""
# mypy: ignore-errors
# ruff: noqa: RUF005 (Triton cannot unpack a tuple with *)

import triton
import triton.language as tl

from bptt.engines.gpu.products import arrive, load_weights, recur, wait
from bptt.engines.gpu.tiles import (
    add_at,
    cleared,
    during,
    load,
    load_marks,
    load_state,
    locate,
    only,
    select,
    store,
    store_state,
    widen,
)

# Triton would compile again when one of these became 1 or a multiple of 16. `Launcher` needs every
# integer to be listed.
VARYING = ["lengths", "present", "first_group", "start", "stop", "B"]


@triton.jit
def fetch(projected, resets, t, at, length, L):
    return load(projected, t, during(at, t), L.input_blocks, L), load_marks(resets, t, at, length)


@triton.jit(do_not_specialize=VARYING)
def forward_kernel(
    projected, b_ih, b_hh, w, states, tape, given, result, lengths, resets, counters, present,
    first_group, start, stop, B, STEP: tl.constexpr, L: tl.constexpr, P: tl.constexpr,
):  # fmt: skip
    """Steps start..stop-1, from the state `given` to the state `result`. `tape` may be None."""
    at, length = locate(lengths, first_group, start, stop, B, L, P)
    held = load_weights(w, 0, at[0], False, L, P)  # Dead code in the stream design.
    same_for_all = at[0], at[1] * 0, at[2], B
    bias = (tl.zeros((P.units, P.rows), tl.float32),) * L.slots
    bias = add_at(bias, load(b_ih, 0, same_for_all, L.input_blocks, L), L.input_slots)
    bias = add_at(bias, load(b_hh, 0, same_for_all, L.gates, L), L.hidden_slots)
    state, queue = load_state(given, present, at, L), ()
    if not P.stepwise:  # This spares the host a launch.
        store(states, 0, at, state, L, P)
    arrive(counters)
    for i in tl.static_range(P.ahead):
        queue += (fetch(projected, resets, start + i, at, length, L),)
    wait(counters, 1)
    products = recur(w, held, state, states, start, at, False, L, P)

    for first in range(start, stop, P.ahead):
        for i in tl.static_range(P.ahead):  # Unrolled, so that the queue turns without moving data.
            t = first + i
            from_input, fresh = queue[0]
            pre = add_at(bias, from_input, L.input_slots)
            pre = add_at(pre, cleared(products, fresh), L.hidden_slots)
            new, saved = STEP(pre, cleared(state, fresh))
            state = select(t < length, new, state)
            store(states, t + 1, during(at, t), only(t < length, new), L, P)
            arrive(counters)  # What no other program needs is done while the signal travels.
            if tape is not None:
                store(tape, t, during(at, t), saved, L, P)
            queue = queue[1:] + (fetch(projected, resets, t + P.ahead, at, length, L),)
            wait(counters, t + 2)
            products = recur(w, held, state, states, t + 1, at, False, L, P)
    store_state(result, at, state, L, P)


@triton.jit
def recall(dy, states, tape, resets, t, at, length, L):
    """All that step t's backward may need; the compiler drops the loads that the cell ignores."""
    at = during(at, t)
    previous, state = load(states, t, at, L.states, L), load(states, t + 1, at, L.states, L)
    saved, fresh = load(tape, t, at, L.saved, L), load_marks(resets, t, at, length)
    return load(dy, t, at, 1, L), previous, state, saved, fresh


@triton.jit(do_not_specialize=VARYING)
def backward_kernel(
    dy, d_pres, d_bias, w, states, tape, given, result, lengths, resets, counters, present,
    first_group, start, stop, B, STEP: tl.constexpr, L: tl.constexpr, P: tl.constexpr,
):  # fmt: skip
    """Steps stop-1..start, from the state's gradient `given` to its gradient `result`.

    A stepwise launch cannot wait for its product. The next launch, empty if need be, redoes it.
    """
    at, length = locate(lengths, first_group, start, stop, B, L, P)
    held = load_weights(w, 0, at[0], True, L, P)
    d_state = load_state(given, present, at, L)
    totals = only(stop < length, load(d_bias, 0, at, L.slots, L))
    last, queue = start + tl.cdiv(stop - start, P.ahead) * P.ahead - 1, ()
    for i in tl.static_range(P.ahead):
        queue += (recall(dy, states, tape, resets, last - i, at, length, L),)
    product = recur(w, held, load(d_pres, stop, at, L.slots, L), d_pres, stop, at, True, L, P)
    product = cleared(only(stop < length, product), load_marks(resets, stop, at, length))

    for done in range(0, stop - start, P.ahead):
        for i in tl.static_range(P.ahead):
            t = last - done - i
            d_output, previous, state, saved, fresh = queue[0]
            d_state = add_at(d_state, product)  # One road to the loss: through the next step.
            d_new = add_at(d_state, d_output)  # The other: this step's own output.
            previous = cleared(widen(previous), fresh)
            d_pre, d_previous = STEP(d_new, previous, widen(state), widen(saved))
            d_state = select(t < length, cleared(d_previous, fresh), d_state)
            d_pre = only(t < length, d_pre)
            store(d_pres, t, during(at, t), d_pre, L, P)
            arrive(counters)
            totals = add_at(totals, d_pre)
            queue = queue[1:] + (recall(dy, states, tape, resets, t - P.ahead, at, length, L),)
            wait(counters, stop - t)
            product = cleared(recur(w, held, d_pre, d_pres, t, at, True, L, P), fresh)
    d_state = select((stop > start) & P.stepwise, d_state, add_at(d_state, product))
    store_state(result, at, d_state, L, P)
    store(d_bias, 0, at, totals, L, P)
