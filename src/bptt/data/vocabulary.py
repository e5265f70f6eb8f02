"""Text to token ids, and back."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

UNKNOWN = 0  # The id of every token that the vocabulary lacks.
MOST_TOKENS = 20_000  # Rarer ones are unknown: the readout's cost grows with every token.
UNITS = ("char", "word")
PIECE_CHARACTERS = 1 << 20  # Text is taken in pieces, so that no copy of it is ever whole.

_SPACE = re.compile(r"\s")
_WORD = re.compile(r"\S+|\n")


def boundary(text: str, position: int, unit: str) -> int:
    """The first place from `position` on where the text can be cut between two tokens."""
    if unit == "char" or position == 0:
        return min(position, len(text))
    space = _SPACE.search(text, position)
    return space.start() if space else len(text)


def _pieces(texts: Iterable[str], unit: str) -> Iterator[str]:
    for text in texts:
        start = 0
        while start < len(text):
            stop = boundary(text, start + PIECE_CHARACTERS, unit)
            yield text[start:stop]
            start = stop


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def count_tokens(texts: Iterable[str], unit: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for piece in _pieces(texts, unit):
        if unit == "word":
            counts.update(_WORD.findall(piece))
        else:
            found = np.bincount(_code_points(piece))
            counts.update({chr(code): int(found[code]) for code in np.flatnonzero(found)})
    return counts


class Vocabulary:
    """Ids count from 1. A "char" is a code point; a "word", a line end or a run of non-space."""

    def __init__(self, unit: str, tokens: Sequence[str] = ()) -> None:
        if unit not in UNITS:
            raise ValueError(f"unit must be 'char' or 'word', not {unit!r}.")
        self.unit, self.tokens = unit, list(tokens)
        self.ids = {token: i for i, token in enumerate(self.tokens, 1)}
        fit = all(isinstance(t, str) and (len(t) == 1 or unit == "word") for t in self.tokens)
        if not fit or len(self.ids) != len(self.tokens):
            raise ValueError(f"A vocabulary must hold distinct {unit}s.")

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def extended(self, counts: Counter[str]) -> "Vocabulary":
        """With the commonest of the counted tokens added. Old tokens keep their ids."""
        new = sorted(counts.keys() - self.ids.keys(), key=lambda token: (-counts[token], token))
        return Vocabulary(self.unit, (self.tokens + new)[: max(MOST_TOKENS, len(self.tokens))])

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.min_scalar_type(len(self))

    def encode(self, *texts: str) -> np.ndarray:
        """The ids of the texts, one after another, in the narrowest type that holds them."""
        ids = [np.zeros(0, self._dtype)]
        if self.unit == "char":
            table = np.zeros(sys.maxunicode + 1, self._dtype)
            table[_code_points("".join(self.tokens))] = np.arange(1, len(self))
        for piece in _pieces(texts, self.unit):
            if self.unit == "char":
                ids.append(table[_code_points(piece)])
            else:
                ids.append(
                    np.array([self.ids.get(w, UNKNOWN) for w in _WORD.findall(piece)], self._dtype)
                )
        return np.concatenate(ids)

    def spell(self, token: int, previous: str) -> str:
        """The text that `token` adds after the text `previous`."""
        text = "\N{REPLACEMENT CHARACTER}" if token == UNKNOWN else self.tokens[token - 1]
        joined = self.unit == "char" or text == "\n" or not previous or previous[-1].isspace()
        return text if joined else " " + text

    def unknown_in(self, text: str) -> list[str]:
        return [token for token in count_tokens([text], self.unit) if token not in self.ids]
