"""The exact gradient of a very long sequence, with a tape for only one chunk at a time."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bptt.engines import Array
from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.methods import Method, add_gradients
from bptt.nn.checks import whole_number

if TYPE_CHECKING:
    from bptt.gradients.network import Network

CHUNK_POSITIONS = 8192  # Rows times steps: enough work to hide the cost of a call from Python,
FEWEST_CHUNKS = 32  # so long as a chunk's tape stays a small share of the whole.


@dataclass(frozen=True)
class Checkpointed(Method):
    """`Full`'s gradient, for one more forward pass and a fraction of the memory.

    A first sweep keeps only the state at each cut. The second goes from the last chunk to the
    first: it runs each forward again from its state, then backward, and hands the state's gradient
    to the chunk before. `steps` is the length of a chunk, by default about sqrt(time) or more.
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole_number("steps", self.steps)

    def run(self, net: "Network", batch: Batch) -> Outcome:
        if net.layer.bidirectional:
            raise ValueError(
                "Checkpointed needs a forward-only layer: in a bidirectional one, each chunk "
                "depends on both of its neighbours. Use Full(), or bidirectional=False."
            )
        spans = self._spans(*batch.x.shape[:2])
        if net.pooling:
            return _pooled(net, batch, spans)
        chunks = [batch.steps(*spans[0], batch.state)]
        for span in spans[1:]:
            chunks.append(batch.steps(*span, net.sweep(chunks[-1])[1]))
        return _backward_sweep(net, chunks, [net.score] * len(chunks))

    def _spans(self, rows: int, time: int) -> list[tuple[int, int]]:
        """Chunks of nearly one length, so that each can reuse the last one's memory."""
        cheap = min(CHUNK_POSITIONS // max(rows, 1), time // FEWEST_CHUNKS)
        steps = self.steps or max(math.isqrt(time), cheap, 1)
        count = max(1, -(-time // steps))
        return list(pairwise(i * time // count for i in range(count + 1)))


def _backward_sweep(net: "Network", chunks: list[Batch], scores: list[Any]) -> Outcome:
    loss, grads, state, d_state = net.backpropagate(chunks[-1], None, scores[-1])
    for chunk, score in zip(chunks[-2::-1], scores[-2::-1], strict=True):
        earlier = net.backpropagate(chunk, d_state, score)
        loss, d_state = loss + earlier.loss, earlier.d_state
        add_gradients(grads, earlier.grads)
    return Outcome(loss, grads, state, d_state)


def _pooled(net: "Network", batch: Batch, spans: list[tuple[int, int]]) -> Outcome:
    """The pooled whole is a weighted sum of the pooled chunks, whose weights share its gradient."""
    engine, layer, pooling = net.engine, net.layer, net.pooling
    assert pooling
    inputs, state, chunks, pooled = batch._replace(targets=None, weights=None), batch.state, [], []
    for span in spans:
        chunks.append(chunk := inputs.steps(*span, state))
        y, state = net.sweep(chunk)
        pooled.append(pooling.forward(layer, y, chunk.lengths)[0])
    parts = engine.stack(pooled)
    steps = [np.full(len(c.x), c.x.shape[1]) if c.lengths is None else c.lengths for c in chunks]
    shares = _shares(pooling.kinds, engine.to_numpy(parts), np.array(steps)[..., None])
    shares = engine.asarray(shares, net.dtype)
    loss, d_features, readout_grads = net.read_out(engine.xp.sum(shares * parts, axis=0), batch)

    def score(share: Array, y: Array, chunk: Batch) -> tuple[float, Array, dict[str, Array]]:
        tape = pooling.forward(layer, y, chunk.lengths)[1]
        nothing = {name: engine.xp.zeros_like(g) for name, g in readout_grads.items()}
        return 0.0, pooling.backward(layer, tape, share * d_features), nothing

    outcome = _backward_sweep(net, chunks, [partial(score, share) for share in shares])
    add_gradients(outcome.grads, readout_grads)
    return outcome._replace(loss=loss)


def _shares(kinds: tuple[str, ...], pooled: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each chunk's weight in each feature. The axes are (chunks, batch, features)."""
    chunk, shares = np.arange(len(steps))[:, None, None], []
    for kind, part in zip(kinds, np.split(pooled, len(kinds), axis=2), strict=True):
        if kind == "mean":
            share = steps / np.maximum(steps.sum(axis=0), 1)
        else:  # Of the chunks that a row reaches, the last, or the one with the largest value.
            rank = chunk if kind == "last" else part
            share = chunk == np.where(steps > 0, rank, -np.inf).argmax(axis=0)
        shares.append(np.broadcast_to(share, part.shape))
    return np.concatenate(shares, axis=2)
