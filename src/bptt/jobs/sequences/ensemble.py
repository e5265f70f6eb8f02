"""A few small bidirectional networks, trained one after another, whose outputs are averaged."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import named_cell
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.ragged import Ragged, Shuffled
from bptt.gradients import Batch, Network
from bptt.jobs.estimator import Estimator
from bptt.jobs.job import Example
from bptt.jobs.sequences import recipe
from bptt.jobs.sequences.inputs import Sequences
from bptt.jobs.sequences.labels import BOLDNESS
from bptt.jobs.sequences.member import Member
from bptt.jobs.sequences.signals import Filters, Scaling
from bptt.jobs.sequences.words import Lexicon
from bptt.nn import Dense, EmbeddingSum, Noise, Recurrent, checks
from bptt.training import AdamW, History, Run, train, warmup_cosine
from bptt.training.limits import check_training_fits
from bptt.training.run import prefixed, under

WIDTH = 64  # Of what an encoder gives.


class Shape(NamedTuple):
    """What fixes the networks' weights, but for their inputs."""

    cell: str
    hidden: int
    layers: int
    outputs: int


class Ensemble(Estimator):
    """`members` networks, each trained for `steps` updates. None is chosen from the data."""

    encoding_: Scaling | Lexicon
    members_: list[Member]
    shape_: Shape
    layout_: dict[str, Any]  # How to read a file; see `bptt.data.roles`.

    def __init__(
        self,
        *,
        cell: str = "gru",
        hidden: int = 64,
        layers: int = 1,
        dropout: float = 0.2,
        members: int | None = None,
        steps: int | None = None,
        batch: int | None = None,
        rate: float | None = None,
        engine: str = "cpu",
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.cell, self.hidden, self.layers, self.dropout = cell, hidden, layers, dropout
        self.members, self.steps, self.batch, self.rate = members, steps, batch, rate
        self.engine, self.warm_start, self.random_state = engine, warm_start, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.string = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    @abstractmethod
    def read(
        self, paths: Sequence[str | Path], options: ReadOptions = DEFAULTS, **columns: str | None
    ) -> Any:
        """Files, read as the training files were. Before training, `columns` may name roles."""

    @abstractmethod
    def _head(self) -> dict[str, Any]:
        """The job's own arguments to `Network`."""

    @property
    def _warm(self) -> bool:
        return self.warm_start and hasattr(self, "history_")

    def _train(
        self,
        sequences: Sequences,
        targets: np.ndarray | Ragged,
        weights: np.ndarray,
        outputs: int,
        old_outputs: np.ndarray,
        run: Run,
    ) -> None:
        """For a warm start, `old_outputs` says where among the outputs the old ones now are."""
        warm, seed = self._warm, run.seed(self.random_state)
        shape = Shape(self.cell, self.hidden, self.layers, outputs)
        if warm and shape[:3] != self.shape_[:3]:
            raise ValueError(
                f"With warm_start, cell, hidden and layers must stay {self.shape_[:3]}, "
                f"not {shape[:3]}."
            )
        encoding = self._learn_encoding(sequences)
        x, form = encoding(sequences), "words" if isinstance(encoding, Lexicon) else "numbers"  # type: ignore[arg-type]
        settings = self.settings() | ({"members": len(self.members_)} if warm else {})
        views, batch, steps = recipe.choose_recipe(settings, self.kind, form, x.lengths)
        members: list[Member] = []
        histories: list[History] = []
        for i, view in enumerate(views):
            own_seed = int(Noise(seed, i).generator("member").integers(2**31))
            if warm:
                patch, filters = self.members_[i][1:3]
                seen = self.members_[i].sees(x)
            else:
                patch, filters, seen = _first_sight(view, x, encoding, own_seed)
            member = self._member(shape, encoding, patch, filters, own_seed)
            net, longest = member.network, -(-int(seen.lengths.max()) // patch)
            check_training_fits(net, batch, min(longest, recipe.LONGEST))
            net.input_dropout = view.dropout
            _start_from(net, self.members_[i].network if warm else None, old_outputs)
            inputs = patch * seen.values.shape[1]
            rate = recipe.default_rate(self.cell, self.hidden, inputs) / (3 if warm else 1)
            schedule = warmup_cosine(rate if self.rate is None else self.rate, steps)
            trained, validate = weights.copy(), None
            if self.kind == "regress" and len(held := recipe.watched_fold(len(x), i, seed)):
                validate = member.validation(
                    seen.take(held), np.asarray(targets)[held], weights[held], run.ranks
                )
                trained[held] = 0
            history = train(
                net,
                member.training_batches(seen, targets, Shuffled(trained, batch, own_seed), view),
                steps,
                AdamW(net, schedule, clip=1.0),
                validate=validate,
                validations=min(30, 1 + steps // 10),
                average=0.98,
                seed=own_seed,
                run=run,
                label=f"network {i + 1} of {len(views)}:",
            )
            # Views suit problems very unequally, and a poor member would spoil a mean of numbers.
            error = min(history.validation, default=1.0)
            members.append(member._replace(say=max(error, 1e-6) ** -2))
            histories.append(history)
        if not warm:
            self.layout_ = self._layout_for(encoding)
        self.encoding_, self.members_, self.shape_ = encoding, members, shape
        self.history_ = histories[0]  # Of the member that `example` shows.

    def reorder_channels(self, order: np.ndarray) -> None:
        """From now on, take `X[..., order]` where the trained model took X."""
        scaling: Any = self.encoding_
        moved = np.arange(scaling.size).reshape(-1, scaling.channels)[:, order].ravel()
        self.encoding_ = Scaling(scaling.channels, *(array[moved] for array in scaling[1:]))
        for net, patch, filters, _ in self.members_:
            if filters:
                filters.channels[:] = np.argsort(moved)[filters.channels]
            else:
                weights = net.state_dict()
                by_step = weights["encoder.weight"].reshape(WIDTH, patch, -1)[..., moved]
                net.load_state_dict(weights | {"encoder.weight": by_step.reshape(WIDTH, -1)})

    def _learn_encoding(self, sequences: Sequences) -> Scaling | Lexicon:
        known = self._checked_encoding(sequences) if self._warm else None
        if isinstance(sequences, Ragged):
            return known or Scaling.learn(sequences)
        return (known if isinstance(known, Lexicon) else Lexicon.for_texts(sequences)).extended(
            sequences
        )

    def _checked_encoding(self, sequences: Sequences) -> Any:
        self._check_fitted()
        scaling, numbers = self.encoding_, "numbers of shape (time, {})".format
        expected = numbers(scaling.channels) if isinstance(scaling, Scaling) else "text"
        got = numbers(sequences.values.shape[1]) if isinstance(sequences, Ragged) else "text"
        if got != expected:
            raise ValueError(f"Each sequence must be {expected}, as in training, not {got}.")
        return self.encoding_

    def _layout_for(self, encoding: Scaling | Lexicon) -> dict[str, Any]:
        if isinstance(encoding, Lexicon):
            return {"kind": "words" if encoding.unit == "token" else "text"}
        return {"kind": "ts", "channels": [f"channel{i + 1}" for i in range(encoding.channels)]}

    def _member(
        self, shape: Shape, encoding: Any, patch: int, filters: Filters | None, seed: int
    ) -> Member:
        own: dict[str, Any] = {"engine": self.engine, "seed": seed}
        encoder: Any = (
            EmbeddingSum(encoding.size, WIDTH, **own)
            if isinstance(encoding, Lexicon)
            else Dense(len(filters.mean) if filters else patch * encoding.size, WIDTH, **own)
        )
        sizes = WIDTH, shape.hidden, shape.layers
        own["seed"] += 1
        layer = Recurrent(named_cell(shape.cell), *sizes, True, self.dropout, **own)
        net = Network(layer, shape.outputs, encoder=encoder, dropout=self.dropout, **self._head())
        return Member(net, patch, filters)

    def _outputs(self, sequences: Sequences) -> np.ndarray:
        x = self._checked_encoding(sequences)(sequences)
        says = [member.say for member in self.members_]
        z = np.average([member.outputs(x) for member in self.members_], 0, says)
        return z if self.kind == "regress" else BOLDNESS * z

    def _example(self, sequences: Sequences, targets: np.ndarray | Ragged) -> Example:
        """The first member, on the first steps of these few sequences."""
        encoding, member = self._checked_encoding(sequences), self.members_[0]
        seen = member.sees(encoding(sequences))
        rows = np.argsort(-seen.lengths, kind="stable")  # The first is shown, so make it long.
        x, lengths = member.whole(seen, rows)
        x, lengths = x[:, : recipe.LONGEST], np.minimum(lengths, recipe.LONGEST)
        if isinstance(targets, Ragged):
            targets = targets.padded(rows, 0 * rows, lengths, x.shape[1])
        else:
            targets = targets[rows]
        tokens = None
        if isinstance(encoding, Lexicon):
            gap = "" if encoding.unit == "char" else " "
            tokens = [word + gap for word in encoding.words(sequences[rows[0]])[: lengths[0]]]
        return Example(member.network, Batch(x, targets, lengths=lengths), tokens)

    def _learned(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, encoding = {}, self.encoding_
        learned: dict[str, Any] = {"shape": self.shape_._asdict(), "layout": self.layout_}
        learned["members"] = [{"patch": own.patch, "say": own.say} for own in self.members_]
        if isinstance(encoding, Lexicon):
            learned["lexicon"] = {"unit": encoding.unit, "features": encoding.features}
        else:
            arrays = prefixed("scaling/", encoding._asdict())
            learned["channels"] = arrays.pop("scaling/channels")
        for i, (net, _, filters, _) in enumerate(self.members_):
            arrays |= prefixed(f"{i}/network/", net.state_dict())
            arrays |= prefixed(f"{i}/filters/", filters._asdict() if filters else {})
        return arrays, learned

    def _restore(self, arrays: dict[str, np.ndarray], learned: dict[str, Any]) -> None:
        self.shape_, self.layout_ = Shape(**learned["shape"]), dict(learned["layout"])
        if "lexicon" in learned:
            self.encoding_ = Lexicon(**learned["lexicon"])
        else:
            self.encoding_ = Scaling(int(learned["channels"]), **under("scaling/", arrays))
            self.encoding_.check()
        self.members_ = []
        for i, saved in enumerate(learned["members"]):
            filters = Filters(**own) if (own := under(f"{i}/filters/", arrays)) else None
            if filters:
                filters.check(self.encoding_.size)
            patch = checks.whole_number("patch", saved["patch"])
            member = self._member(self.shape_, self.encoding_, patch, filters, 0)
            member.network.load_state_dict(under(f"{i}/network/", arrays))
            self.members_.append(member._replace(say=checks.positive("say", saved["say"])))
        if not self.members_:
            raise ValueError("it has no network")


def _first_sight(
    view: recipe.View, x: Ragged, encoding: Any, seed: int
) -> tuple[int, Filters | None, Ragged]:
    """A new member's patch size and filters, and the data as it sees it."""
    span = recipe.span_of(view, x.lengths)
    if not view.filtered:
        return span, None, x
    rng, groups = Noise(seed).generator("filters"), recipe.filter_groups(x.lengths, span)
    filters = Filters.draw(rng, x, encoding.channels, span, groups)
    shares = filters(x)
    return 1, filters.scaled_to(shares), shares


def _start_from(net: Network, old: Network | None, old_outputs: np.ndarray) -> None:
    """Begin with what was learned before. New features and new classes keep their drawn rows."""
    weights = net.state_dict()
    if old is None and isinstance(net.encoder, Dense) and net.encoder.input_size > 2 * WIDTH:
        weights["encoder.weight"] *= 0.1  # Few cases could never unlearn so many random numbers.
    for name, array in (old.state_dict() if old else {}).items():
        weights[name][old_outputs if name.startswith("readout.") else slice(len(array))] = array
    net.load_state_dict(weights)
