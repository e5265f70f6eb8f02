"""The time loop, forward and backward, for any cell.

Rows are sorted longest first, so those still running at a step are the leading ones. A part takes
one direction and a range of the rows, and runs them a group at a time. Only the recurrent product
and the cell must go step by step. All else is done for a chunk of steps at once, while it is in
cache. A *position* is one step of one row.

A group's tape has a line for each row's initial state, then one for each position in running
order: [state | saved | 1 | x]. The 1 makes a bias's gradient one more row of its weight's.
"""

from typing import Any

from numba import types

from bptt.engines.cpu.compiling import helper
from bptt.engines.cpu.primitives import add, clear, copy
from bptt.engines.cpu.products import add_outer, even_size, multiply, pack_part, span, transpose
from bptt.engines.cpu.programs import run_rows
from bptt.engines.cpu.threads import kernel

GROUP_ROWS = 48
ONE = 15  # In the buffer of previous states the 1 takes this column, and the state those after it.

INT = types.int64


@helper
def running(lengths: Any, step: int, guess: int) -> int:
    """How many rows take this step."""
    while guess < len(lengths) and lengths[guess] > step:
        guess += 1
    while guess and lengths[guess - 1] <= step:
        guess -= 1
    return guess


@helper
def tape_line(lengths: Any, step: int) -> int:
    """Where a step begins on its group's tape."""
    line = len(lengths)
    for length in lengths:
        line += min(length, step)
    return line


@helper
def time_of(step: int, length: int, reverse: int) -> int:
    return length - 1 - step if reverse else step


@helper
def starts_afresh(resets: Any, row: int, step: int, length: int, reverse: int) -> bool:
    """Read backward, a sequence begins just before the next one's start."""
    if reverse:
        return step > 0 and resets[row, length - step]
    return resets[row, step]


@helper
def pack_weight(forward: Any, backward: Any, weight: Any, bias: Any, part: int, parts: int) -> None:
    pack_part(forward, weight.T, bias, part, parts)
    pack_part(backward, weight, bias[:0], part, parts)


def _weights(real: Any) -> list[Any]:
    return [real[:, :], real[:, :], real[:], real[:]]


@kernel(lambda real: [INT, types.UniTuple(real[:, :, :, :], 4), *_weights(real)])
def pack_direction(job: Any, part: int, parts: int) -> None:
    _, d, (u_forward, w_forward, u_backward, w_backward), u, w, u_bias, w_bias = job[0]
    pack_weight(u_forward[d], u_backward[d], u, u_bias, part, parts)
    pack_weight(w_forward[d], w_backward[d], w, w_bias, part, parts)


def _scan_arguments(real: Any, buffers: int) -> list[Any]:
    marks = types.Tuple([types.boolean[:, :], INT[:, :]])
    arrays = [real[:, :, :, :]] * 3 + [real[:, :, :]] * 3 + [types.UniTuple(real[:, :, :], buffers)]
    return [INT, types.UniTuple(INT, 4), types.UniTuple(INT[:], 3), marks, types.Tuple(arrays)]


@kernel(lambda real: _scan_arguments(real, buffers=4))
def forward(job: Any, part: int, parts: int) -> None:
    """Steps start..stop. With an empty tape, nothing is kept. Ids, if any, stand in for x."""
    board, program, (product, threads, start, stop), rows, (resets, ids), arrays = job[0]
    (all_order, all_lengths, bounds), (us, ws, states, x, ys, tapes, scratch) = rows, arrays
    count, directions, _, hidden = states.shape
    reverse, share, time = part % directions, part // directions, ys.shape[1]
    team, u, w, state = (board, product, threads), us[reverse], ws[reverse], states[:, reverse]
    y = ys[:, :, reverse * hidden : (reverse + 1) * hidden]
    carried, from_hidden = scratch[0][part], scratch[1][part]
    from_input, no_tape = scratch[2][part], scratch[3][part]
    keep, inputs, width = tapes.shape[1] > 0, x.shape[2], u.shape[2]

    size = even_size(bounds[share + 1] - bounds[share], GROUP_ROWS)
    for first in range(bounds[share], bounds[share + 1], size):
        last = min(first + size, bounds[share + 1])
        order, lengths = all_order[first:last], all_lengths[first:last]
        tape = tapes[reverse, first * (time + 1) :] if keep else no_tape
        x_at = tape.shape[1] - inputs
        for r, row in enumerate(order):
            for s in range(count):
                copy(carried[r, s * hidden : (s + 1) * hidden], state[s, row])
            if start == 0:
                if keep:
                    copy(tape[r, : count * hidden], carried[r])
                for t in range(lengths[r], time):
                    clear(y[row, t])

        step, end, line, live = start, min(stop, lengths[0]), tape_line(lengths, start), 0
        while step < end:
            # U x + b, for as many steps as the buffer holds.
            chunk = tape[line:] if keep else tape
            chunk_end, filled = step, 0
            while chunk_end < end and filled + len(order) <= len(from_input):
                live = running(lengths, chunk_end, live)
                for r in range(live):
                    t = time_of(chunk_end, lengths[r], reverse)
                    if len(ids):  # U times a one-hot vector is a column of U.
                        for panel in range(len(u)):
                            target = from_input[filled + r, panel * width : (panel + 1) * width]
                            copy(target, u[panel, 1 + ids[order[r], t]])
                            add(target, u[panel, 0])
                    else:
                        chunk[filled + r, x_at - 1] = 1.0
                        copy(chunk[filled + r, x_at:], x[order[r], t])
                chunk_end, filled = chunk_end + 1, filled + live
            if not len(ids):
                multiply(team, from_input[:filled], chunk[:filled, x_at:], u, 0, 0)

            done = 0
            while step < chunk_end:
                live = running(lengths, step, live)
                for r in range(live if len(resets) else 0):
                    if starts_afresh(resets, order[r], step, lengths[r], reverse):
                        clear(carried[r])
                multiply(team, from_hidden[:live], carried[:live, :hidden], w, 0, step)
                operands = from_input[done:], from_hidden, carried, carried, chunk[done:]
                run_rows(program, live, hidden, operands)
                for r in range(live):
                    copy(y[order[r], time_of(step, lengths[r], reverse)], carried[r])
                step, done = step + 1, done + live
            line += done

        for r, row in enumerate(order):
            for s in range(count):
                copy(state[s, row], carried[r, s * hidden :])


@kernel(lambda real: _scan_arguments(real, buffers=7))
def backward(job: Any, part: int, parts: int) -> None:
    """Steps stop..start. Each part sums its own weight gradients, transposed, under the bias's."""
    board, program, (product, threads, start, stop), rows, (resets, ids), arrays = job[0]
    (all_order, all_lengths, bounds), (us, ws, d_states, dxs, dys, tapes, scratch) = rows, arrays
    count, directions, batch, hidden = d_states.shape
    reverse, share, time = part % directions, part // directions, dys.shape[1]
    team, u, w, d_state = (board, product, threads), us[reverse], ws[reverse], d_states[:, reverse]
    dy, dx = dys[:, :, reverse * hidden : (reverse + 1) * hidden], dxs[reverse * batch :]
    carried, previous, dx_chunk = scratch[0][part], scratch[1][part], scratch[2][part]
    d_input, d_hidden = scratch[3][part], scratch[4][part]
    d_input = d_input if len(d_input) else d_hidden  # Many cells need only one.
    du, dw = scratch[5][part], scratch[6][part]
    if stop == time:
        for total in (du, dw):
            for i in range(len(total)):
                clear(total[i])

    size = even_size(bounds[share + 1] - bounds[share], GROUP_ROWS)
    for first in range(bounds[share], bounds[share + 1], size):
        last = min(first + size, bounds[share + 1])
        order, lengths = all_order[first:last], all_lengths[first:last]
        tape = tapes[reverse, first * (time + 1) :]
        x_at = tape.shape[1] - dx.shape[2]
        for r, row in enumerate(order):
            for s in range(count):
                copy(carried[r, s * hidden : (s + 1) * hidden], d_state[s, row])
            for t in range(lengths[r] if stop == time else time, time):
                clear(dx[row, t])

        step, line, live = min(stop, lengths[0]), tape_line(lengths, stop), 0
        while step > start:
            # The buffers fill from their end, so that they finish in the tape's order.
            chunk_end, chunk_line, free = step, line, len(d_input)
            while step > start and free >= len(order):
                step -= 1
                live = running(lengths, step, live)
                line, free = line - live, free - live
                before = line - (running(lengths, step - 1, live) if step else len(order))
                for r in range(live):
                    add(carried[r, :hidden], dy[order[r], time_of(step, lengths[r], reverse)])
                    previous[free + r, ONE] = 1.0
                    copy(previous[free + r, ONE + 1 :], tape[before + r])
                    if len(resets) and starts_afresh(resets, order[r], step, lengths[r], reverse):
                        clear(previous[free + r, ONE + 1 :])
                given = carried, previous[free:, ONE + 1 :], tape[line:]
                run_rows(program, live, hidden, (*given, carried, d_hidden[free:], d_input[free:]))
                multiply(team, carried[:live, :hidden], d_hidden[free : free + live], w, 1, step)
                for r in range(live if len(resets) else 0):
                    if starts_afresh(resets, order[r], step, lengths[r], reverse):
                        clear(carried[r])

            add_outer(team, dw, previous[free:, ONE : ONE + 1 + hidden], d_hidden[free:])
            if not len(ids):
                add_outer(team, du, tape[line:chunk_line, x_at - 1 :], d_input[free:])
                multiply(team, dx_chunk[free:], d_input[free:], u, 0, 0)
            for done in range(step, chunk_end):
                live = running(lengths, done, live)
                for r in range(live):
                    t = time_of(done, lengths[r], reverse)
                    if len(ids):
                        add(du[0], d_input[free + r])
                        add(du[1 + ids[order[r], t]], d_input[free + r])
                    else:
                        copy(dx[order[r], t], dx_chunk[free + r])
                free += live

        for r, row in enumerate(order):
            for s in range(count):
                copy(d_state[s, row], carried[r, s * hidden :])


@helper
def collect_weight(weight: Any, bias: Any, sums: Any, part: int, parts: int) -> None:
    first, last = span(len(weight), part, parts)
    for left in range(first, last, 64):  # A strip at a time, which stays in cache.
        right = min(left + 64, last)
        total = sums[0, :, left:right]
        for share in range(1, len(sums)):
            for i in range(len(total)):
                add(total[i], sums[share, i, left:])
        copy(bias[left:right], total[0])
        transpose(weight[left:right], total[1:])


@kernel(lambda real: [INT, INT, *_weights(real), real[:, :, :], real[:, :, :]])
def collect(job: Any, part: int, parts: int) -> None:
    """Add up the sums that `backward` left for a direction, in order, into PyTorch's layout."""
    _, d, directions, du, dw, du_bias, dw_bias, du_sums, dw_sums = job[0]
    collect_weight(du, du_bias, du_sums[d::directions], part, parts)
    collect_weight(dw, dw_bias, dw_sums[d::directions], part, parts)
