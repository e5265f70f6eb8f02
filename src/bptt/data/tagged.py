"""Read sequences with a tag for each step: words, or rows of numbers."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import conllu
import numpy as np
import pandas as pd
from conllu.exceptions import ParseException

from bptt.data.cases import read_labels
from bptt.data.columns import (
    ID_NAMES,
    LABEL_NAMES,
    find_column,
    known_column,
    listing,
    name_key,
    point_out_spellings,
)
from bptt.data.layout import read_cells
from bptt.data.long import gather
from bptt.data.numbers import NUMBER, holds_numbers
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.roles import Layout, find_layout, match_layout
from bptt.data.rows import WORKBOOKS, read_composed

Sentences = list[list[str]]
WORD_NAMES = ("word", "token", "form")
SENTENCE_NAMES = ("sentence_id", "sentence_#", "sent_id", "sentence", *ID_NAMES)
TAG_NAMES = (*LABEL_NAMES, "ner", "upos", "pos")
# As treebanks cut English: "don't" is do + n't, "John's" is John + 's, and 3.14 is one word.
WORD = re.compile(r"\w+(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|\w+|\.+|\S")


@dataclass(frozen=True)
class Tagged:
    """What `read_tagged` found.

    sequences   lists of words, or float32 arrays (time, channels) with NaN for missing values
    tags        a list of str for each sequence, or None if the file has no tags
    ids         each sequence's id as spelled in the file, or else its number, from "1"
    channels    the channels' names; empty for words
    layout      plain JSON, to pass back in when reading a file for the trained model
    """

    sequences: list[Any]
    tags: Sentences | None
    ids: list[str]
    channels: list[str]
    layout: Layout


def read_tagged(
    path: str | Path,
    label: str | None = None,
    id: str | None = None,
    time: str | None = None,
    options: ReadOptions = DEFAULTS,
    *,
    layout: Layout | None = None,
) -> Tagged:
    """Read CoNLL-U, a word and its tag on each line, plain sentences, or a long numeric table.

    `label` names a table's column, or a CoNLL-U field ("upos" unless told). `id` and `time`
    name a table's columns; all three are found from the data when None. With the `layout` of a
    training file, a table's columns may come in any order and the label may be absent.
    """
    options = options.also_missing((layout or {}).get("missing", ()))
    if Path(path).suffix.lower() in WORKBOOKS or id or time or (layout and "values" in layout):
        return _read_table(read_cells(path, options), label, id, time, options, layout)
    text = read_composed(path, options)
    if Path(path).suffix.lower() == ".conllu" or re.search(
        r"(?m)^1(\t[^\t\n]*){9}$", text[:20_000]
    ):
        if layout and "id" not in layout:  # A table's column is not a field of CoNLL-U.
            label = label or layout.get("label")
        words, tags = _read_treebank(text, name_key(label or "upos"))
    elif _heads_word_table(text, layout or {}) or (
        (layout or {}).get("kind") != "words" and _is_numeric_table(text)
    ):
        return _read_table(read_cells(path, options, text), label, id, time, options, layout)
    else:
        words, tags = _read_words(text, options.separator)
    if not words:
        raise ValueError(f"{path} has no sentences. Give a file that holds some.")
    ids = [str(number) for number in range(1, len(words) + 1)]
    return Tagged(words, tags, ids, [], layout or {"kind": "words", "label": label})


def _read_table(
    table: pd.DataFrame,
    label: str | None,
    id: str | None,
    time: str | None,
    options: ReadOptions,
    layout: Layout | None,
) -> Tagged:
    word = known_column(table, WORD_NAMES)
    if word is not None and not holds_numbers(table[word], options):
        return _read_word_table(table, word, label, id, layout or {})
    if layout and "values" in layout:
        table = match_layout(table, layout)
    else:
        given = {"label": label, "id": id, "time": time}
        layout = find_layout(table, given, options, long=True, needs_label=layout is None)
    table, bounds, sequences, ids = gather(table, layout, options)
    tags = None
    if layout["label"] in table and table[layout["label"]].any():
        labels = read_labels(table[layout["label"]])
        tags = [part.tolist() for part in np.split(labels, bounds[1:-1])]
    return Tagged(sequences, tags, ids, layout["channels"], layout)


def _read_word_table(
    table: pd.DataFrame, word: str, label: str | None, id: str | None, layout: Layout
) -> Tagged:
    """A row for each word, in order. A sentence's id may be on its first row alone."""

    def column(given: str | None, role: str, usual: tuple[str, ...]) -> str | None:
        names = [name_key(layout[role])] if layout.get(role) else usual
        return find_column(table, given) if given else known_column(table, names)

    id, label = column(id, "id", SENTENCE_NAMES), column(label, "label", TAG_NAMES)
    if label is None and not layout:
        raise ValueError(f"Name the column of tags with --label, from: {listing(table.columns)}.")
    if id is None:
        starts = np.diff(table.index, prepend=-1) > 1  # After an empty row.
    else:
        named = table[id].where(table[id] != "").ffill().fillna("")
        starts = (named != named.shift()).to_numpy()

    def sentences(cells: np.ndarray) -> Sentences:
        return [part.tolist() for part in np.split(cells, np.flatnonzero(starts)[1:])]

    tags = sentences(read_labels(table[label])) if label else None
    ids = named[starts].tolist() if id else [str(n + 1) for n in range(starts.sum())]
    found = {"kind": "words", "label": label, "id": id}
    return Tagged(sentences(table[word].to_numpy()), tags, ids, [], layout or found)


def _heads_word_table(text: str, layout: Layout) -> bool:
    """Whether the first line names a column of words that is not simply followed by its tags."""
    names = [name_key(cell.strip('" ')) for cell in re.split("[,;\t|]", text.partition("\n")[0])]
    has_id = not set(names).isdisjoint([*SENTENCE_NAMES, name_key(layout.get("id"))])
    return any(name in WORD_NAMES for name in names[0 if has_id else 1 :])


def _is_numeric_table(text: str) -> bool:
    lines = [line for line in text[:100_000].split("\n")[:100] if line.strip()]
    rows = [[cell.strip('" ') for cell in re.split("[,;\t|]", line)] for line in lines]
    return 2 * sum(len(row) > 1 and any(map(NUMBER.fullmatch, row)) for row in rows) > len(rows)


def _read_treebank(text: str, field: str) -> tuple[Sentences, Sentences | None]:
    fields = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel"]
    if field not in fields[2:]:
        raise ValueError(f"--label must be one of {', '.join(fields[2:])}, not {field!r}.")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and line[0] != "#" and (count := line.count("\t") + 1) != 10:
            raise ValueError(
                f"Row {number} has {count} tab-separated field(s), but CoNLL-U has 10. Correct it."
            )
    as_written = dict.fromkeys(fields[1:], lambda line, i: line[i])
    try:
        parsed = conllu.parse(text, fields=fields, field_parsers=as_written)
    except ParseException as error:
        raise ValueError(f"The file is not valid CoNLL-U: {error} Correct it.") from None
    # Multi-word lines (3-4) and empty nodes (8.1) have tuples for ids, and are not words.
    sentences = [[word for word in words if isinstance(word["id"], int)] for words in parsed]
    words = [[word.get("form", "_") for word in words] for words in sentences if words]
    tags = [[word.get(field, "_") for word in words] for words in sentences if words]
    return words, tags if any(tag != "_" for sentence in tags for tag in sentence) else None


def _read_words(text: str, separator: str | None) -> tuple[Sentences, Sentences | None]:
    """A word a line, with its tag last and blank lines between sentences; or a sentence a line."""
    lines = ["" if line.startswith("-DOCSTART-") else line.strip() for line in text.split("\n")]
    filled = [line for line in lines if line and not line.startswith("# ")]
    separator = separator or _word_separator(filled)
    if separator is None:
        if "\n\n" in text.strip() and all(len(line.split()) == 1 for line in filled):
            return [list(block) for full, block in groupby(lines, bool) if full], None
        return [WORD.findall(line) for line in lines if line], None
    words: Sentences = [[]]
    tags: Sentences = [[]]
    by_row = {}
    for number, line in enumerate(lines, 1):
        cells = _word_cells(line, separator)
        if not any(cells):
            words.append([])
            tags.append([])
        elif line.startswith("# ") and (separator != " " or "=" in line):
            continue
        elif len(cells) < 2 or not cells[0] or not cells[-1]:
            raise ValueError(f"Row {number} must hold a word and its tag, not {line[:60]!r}.")
        elif number > 1 or name_key(cells[0]) not in WORD_NAMES or cells[-1].isupper():
            words[-1].append(cells[0])
            tags[-1].append(cells[-1])
            by_row[number] = cells[-1]
    if 2 * sum(" " in tag for tag in set(by_row.values())) > len(by_row) > 5:
        raise ValueError(
            "Each row must hold a word and its tag, but these end in texts. For a label and a "
            "text on each row, use `bptt train classify`."
        )
    point_out_spellings(pd.Series(by_row, name="tag", dtype=object))
    return list(filter(None, words)), list(filter(None, tags))


def _word_cells(line: str, separator: str) -> list[str]:
    if separator in " \t":
        cells = [cell.strip() for cell in line.split(separator.strip(" ") or None)]
        if not all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cell in cells):
            return cells  # Quotes belong to the word, unless every cell has them.
    else:  # The word may itself be the separator, bare or in quotes.
        cells = [cell.strip() for cell in line.rsplit(separator, 1)]
    return [re.sub(r'^"(.+)"$', r"\1", cell).replace('""', '"') for cell in cells]


def _word_separator(lines: list[str]) -> str | None:
    """What parts words from tags, or None if the lines are plain sentences."""
    top = lines[:500]
    if 2 * sum("\t" in line for line in top) > len(top):
        return "\t"
    for mark in " ,;":
        rows = [_word_cells(line, mark) for line in top]
        width = max(map(len, rows[:1]), default=0)
        alike = [row for row in rows if len(row) == width and " " not in row[0] + row[-1]]
        tags = {row[-1] for row in alike}
        # Two-word sentences have this shape too, but tags repeat or are written in capitals.
        tag_like = 2 * len(tags) <= len(alike) or all(row[-1].isupper() for row in rows[1:] or rows)
        if 2 <= width <= 4 and len(alike) >= 0.8 * len(top) and tag_like and tags - {".", "?", "!"}:
            return mark
    return None
