"""What goes into a gradient, and what comes out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bptt.engines import Array
from bptt.nn import Noise


class Batch(NamedTuple):
    """Sequences and their targets.

    `targets` and `weights` have an entry for each step, or with pooling, for each row. `weights`
    scale the losses; they may also be given for each row, or for each output of an error.
    Dropout is on if there is `noise`.
    """

    x: Array
    targets: Array
    state: Any = None
    lengths: np.ndarray | None = None
    resets: Array | None = None
    weights: Array | None = None
    noise: Noise | None = None

    def steps(self, start: int, stop: int, state: Any) -> "Batch":
        """Steps start..stop of a checked batch, begun from `state`.

        A pooled network's targets belong to no step: replace them and their weights by None first.
        """
        x, targets, resets, weights = (
            None if array is None else array[:, start:stop]
            for array in (self.x, self.targets, self.resets, self.weights)
        )
        lengths = None if self.lengths is None else self.lengths.clip(start, stop) - start
        return Batch(x, targets, state, lengths, resets, weights, self.noise)

    def rows(self, start: int, stop: int) -> "Batch":
        """Rows start..stop. They get the random draws that they would in the whole batch."""
        x, targets, lengths, resets, weights = (
            None if array is None else array[start:stop]
            for array in (self.x, self.targets, self.lengths, self.resets, self.weights)
        )
        state = map_state(lambda part: part[:, start:stop], self.state)
        noise = self.noise and self.noise._replace(first_row=self.noise.first_row + start)
        return Batch(x, targets, state, lengths, resets, weights, noise)


def map_state(function: Callable[[Array], Array], state: Any) -> Any:
    """A state of the same form (None, h or a tuple), with `function` applied to each array."""
    if state is None:
        return None
    if isinstance(state, tuple):
        return tuple(map_state(function, part) for part in state)
    return function(state)


class Outcome(NamedTuple):
    loss: Any  # Summed over rows and steps. `float` reads it, and on a GPU waits for it.
    grads: dict[str, Array]  # Named as the network's weights are.
    state: Any  # The last state.
    d_state: Any = None  # The gradient of the first.
