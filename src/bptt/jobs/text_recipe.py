"""The text job's defaults, as a function of how much text there is."""

import math
from typing import Any, NamedTuple

from bptt.jobs.job import setting_or
from bptt.nn import checks

USUAL_TOKENS = 1e6  # The rules are anchored at a text of this size, of about 65 distinct tokens,
USUAL_SEEN = 11e6  # which gains little from more training than this.
USUAL_COST = 256 * (4 * 256 + 65)


class Shape(NamedTuple):
    """What fixes the network's weights."""

    cell: str
    hidden: int
    layers: int
    embedding: int
    tied: bool


class Recipe(NamedTuple):
    dropout: float
    batch: int
    truncate: int
    steps: int
    rate: float


def choose_shape(settings: dict[str, Any], tokens: int, vocabulary: int) -> Shape:
    sizes = (1e5, 128), (5e6, 256), (5e7, 384), (math.inf, 512)
    hidden = setting_or(settings, "hidden", next(size for most, size in sizes if tokens < most))
    hidden = checks.whole_number("hidden", hidden)
    layers = checks.whole_number("layers", settings["layers"])
    embedding = hidden if settings["tied"] else 64 if vocabulary < 1000 else 128
    return Shape(settings["cell"], hidden, layers, embedding, bool(settings["tied"]))


def choose_recipe(settings: dict[str, Any], shape: Shape, tokens: int, vocabulary: int) -> Recipe:
    usual_span = 64 if settings["unit"] == "char" else 32
    span = checks.whole_number(
        "truncate", setting_or(settings, "truncate", min(usual_span, tokens))
    )
    rows = min(32, max(2, round(math.sqrt(tokens) / 40) * 2))
    rows = checks.whole_number("batch", setting_or(settings, "batch", rows))
    rows = max(1, min(rows, tokens // span))  # More rows would only repeat each other.

    size = tokens / USUAL_TOKENS
    # A large vocabulary makes each token dearer, and is overfitted in fewer passes.
    dearness = max(1.0, 256 * (4 * 256 + vocabulary) / USUAL_COST)
    seen = USUAL_SEEN * size ** (0.9 if size < 1 else 0.45) / math.sqrt(dearness)
    steps = setting_or(settings, "steps", max(300, round(seen / (rows * span))))

    # The fewer tokens there are for each weight, the more the network must be held back.
    weights = shape.hidden * (4 * shape.hidden * shape.layers + vocabulary)
    dropout = min(0.4, max(0.0, round(0.2 - 0.08 * math.log(tokens / weights), 2)))
    rate = (2e-3 if shape.cell == "rnn" else 6e-3) * min(1.0, 256 / shape.hidden)
    return Recipe(
        setting_or(settings, "dropout", dropout),
        rows,
        span,
        steps,
        setting_or(settings, "rate", rate),
    )
