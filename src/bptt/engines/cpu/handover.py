"""How a job's parts reach other threads and come back, with no system call and no Python.

A job is a C function `task(arguments, part, parts)`. Threads meet at a *board*: row 0 describes
the team, and row p is the slot of part p. The caller posts the parts, does part 0, and then takes
back any part that nobody has begun. So a late or absent worker costs next to nothing, and since a
part's result never depends on who did it, neither do the bits.
"""

from typing import Any

from bptt.engines.cpu.atomics import (
    FLUSH_DENORMALS,
    address_of,
    call_address,
    float_mode,
    pause,
    peek,
    post,
    set_float_mode,
    swap,
)
from bptt.engines.cpu.compiling import helper

BOARD_COLUMNS = 16  # A row takes two cache lines, as processors fetch them in pairs.
IN_USE, SEATS, YIELD, OPENMP, OPENMP_ENTRY = range(5)  # Row 0. The last three are C functions.
STATUS, TASK, ARGUMENTS, PARTS = range(4)
IDLE, POSTED, RUNNING = range(3)

# A thread that yields may lose its core for milliseconds. That matters little in an idle worker.
WORKER_SPINS_BEFORE_YIELD, CALLER_SPINS_BEFORE_YIELD = 256, 8192
SPINS_BEFORE_SLEEP = 32_768  # About half a millisecond: longer than Python takes between kernels.


@helper
def wait_a_moment(board: Any, spins: int, most: int) -> None:
    pause()
    if spins % most == 0:  # The thread that we wait for may need this very core.
        call_address(board[0, YIELD], (0,))


@helper
def try_part(board: Any, part: int) -> bool:
    slot = board[part]
    if peek(slot, STATUS) != POSTED or not swap(slot, STATUS, POSTED, RUNNING):
        return False
    call_address(slot[TASK], (slot[ARGUMENTS], part, slot[PARTS]))
    post(slot, STATUS, IDLE)
    return True


@helper
def share_out(board: Any, task: int, arguments: int, parts: int) -> None:
    """Run all parts of a job. With too small a board, the caller runs them in turn."""
    if parts == 1 or parts > len(board):
        for part in range(parts):
            call_address(task, (arguments, part, parts))
        return
    for part in range(1, parts):
        slot = board[part]
        slot[TASK], slot[ARGUMENTS], slot[PARTS] = task, arguments, parts
        post(slot, STATUS, POSTED)
    call_address(task, (arguments, 0, parts))
    for part in range(1, parts):
        try_part(board, part)
    for part in range(1, parts):
        spins = 0
        while peek(board[part], STATUS) != IDLE:
            spins += 1
            wait_a_moment(board, spins, CALLER_SPINS_BEFORE_YIELD)


@helper
def flush_denormals() -> int:
    """Vanishing gradients reach numbers so small that arithmetic on them is many times slower."""
    mode = float_mode()
    set_float_mode(mode | FLUSH_DENORMALS)
    return mode


@helper
def work(board: Any, part: int, patience: int) -> None:
    """Do this part of every job, until the board has been out of use for `patience` spins."""
    spins = idle = 0
    while idle <= patience:
        if not try_part(board, part):
            spins += 1
            wait_a_moment(board, spins, WORKER_SPINS_BEFORE_YIELD)
        idle = 0 if peek(board[0], IN_USE) else idle + 1


def serve(board: Any, part: int) -> None:
    """The waking life of one of our own workers."""
    mode = flush_denormals()
    work(board, part, SPINS_BEFORE_SLEEP)
    set_float_mode(mode)


def join_as_guest(visit: Any) -> None:
    """What each thread of a borrowed OpenMP team does. The first to arrive leads."""
    board, task, arguments, parts = visit[0]
    mode, seat = flush_denormals(), 0
    while not swap(board[0], SEATS, seat, seat + 1):
        seat += 1
    if seat == 0:
        share_out(board, task, arguments, parts)
        post(board[0], IN_USE, 0)
    else:
        work(board, seat, 0)
    set_float_mode(mode)


def launch(board: Any, task: int, parts: int, arguments: Any) -> None:
    """Python's way in."""
    team = board[0]
    post(team, IN_USE, 1)
    if team[OPENMP]:
        team[SEATS] = 0
        visit = address_of((board, task, address_of(arguments), parts))
        call_address(team[OPENMP], (team[OPENMP_ENTRY], visit, len(board), 0))
    else:
        mode = flush_denormals()
        share_out(board, task, address_of(arguments), parts)
        set_float_mode(mode)
    post(team, IN_USE, 0)
