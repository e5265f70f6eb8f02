"""What truncation costs: the real distance between truncated and full gradients."""

from typing import NamedTuple

import numpy as np

from bptt.insight.recording import Recording

KEPT = 0.95


class Truncation(NamedTuple):
    lost: dict[int, float]  # By each length tried: |truncated - full| / |full|, over all weights.
    shortest: int  # The shortest of them that keeps 95%.
    longest: int  # The longest sequence, at which nothing is cut.

    @property
    def overflows(self) -> bool:
        return not np.isfinite(list(self.lost.values())).all()


class Chunks:
    """The gradient with the sequence cut every so many steps, for any network.

    Each chunk becomes a row that starts from its true state, so all run as one batch. With a
    forward layer and a loss at each step, this is the gradient that `Truncated` gives. With
    pooling, the loss comes at a row's end, so the cuts are counted from there.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, self.longest = recording, int(recording.lengths.max())
        self.entering = _entering_states(recording)
        self.full = self.gradient(self.longest)

    def lost(self, steps: int) -> float:
        if steps >= self.longest:
            return 0.0
        return float(np.linalg.norm(self.gradient(steps) - self.full) / np.linalg.norm(self.full))

    def gradient(self, steps: int) -> np.ndarray:
        """The gradients of all the weights, end to end."""
        recording, net = self.recording, self.recording.net
        lengths = recording.lengths[:, None]
        edges = np.arange(0, self.longest + steps, steps) - (-lengths % steps) * bool(net.pooling)
        edges = edges.clip(0, lengths)
        sides, sizes = (edges[:, :-1], edges[:, 1:]), np.diff(edges).ravel()
        filled = np.arange(steps) < sizes[:, None]

        def chunks(array: np.ndarray) -> np.ndarray:
            cut = np.zeros((*filled.shape, *array.shape[2:]), array.dtype)
            cut[filled] = array[recording.real]
            return cut

        rows = np.arange(len(edges))[:, None]
        first = np.stack([s[:, :, rows, e] for s, e in zip(self.entering, sides, strict=False)], 2)
        state = tuple(first.reshape(len(first), -1, len(sizes), first.shape[-1]))
        x, dy, resets = map(chunks, (recording.x, recording.dy, recording.resets))
        back = net.layer.backward(net.layer.forward(x, state, sizes, resets, training=False)[2], dy)

        dx = np.zeros_like(recording.x)
        dx[recording.real] = net.engine.to_numpy(back.x)[filled]
        copies = {name: gradient + 0 for name, gradient in recording.readout_grads.items()}
        grads = net.with_encoder_gradients(
            {**back.weights, **copies}, recording.encoder_tape, net.engine.asarray(dx, net.dtype)
        )
        return np.concatenate([net.engine.to_numpy(g).ravel() for g in grads.values()], dtype=float)


def _entering_states(recording: Recording) -> list[np.ndarray]:
    """For each direction, the state that crosses each edge between steps, the two ends included.

    Each is (states, layers, batch, time + 1, hidden).
    """
    layer = recording.net.layer
    states = np.array([[v[name] for v in recording.values] for name in layer.cell.state_names])
    own, first = np.split(states, layer.directions, axis=4), recording.first[..., None, :]
    entering = [np.concatenate([first[:, :, 0], own[0]], axis=3)]
    if layer.bidirectional:
        within = np.where(recording.resets[..., None], 0, own[1])
        within = np.where(recording.real[..., None], within, first[:, :, 1])
        entering.append(np.concatenate([within, first[:, :, 1]], axis=3))
    return entering


def measure_truncation(recording: Recording, asked: int | None) -> Truncation:
    """Try a ladder of lengths, then bisect below the first rung that keeps enough."""
    chunks = Chunks(recording)
    ladder = np.geomspace(1, chunks.longest, min(14, 2 * chunks.longest)).round().astype(int)
    lost = {steps: chunks.lost(steps) for steps in {*ladder.tolist(), asked or 1}}
    enough = min(steps for steps, share in lost.items() if share <= 1 - KEPT)
    too_few = max((steps for steps in lost if steps < enough), default=0)
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        lost[middle] = chunks.lost(middle)
        too_few, enough = (too_few, middle) if lost[middle] <= 1 - KEPT else (middle, enough)
    return Truncation(dict(sorted(lost.items())), enough, chunks.longest)
