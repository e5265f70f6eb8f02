"""Backpropagation through time in plain NumPy: the engine to read, and to judge the others by.

The derivation has column vectors; here each row of a batch is one, so U x is written x @ U.T.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import Cell, Values
from bptt.engines.contract import Array, Engine, Scan, Weights


class Step(NamedTuple):
    """What the backward pass needs of one step, for the rows that are long enough to take it."""

    t: int
    rows: Array
    fresh: Array  # Rows that start a new sequence here.
    x: Array
    previous: Array
    state: Array
    saved: Values


def forward(
    cell: Cell, weights: Weights, x: Array, carried: Array, y: Array, visits: list[Any]
) -> list[Step]:
    U, W, input_bias, hidden_bias = weights
    steps = []
    for t, rows, fresh in visits:
        x_t, previous = x[rows, t], np.where(fresh, 0, carried[:, rows])
        from_input = np.split(x_t @ U.T + input_bias, len(cell.input_slots), axis=1)
        from_hidden = np.split(previous[0] @ W.T + hidden_bias, len(cell.hidden_slots), axis=1)
        a = cell.fill_slots(from_input, from_hidden)  # a_t = U x_t + W h_{t-1} + b
        state, saved = cell.forward(a, tuple(previous))  # h_t = tanh(a_t)
        carried[:, rows] = state = _filled(state, previous[0])
        y[rows, t] = state[0]
        steps.append(Step(t, rows, fresh, x_t, previous, state, saved))
    return steps


def backward(
    cell: Cell, weights: Weights, steps: list[Step], dy: Array, d_carried: Array, dx: Array
) -> Weights:
    U, W, _, _ = weights
    dU, dW, d_input_bias, d_hidden_bias = grads = Weights(*map(np.zeros_like, weights))
    for t, rows, fresh, x_t, previous, state, saved in reversed(steps):
        d_state = d_carried[:, rows]  # One road to the loss: through the next step.
        d_state[0] += dy[rows, t]  # The other: this step's own output.
        d, d_previous = cell.backward(tuple(d_state), tuple(previous), tuple(state), saved)
        d_input, d_hidden = map(np.hstack, cell.split_slots(_filled(d, previous[0])))
        dU += d_input.T @ x_t  # sum_t d_t x_t^T
        dW += d_hidden.T @ previous[0]  # sum_t d_t h_{t-1}^T
        d_input_bias += d_input.sum(axis=0)  # sum_t d_t
        d_hidden_bias += d_hidden.sum(axis=0)
        dx[rows, t] += d_input @ U
        d_state = _filled(d_previous, previous[0])
        d_state[0] += d_hidden @ W  # W^T d_t, on its way to step t - 1
        d_carried[:, rows] = np.where(fresh, 0, d_state)
    return grads


def _filled(values: Values, like: Array) -> Array:
    """The values as one array. A cell may give a plain 0.0 for an array of zeros."""
    return np.array([np.broadcast_to(value, like.shape) for value in values], like.dtype)


def _visits(shape: tuple[int, int], lengths: Any, resets: Any, reverse: bool) -> list[Any]:
    """For each step in running order: its time, its live rows, and which of them start afresh."""
    live = np.broadcast_to(
        True if lengths is None else np.arange(shape[1]) < lengths[:, None], shape
    )
    fresh = np.zeros(shape, bool) if resets is None else resets & live
    if reverse:  # Read backward, a sequence begins just before the next one's start.
        fresh = np.pad(fresh[:, 1:], ((0, 0), (0, 1)))
    times = range(shape[1])[:: -1 if reverse else 1]
    return [(t, np.flatnonzero(live[:, t]), fresh[live[:, t], t, None]) for t in times]


class ReferenceScan(Scan):
    def __init__(self, cell: Cell, directions: Sequence[Weights]) -> None:
        self.cell = cell
        self.directions = [Weights(*map(np.array, weights)) for weights in directions]

    def forward(
        self, x: Array, state: Array, lengths: Any, resets: Any, keep: bool
    ) -> tuple[Array, Any]:
        y = np.zeros((len(self.directions), *x.shape[:2], state.shape[3]), x.dtype)
        steps = [
            forward(
                self.cell, w, x, state[:, d], y[d], _visits(x.shape[:2], lengths, resets, d > 0)
            )
            for d, w in enumerate(self.directions)
        ]
        return np.concatenate(y, axis=2), (x.shape, steps) if keep else None

    def backward(self, tape: Any, dy: Array, d_state: Array) -> tuple[list[Weights], Array]:
        shape, steps = tape
        dx, dys = np.zeros(shape, dy.dtype), np.split(dy, len(steps), axis=2)
        grads = [
            backward(self.cell, w, steps[d], dys[d], d_state[:, d], dx)
            for d, w in enumerate(self.directions)
        ]
        return grads, dx

    def read(self, tape: Any) -> Array:
        (batch, time, _), steps = tape
        count, W = self.cell.states + self.cell.saved, self.directions[0].hidden
        values = np.zeros((count, len(steps), batch, time, W.shape[1]), W.dtype)
        for d, direction in enumerate(steps):
            for step in direction:
                values[:, d, step.rows, step.t] = _filled([*step.state, *step.saved], step.state[0])
        return values


class ReferenceEngine(Engine):
    name = "reference"

    def scan(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> Scan:
        return ReferenceScan(cell, directions)

    def affine(self, weight: Array, bias: Array | None) -> Callable[[Array], Array]:
        return lambda a: a @ weight if bias is None else a @ weight + bias

    def update(self, rule: Callable, arrays: Sequence[Array], numbers: Sequence[float]) -> None:
        for array, result in zip(arrays, rule(*arrays, *numbers), strict=False):
            array[...] = result

    def softmax(self, logits: Array, scale: Array) -> Array:
        top = logits.max(axis=1, keepdims=True)  # Shifted by the largest, exp cannot overflow.
        powers = np.exp(logits - top)
        total = powers.sum(axis=1, keepdims=True)
        logits[...] = powers * (scale[:, None] / total)
        return (top + np.log(total))[:, 0]

    def sum_rows(self, rows: Array, ids: Array, count: int) -> Array:
        sums = np.zeros((count, rows.shape[1]), rows.dtype)
        np.add.at(sums, ids, rows)
        return sums

    def sum_squares(self, arrays: Sequence[Array]) -> float:
        return sum(float(np.square(array, dtype=float).sum()) for array in arrays)
