"""Cut a long sequence of tokens into batches, with the state carried from each to the next."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bptt.data.vocabulary import boundary
from bptt.engines import get_engine
from bptt.gradients import Batch
from bptt.training.limits import kept_on

HELD_OUT_SHARE = 0.05
MOST_HELD_OUT = {"char": 24_000, "word": 120_000}  # Characters. More would only cost training text.
BLOCK_CHARACTERS = 1500


def hold_out(text: str, unit: str) -> tuple[list[str], list[str]]:
    """Pieces to train on, and blocks to validate on.

    The blocks are spread through the text, since one end of it may be unlike the rest: a sorted
    list, a licence, the last of several files.
    """
    held = int(min(HELD_OUT_SHARE * len(text), MOST_HELD_OUT[unit]))
    blocks = min(16, 1 + held // BLOCK_CHARACTERS)
    middles = [(2 * i + 1) * len(text) // (2 * blocks) for i in range(blocks)]
    edges = [middle + side * (held // blocks // 2) for middle in middles for side in (-1, 1)]
    cuts = [0, *(boundary(text, edge, unit) for edge in edges), len(text)]
    pieces = [text[start:stop] for start, stop in pairwise(cuts)]
    return pieces[::2], pieces[1::2]


class Streams:
    """Each row reads its own stretch of the tokens, and on round them, so that none is left out.

    Row i of a batch continues row i of the batch before it. The tokens stay on the `engine`.
    """

    def __init__(self, ids: np.ndarray, rows: int, steps: int, engine: str = "reference") -> None:
        self.asarray, self.steps = get_engine(engine).asarray, steps
        narrow = engine != "gpu"  # A GPU cannot index an array of uint16.
        self.ids = kept_on(get_engine(engine), ids if narrow else ids.astype(np.int32))
        places = (np.arange(rows) * len(ids) // rows)[:, None] + np.arange(steps + 1)
        self.places = self.asarray(places, "int64")

    def __call__(self, update: int) -> Batch:
        tokens = self.ids[(self.places + update * self.steps) % len(self.ids)]
        tokens = self.asarray(tokens, "int64")
        return Batch(tokens[:, :-1], tokens[:, 1:])


def in_order(rows: list[np.ndarray], first: int, positions: int) -> Iterator[Batch]:
    """Batches of about `positions` tokens, which predict each token of each row exactly once.

    A row's first token is predicted from the token `first`.
    """
    if not rows:
        return
    lengths = np.array([len(row) for row in rows])
    steps = max(1, positions // len(rows))
    for start in range(0, lengths.max(), steps):
        tokens = np.full((len(rows), min(steps, lengths.max() - start) + 1), first)
        for target, row in zip(tokens, rows, strict=True):
            piece = row[max(0, start - 1) : start + steps]
            target[start == 0 :][: len(piece)] = piece
        left = np.clip(lengths - start, 0, steps)
        yield Batch(
            tokens[:, :-1], tokens[:, 1:], lengths=None if left.min() == left.max() else left
        )
