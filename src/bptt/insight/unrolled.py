"""One sequence unrolled through every layer, so that chosen parts of its loss can be followed."""

from typing import NamedTuple

import numpy as np

from bptt.gradients.jacobians import Jacobians
from bptt.insight.recording import Sequence
from bptt.nn import Recurrent
from bptt.nn.recurrent import weight_names

KRYLOV_VECTORS = 12


class Norms(NamedTuple):
    """Each is (signals, time). With several tracks, they come first."""

    h: np.ndarray  # of dL/dh_t
    state: np.ndarray  # of the gradient of the whole state
    term: np.ndarray  # of what step t adds to dL/dW


class Track:
    """One direction of one layer, as a forward layer of its own."""

    def __init__(self, stack: Recurrent, layer: int, direction: int) -> None:
        weights = stack.layer_weights(layer)[direction]
        self.layer, self.direction = layer, direction
        self.order = slice(None, None, -1 if direction else 1)
        self.U = stack.engine.to_numpy(weights.input).astype(float)
        sizes, engine = (self.U.shape[1], stack.hidden_size), stack.engine.name
        self.alone = Recurrent(stack.cell, *sizes, dtype=stack.dtype, engine=engine)
        self.alone.load_state_dict(dict(zip(weight_names(0, 0), weights, strict=True)))
        parts = [f"layer {layer + 1}"] * (stack.num_layers > 1)
        parts += [("forward", "reverse")[direction]] * stack.bidirectional
        self.name = ", ".join(parts) or "layer 1"

    def forward(self, x: np.ndarray, first: np.ndarray) -> np.ndarray:
        state = tuple(first[:, self.layer, self.direction, None, None])
        y, _, tape = self.alone.forward(x[None, self.order].copy(), state)
        self.jacobians = Jacobians(tape, state=state)
        self.jacobians.W = self.jacobians.W.astype(float)
        return self.alone.engine.to_numpy(y)[0, self.order]

    def backward(self, dy: np.ndarray, dx: np.ndarray | None) -> Norms:
        """Follow each signal of dy, (signals, time, hidden), and add what reaches x to `dx`.

        This is in float64, where a gradient can fade or swell far before it is lost.
        """
        cell, steps, dy = self.alone.cell, self.jacobians, dy[:, self.order]
        d_state = np.zeros((len(dy), 1, cell.states, dy.shape[2]))
        h, state, term = np.zeros((3, *dy.shape[:2]))
        begun = np.zeros(len(dy), bool)
        for t in reversed(range(dy.shape[1])):
            begun |= dy[:, t].any(axis=1)
            if not begun.any():
                continue
            d = d_state[begun]
            d[:, 0, 0] += dy[begun, t]
            d_pre, d_state[begun] = steps.pull(t, d)
            h[begun, t], state[begun, t] = _lengths(d[:, :, 0]), _lengths(d)
            term[begun, t] = _lengths(d_pre[:, 0, cell.hidden_slots])
            if dx is not None:
                d_input = d_pre[:, 0, cell.input_slots].reshape(len(d), -1)
                dx[:, self.order][begun, t] += d_input @ self.U
        term *= _lengths(steps.previous[0, :, 0].astype(float))  # |d h^T| = |d| |h|
        return Norms(*(norms[:, self.order] for norms in (h, state, term)))

    def jacobian_norms(self, steps: np.ndarray) -> np.ndarray:
        """The most that each of these steps can stretch a gradient."""
        own = np.arange(self.jacobians.live.shape[1])[self.order][steps]
        return np.array([_largest_singular_value(self.jacobians.wrt_previous(t)[0]) for t in own])


class Unrolled:
    """Call `forward` with a sequence, and then `backward` as often as needed."""

    def __init__(self, stack: Recurrent) -> None:
        self.layers = [
            [Track(stack, layer, direction) for direction in range(stack.directions)]
            for layer in range(stack.num_layers)
        ]
        self.tracks = [track for tracks in self.layers for track in tracks]

    def forward(self, sequence: Sequence) -> None:
        x = sequence.x
        for tracks in self.layers:
            x = np.hstack([track.forward(x, sequence.first) for track in tracks])

    def backward(self, dy: np.ndarray) -> Norms:
        """From signals of (signals, time, directions * hidden), the norms in every track."""
        found: list[Norms] = []
        for tracks in reversed(self.layers):
            dx = np.zeros(dy.shape) if tracks[0].layer else None
            halves = np.split(dy, len(tracks), axis=2)
            found[:0] = [t.backward(half, dx) for t, half in zip(tracks, halves, strict=True)]
            dy = dy if dx is None else dx
        return Norms(*np.array(found).swapaxes(0, 1))


def _lengths(arrays: np.ndarray) -> np.ndarray:
    flat = arrays.reshape(len(arrays), -1)
    return np.sqrt(np.einsum("ij,ij->i", flat, flat))


def _largest_singular_value(J: np.ndarray) -> float:
    """Within the span of a power iteration, at a small part of the cost of a decomposition."""
    scale = np.abs(J).max()
    if not 0 < scale < np.inf:
        return float(scale)
    J = J / scale
    vectors = [np.random.default_rng(0).standard_normal(len(J)).astype(J.dtype)]
    for _ in range(KRYLOV_VECTORS - 1):
        vector = J @ vectors[-1] @ J
        vectors.append(vector / np.linalg.norm(vector))
    basis = np.linalg.qr(np.transpose(vectors)).Q
    return float(scale * np.linalg.norm(J @ basis, 2))
