"""Where the gradient goes: how far it reaches, and how large it is along a sequence."""

from typing import NamedTuple

import numpy as np

from bptt.insight.recording import Recording, Sequence
from bptt.insight.unrolled import Unrolled

MAP_STEPS = 128
JACOBIAN_STEPS = 128
MOST_SEQUENCES, ENOUGH_STEPS = 32, 2048  # Sequences are followed until either is reached.
LOSSES_FOLLOWED = 12  # In each sequence.
MOST_NUMBERS = 2**24  # In the signals of one sequence, so that a very long one follows fewer.


class Flow(NamedTuple):
    """`along`, `jacobians` and `terms` are of the first sequence that has a gradient."""

    reach: np.ndarray  # [k]: the gradient of the state k steps from a loss, relative to k = 0.
    arriving: np.ndarray  # The whole loss's gradient at each step, over its sequence's peak.
    along: dict[str, np.ndarray]  # |dL/dh_t| for each layer and direction.
    jacobian_steps: np.ndarray
    jacobians: dict[str, np.ndarray]  # The largest singular value of J_t at `jacobian_steps`.
    terms: np.ndarray | None  # [t, k]: |C[t,k]|, over all recurrent matrices. None with pooling.


def follow(recording: Recording) -> Flow:
    unrolled, sequences = Unrolled(recording.net.layer), _chosen(recording)
    longest = max(len(sequence.x) for sequence in sequences)
    sums, arriving = np.zeros((3, longest)), []
    for sequence in reversed(sequences):  # The first comes last, and stays unrolled.
        unrolled.forward(sequence)
        losses = _losses_to_follow(sequence)
        norms = unrolled.backward(np.concatenate([sequence.dy[None], _apart(sequence, losses)]))
        whole, *parts = np.linalg.norm(norms.state, axis=0)
        arriving.append(whole / whole.max())
        for t, part in zip(losses, parts, strict=True):
            for side in (part[t::-1], part[t:])[: recording.net.layer.directions]:
                sums[:, : len(side)] += side, np.full_like(side, part[t]), np.ones_like(side)

    arrived, sent, pairs = sums
    measured = 8 * pairs >= pairs[0]  # A distance that few losses span would be judged by luck.
    measured[:2] = pairs[:2] > 0
    shown, tracks = sequences[0], unrolled.tracks
    steps = _spread(len(shown.x), JACOBIAN_STEPS)
    return Flow(
        arrived[measured] / sent[measured],
        np.concatenate(arriving),
        {track.name: h[0] for track, h in zip(tracks, norms.h, strict=True)},
        steps,
        {track.name: track.jacobian_norms(steps) for track in tracks},
        None if recording.net.pooling else _terms(unrolled, shown),
    )


def _chosen(recording: Recording) -> list[Sequence]:
    chosen: list[Sequence] = []
    for sequence in recording.sequences():
        if len(sequence.x) > 1 and sequence.dy.any():
            chosen.append(sequence)
            if len(chosen) == MOST_SEQUENCES or sum(len(s.x) for s in chosen) >= ENOUGH_STEPS:
                break
    if not chosen:
        raise ValueError("No sequence of 2 or more steps has a loss. Give longer sequences.")
    return chosen


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` indices, evenly spaced, and always the last."""
    return np.linspace(count - 1, 0, min(count, most)).round().astype(int)[::-1]


def _losses_to_follow(sequence: Sequence) -> np.ndarray:
    """If the states overflow, the losses before that still show how the gradient grows."""
    has_loss = sequence.dy.any(axis=1)
    usable = has_loss & np.isfinite(sequence.dy).all(axis=1)
    steps = np.flatnonzero(usable if usable[1:].any() else has_loss)
    return steps[_spread(len(steps), min(LOSSES_FOLLOWED, 1 + MOST_NUMBERS // sequence.dy.size))]


def _apart(sequence: Sequence, steps: np.ndarray) -> np.ndarray:
    """One signal for each of these steps, holding that step's dy alone."""
    signals = np.zeros((len(steps), *sequence.dy.shape), sequence.dy.dtype)
    signals[np.arange(len(steps)), steps] = sequence.dy[steps]
    return signals


def _terms(unrolled: Unrolled, sequence: Sequence) -> np.ndarray | None:
    """C[t,k] among the first steps, unless most of them have no loss."""
    steps = np.arange(min(MAP_STEPS, len(sequence.x)))
    if 2 * sequence.dy[steps].any(axis=1).sum() < len(steps):
        return None
    if unrolled.tracks[-1].direction:  # A reverse track enters these steps from the next one.
        sequence = sequence._replace(first=sequence.first.copy())
        for track in unrolled.tracks[1::2]:
            entering = track.jacobians.previous[0, len(sequence.x) - len(steps)]
            sequence.first[:, track.layer, 1] = entering
    sequence = sequence._replace(x=sequence.x[steps], dy=sequence.dy[steps])
    unrolled.forward(sequence)
    return np.linalg.norm(unrolled.backward(_apart(sequence, steps)).term, axis=0)
