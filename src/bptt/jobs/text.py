"""The text job: predict the next character or word."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from bptt.cells import named_cell
from bptt.data import streams
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.vocabulary import UNKNOWN, Vocabulary, count_tokens
from bptt.gradients import Batch, Network
from bptt.jobs import sampling
from bptt.jobs.job import Example, Job
from bptt.jobs.text_recipe import Shape, choose_recipe, choose_shape
from bptt.nn import Embedding, Recurrent
from bptt.training import AdamW, Run, train, warmup_cosine

FEWEST_TOKENS = 4
FEWEST_TO_VALIDATE = 50  # On fewer, the best weights would be picked by luck.
TOKENS_A_STREAM = 32_768  # A longer text is scored as several streams at once, each from zero.
SCORED_AT_ONCE = 2048


class LanguageModel(Job):
    """A model of text, by `unit` "char" or "word". A setting left as None scales with the text.

    Training makes `steps` updates on `batch` streams, with the state carried and the gradient
    truncated to `truncate` tokens. `tied` shares the embedding's weights with the readout. With
    `warm_start`, `fit` goes on from the present weights, and adds new tokens to the vocabulary.
    """

    kind = "text"
    network_: Network
    vocabulary_: Vocabulary
    shape_: Shape
    truncate_: int

    def __init__(
        self,
        unit: str = "char",
        *,
        cell: str = "lstm",
        hidden: int | None = None,
        layers: int = 1,
        dropout: float | None = None,
        tied: bool = False,
        steps: int | None = None,
        batch: int | None = None,
        truncate: int | None = None,
        rate: float | None = None,
        engine: str = "cpu",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.unit, self.cell, self.hidden, self.layers = unit, cell, hidden, layers
        self.dropout, self.tied, self.steps, self.batch = dropout, tied, steps, batch
        self.truncate, self.rate, self.engine = truncate, rate, engine
        self.warm_start, self.random_state = warm_start, random_state

    def fit(self, text: str | Iterable[str], run: Run | None = None) -> Self:
        """Learn a text, or several. A few blocks are held out, to choose the best weights."""
        from bptt.training.limits import check_training_fits

        warm = self.warm_start and hasattr(self, "history_")
        known = self.vocabulary_ if warm else Vocabulary(self.unit)
        pieces, blocks = streams.hold_out(text := _joined(text), known.unit)
        if count_tokens(blocks, known.unit).total() < FEWEST_TO_VALIDATE:
            pieces, blocks = [text], []
        vocabulary = known.extended(count_tokens(pieces, known.unit))
        ids, held = vocabulary.encode(*pieces), [vocabulary.encode(block) for block in blocks]
        del pieces, text
        if len(ids) < FEWEST_TOKENS:
            raise ValueError(
                f"The text has {len(ids)} {known.unit}s. Training needs at least {FEWEST_TOKENS}, "
                "and a few thousand to learn much."
            )
        shape = self.shape_ if warm else choose_shape(self.settings(), len(ids), len(vocabulary))
        with run or Run() as run:
            seed = run.seed(self.random_state)
            recipe = choose_recipe(self.settings(), shape, len(ids), len(vocabulary))
            net = self._network(shape, len(vocabulary), recipe.dropout, seed)
            check_training_fits(net, recipe.batch, recipe.truncate)
            _start_from(net, ids, self.network_.state_dict() if warm else {})
            rate, ranks = warmup_cosine(recipe.rate, recipe.steps), run.ranks

            def validate(net: Network) -> float:
                totals = ranks.from_all(_total_loss(net, ranks.share(held), vocabulary))
                return sum(totals) / sum(map(len, held))

            self.history_ = train(
                net,
                streams.Streams(ids, recipe.batch, recipe.truncate, self.engine),
                recipe.steps,
                AdamW(net, rate, betas=(0.9, 0.99), decay=0.1, clip=1.0),
                carry=True,
                validate=validate if held else None,
                validations=min(20, 1 + recipe.steps // 40),
                average=0.99,
                seed=seed,
                run=run,
            )
            self.network_, self.vocabulary_ = net, vocabulary
            self.shape_, self.truncate_ = shape, recipe.truncate
        return self

    def sample(
        self,
        prompt: str = "",
        length: int = 500,
        temperature: float = 0.8,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> str:
        """The prompt and `length` more tokens. At temperature 0 each is the most likely one."""
        return prompt + "".join(self.stream(prompt, length, temperature, top_k, seed))

    def stream(
        self,
        prompt: str = "",
        length: int = 500,
        temperature: float = 0.8,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """What `sample` adds to the prompt, a token at a time."""
        sampling.check_options(length, temperature, top_k, seed)
        ids = np.append(_opening(self._vocabulary()), self._encoded(prompt, "prompt"))
        tokens = sampling.continuation(self.network_, ids, temperature, top_k, seed)
        return self._spelled(islice(tokens, length), prompt)

    def loss(self, text: str | Iterable[str]) -> float:
        """The mean cross-entropy in nats a token, with the state carried."""
        return float(self.evaluate(text)["loss"])

    def evaluate(self, data: Any) -> dict[str, Any]:
        ids = self._encoded(_joined(data), "text")
        if not len(ids):
            raise ValueError(f"There is nothing to score: the text has no {self.unit}s.")
        rows = np.array_split(ids, min(32, max(1, len(ids) // TOKENS_A_STREAM)))
        loss = _total_loss(self.network_, rows, self.vocabulary_) / len(ids)
        counts = {"tokens": len(ids), "unknown": int(np.count_nonzero(ids == UNKNOWN))}
        return {"loss": loss, "perplexity": math.exp(min(loss, 700)), **counts}

    def read(self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS) -> str:
        from bptt.data.decoding import read_text

        return _joined([read_text(path, options.encoding) for path in paths])

    def example(self, data: Any) -> Example:
        ids = self._encoded(_joined(data), "text")
        if len(ids) < 2:
            raise ValueError(f"The text must have at least 2 {self.unit}s, not {len(ids)}.")
        steps = min(len(ids) - 1, max(256, 2 * self.truncate_))
        batch: Batch = streams.Streams(ids, min(8, (len(ids) - 1) // steps), steps)(0)
        return Example(self.network_, batch, list(self._spelled(batch.x[0], "")), self.truncate_)

    def _vocabulary(self) -> Vocabulary:
        self._check_fitted()
        return self.vocabulary_

    def _spelled(self, tokens: Iterable[int], previous: str) -> Iterator[str]:
        for token in tokens:
            yield (previous := self.vocabulary_.spell(token, previous))

    def _encoded(self, text: str, what: str) -> np.ndarray:
        if not isinstance(text, str):
            raise TypeError(f"The {what} must be a string, not {type(text).__name__}.")
        ids = self._vocabulary().encode(text)
        if not ids.all():
            unseen = self.vocabulary_.unknown_in(text)
            more = f" and {len(unseen) - 8:,} more" if len(unseen) > 8 else ""
            warnings.warn(
                f"The {what} has {self.unit}s that the model never trained on, and reads as "
                f"unknown: {', '.join(map(repr, unseen[:8]))}{more}.",
                stacklevel=4,
            )
        return ids

    def _network(self, shape: Shape, tokens: int, dropout: float, seed: int) -> Network:
        cell, sizes = named_cell(shape.cell), (shape.embedding, shape.hidden, shape.layers)
        layer = Recurrent(cell, *sizes, dropout=dropout, engine=self.engine, seed=seed)
        encoder = None
        if not shape.tied:
            encoder = Embedding(tokens, shape.embedding, engine=self.engine, seed=seed + 1)
        return Network(layer, tokens, encoder=encoder, tied=shape.tied, dropout=dropout)

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        vocabulary = {"unit": self.vocabulary_.unit, "tokens": self.vocabulary_.tokens}
        learned = {"shape": self.shape_._asdict(), "truncate": self.truncate_}
        return self.network_.state_dict(), {**learned, "vocabulary": vocabulary}

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        self.shape_, self.truncate_ = Shape(**learned["shape"]), int(learned["truncate"])
        self.vocabulary_ = Vocabulary(**learned["vocabulary"])
        self.network_ = self._network(self.shape_, len(self.vocabulary_), 0.0, 0)
        self.network_.load_state_dict(arrays)


def _joined(text: str | Iterable[str]) -> str:
    """Several texts as one, each beginning a line."""
    texts = [text] if isinstance(text, str | bytes) or not isinstance(text, Iterable) else [*text]
    for piece in texts:
        if not isinstance(piece, str):
            raise TypeError(
                f"text must be a string or a list of strings, not {type(piece).__name__}. "
                "For a file, pass Path(name).read_text()."
            )
    return "".join([t if t.endswith("\n") else t + "\n" for t in texts[:-1]] + texts[-1:])


def _opening(vocabulary: Vocabulary) -> int:
    """What a text is taken to follow: a line end, or failing that the commonest token."""
    return vocabulary.ids.get("\n", 1)


def _start_from(net: Network, ids: np.ndarray, old: dict[str, np.ndarray]) -> None:
    """Begin by predicting each token at its frequency, and with whatever was learned before."""
    counts = np.ones(net.outputs)
    for piece in np.array_split(ids, 1 + len(ids) // 2**20):
        counts += np.bincount(piece, minlength=net.outputs)
    weights = net.state_dict()
    weights["readout.bias"] = np.log(counts / counts.sum())
    for name, array in old.items():
        weights[name][: len(array)] = array
    net.load_state_dict(weights)


def _total_loss(net: Network, rows: list[np.ndarray], vocabulary: Vocabulary) -> float:
    total, state = 0.0, None
    for batch in streams.in_order(rows, _opening(vocabulary), SCORED_AT_ONCE):
        loss, state = net.loss(
            batch.x, batch.targets, state=state, lengths=batch.lengths, return_state=True
        )
        total += loss
    return total
