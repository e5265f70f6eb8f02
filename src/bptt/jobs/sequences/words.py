"""The whole path from text to a network's input: text -> words -> features -> ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from bptt.data.ragged import Ragged

MOST_FEATURES = 30_000  # Every update touches every row of the embedding.
UNITS = ("word", "char", "token")  # With "token", the caller has cut the text into words.
# Scripts that are written without spaces are read a character at a time.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def features_of(word: str) -> list[str]:
    """The lower-cased form, then the shape, suffixes and prefixes, which unseen words share."""
    word = unicodedata.normalize("NFC", word)
    form = re.sub(r"\d", "0", word.lower())
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else c for c in word)
    shape = re.sub(r"(.)\1\1+", r"\1\1", re.sub(r"\d", "0", shape))
    suffixes = [f"-{n} {form[-n:]}" for n in (1, 2, 3, 4)]
    prefixes = [f"+{n} {form[:n]}" for n in (1, 2, 3)]
    return [f"= {form}", f"~ {shape}", *suffixes, *prefixes]


FEATURES_A_WORD = len(features_of(""))


class Lexicon:
    """Features by id, counting from 1. A feature that the lexicon lacks is 0."""

    def __init__(self, unit: str, features: Sequence[str] = ()) -> None:
        self.unit, self.features = unit, list(features)
        self.ids = {feature: i for i, feature in enumerate(self.features, 1)}
        if unit not in UNITS or len(self.ids) != len(self.features):
            raise ValueError(f"A lexicon needs distinct features and a unit from {UNITS}.")

    @classmethod
    def for_texts(cls, texts: Sequence[Any]) -> "Lexicon":
        """An empty lexicon. Texts of one word each, such as names, are read by character."""
        if not isinstance(texts[0], str):
            return cls("token")
        single = sum(len(_WORD.findall(text[:200])) <= 1 for text in texts)
        return cls("char" if 2 * single > len(texts) else "word")

    @property
    def size(self) -> int:
        return len(self.features) + 1

    def words(self, text: Any) -> Sequence[str]:
        if self.unit == "token":
            return text
        text = unicodedata.normalize("NFC", text)
        return (text if self.unit == "char" else _WORD.findall(text)) or [""]

    def extended(self, texts: Sequence[Any]) -> "Lexicon":
        """With the commonest features of the texts added. Old features keep their ids."""
        counts: Counter[str] = Counter()
        for word, count in Counter(chain.from_iterable(map(self.words, texts))).items():
            for feature in features_of(word):
                counts[feature] += count
        new = [feature for feature, _ in counts.most_common() if feature not in self.ids]
        return Lexicon(self.unit, (self.features + new)[: max(MOST_FEATURES, len(self.features))])

    def __call__(self, texts: Sequence[Any]) -> Ragged:
        """Ids of (words, FEATURES_A_WORD) for each text."""
        distinct: dict[str, int] = {}
        numbers: list[int] = []
        lengths = []
        for words in map(self.words, texts):
            numbers += [distinct.setdefault(word, len(distinct)) for word in words]
            lengths.append(len(words))
        ids = [[self.ids.get(feature, 0) for feature in features_of(word)] for word in distinct]
        return Ragged(np.array(ids, np.int32).reshape(-1, FEATURES_A_WORD)[numbers], lengths)
