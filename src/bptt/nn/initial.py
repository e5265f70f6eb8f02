"""First weights for a recurrent layer, chosen so that signals neither fade nor swell."""

import numpy as np

from bptt.cells import Cell
from bptt.engines import Weights


def orthogonal(rng: np.random.Generator, size: int) -> np.ndarray:
    """A random rotation: every singular value is 1, so it keeps the length of any gradient."""
    q, r = np.linalg.qr(rng.standard_normal((size, size), np.float32))
    return q * np.where(np.diag(r) < 0, np.float32(-1), np.float32(1))


def initial_biases(cell: Cell, hidden: int) -> list[np.ndarray]:
    """The input's biases and the recurrent ones. A slot's bias goes to the first block it has."""
    unused = dict(enumerate(cell.initial_biases))
    return [
        np.repeat([unused.pop(slot, 0.0) for slot in slots], hidden)
        for slots in (cell.input_slots, cell.hidden_slots)
    ]


def weight_shapes(cell: Cell, inputs: int, hidden: int) -> list[tuple[int, ...]]:
    """In the order of `Weights`."""
    by_input, by_hidden = len(cell.input_slots) * hidden, len(cell.hidden_slots) * hidden
    return [(by_input, inputs), (by_hidden, hidden), (by_input,), (by_hidden,)]


def initial_weights(rng: np.random.Generator, cell: Cell, inputs: int, hidden: int) -> Weights:
    limit = np.sqrt(6 / (inputs + hidden))  # Glorot's, for each gate.
    return Weights(
        rng.uniform(-limit, limit, (len(cell.input_slots) * hidden, inputs)),
        np.concatenate([orthogonal(rng, hidden) for _ in cell.hidden_slots]),
        *initial_biases(cell, hidden),
    )
