"""Read cases to classify or regress: sequences of numbers, or texts."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bptt.data.columns import first_cell, label_key, name_key, point_out_spellings, require_filled
from bptt.data.layout import read_cells
from bptt.data.long import gather
from bptt.data.numbers import parse_numbers
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.roles import Layout, find_layout, match_layout
from bptt.data.rows import WORKBOOKS, read_composed
from bptt.data.ts import read_ts


@dataclass(frozen=True)
class Cases:
    """What `read_cases` found.

    cases      float32 arrays (time, channels) with NaN for missing values, or texts
    labels     one for each case: str as spelled in the file, or float64 when `numeric_labels`
               was asked for; None if the file has none
    ids        each case's id as spelled in the file, or else its number, from "1"
    channels   the channels' names; empty for texts
    layout     plain JSON, to pass back in when reading a file for the trained model
    """

    cases: list[Any]
    labels: np.ndarray | None
    ids: list[str]
    channels: list[str]
    layout: Layout


def read_cases(
    path: str | Path,
    label: str | None = None,
    id: str | None = None,
    time: str | None = None,
    text: str | None = None,
    options: ReadOptions = DEFAULTS,
    *,
    layout: Layout | None = None,
    numeric_labels: bool = False,
) -> Cases:
    """Read a .ts file, a long table, a wide table or a table of labels and texts.

    `label`, `id`, `time` and `text` name columns, and are found from the data when None.
    With the `layout` of a training file, columns may come in any order, the label may be
    absent, and texts may come one a line; `{"kind": "text"}` serves a model fitted in Python.
    """
    cases: list[Any]
    column, ids, content, suffix = None, None, None, Path(path).suffix.lower()
    options = options.also_missing((layout or {}).get("missing", ()))
    if layout and layout["kind"] == "text" and suffix not in WORKBOOKS and not options.separator:
        content = read_composed(path, options)
    if suffix == ".ts":
        cases, by_row = read_ts(path, options)
        column = pd.Series(by_row, name="label", dtype=object) if by_row else None
        layout = _ts_layout(cases[0].shape[1], layout) | {"missing": list(options.missing)}
    elif layout and content and (lines := _plain_lines(content, suffix, layout)):
        cases = lines
    else:
        table = read_cells(path, options, content)
        if layout is None or "values" not in layout:
            given = {"label": label, "id": id, "time": time, "text": text}
            layout = find_layout(table, given, options, needs_label=layout is None)
        else:
            layout = layout | ({"label": label} if label else {})
            table = match_layout(table, layout)
        cases, column, ids = _table_cases(table, layout, options)
    labels = None
    if column is not None:
        labels = _read_targets(column, options) if numeric_labels else read_labels(column)
    ids = ids or [str(number) for number in range(1, len(cases) + 1)]
    return Cases(cases, labels, ids, layout.get("channels", []), layout)


def read_labels(column: pd.Series) -> np.ndarray:
    """A column of class names as an array, with a warning if two seem to mean the same."""
    require_filled(column, "a label")
    spellings: dict[str, str] = {}
    for word in column.value_counts().index:
        first = spellings.setdefault(label_key(word), word)
        if word != first:
            warnings.warn(f"The label {word!r} is read as {first!r}.", stacklevel=3)
            column = column.replace(word, first)
    point_out_spellings(column)
    return column.to_numpy(object)


def _read_targets(column: pd.Series, options: ReadOptions) -> np.ndarray:
    targets = parse_numbers(column.to_frame(), [column.name], options)[:, 0]
    if np.isnan(targets).any():
        raise ValueError(
            f"{first_cell(column, np.isnan(targets))}, but every case needs a number to learn. "
            "Fill it in, or remove the case."
        )
    return targets


def _ts_layout(count: int, layout: Layout | None) -> Layout:
    channels = (layout or {}).get("channels", [f"channel{i + 1}" for i in range(count)])
    if len(channels) != count:
        raise ValueError(
            f"Expected {len(channels) or 'texts, with no'} channel(s), as in training, but the "
            f"file has {count}. Give a file like the training file."
        )
    return layout or {"kind": "ts", "channels": channels}


def _plain_lines(content: str, suffix: str, layout: Layout) -> list[str] | None:
    """The texts of a file that has one on each line; None if it is a table."""
    lines = [line for line in content.split("\n") if line.strip()]
    top = lines[:100]
    name = name_key(layout.get("text") or "text")
    headed = name_key(top[0]) == name or (
        suffix != ".txt" and any(name in _cell_keys(line) for line in top[:10])
    )
    if headed or 2 * sum("\t" in line for line in top) > len(top):
        return None
    # Commas are punctuation, unless they follow or precede a repeating label on every line.
    for mark in ",;|":
        for end in (0, -1):
            ends = {line.split(mark)[end] for line in top}
            if all(mark in line for line in top) and 2 * len(ends) <= len(top):
                return None
    return [line.strip() for line in lines]


def _cell_keys(line: str) -> list[str]:
    cells = line.translate(str.maketrans(";|\t", ",,,", '"')).split(",")
    return [name_key(cell) for cell in cells]


def _table_cases(
    table: pd.DataFrame, layout: Layout, options: ReadOptions
) -> tuple[list[Any], pd.Series | None, list[str] | None]:
    """The cases of a table, the cell with each one's label, and their ids."""
    label = layout["label"] if layout["label"] in table and table[layout["label"]].any() else None
    if layout["kind"] == "long":
        table, bounds, cases, ids = gather(table, layout, options)
        return cases, _label_of_each(table[label], bounds) if label else None, ids
    if layout["kind"] == "text":
        cases = table[layout["text"]].tolist()
    else:
        values = parse_numbers(table, layout["values"], options).astype(np.float32)
        values = values.reshape(len(table), -1, len(layout["channels"]))
        filled = np.asarray(~np.isnan(values).all(axis=2))
        if not filled.any(axis=1).all():
            row = table.index[np.argmin(filled.any(axis=1))]
            raise ValueError(f"Row {row} has no values, but a case needs some. Remove the row.")
        lengths = filled.shape[1] - np.argmax(filled[:, ::-1], axis=1)
        cases = [case[:length] for case, length in zip(values, lengths, strict=True)]
    named = table[layout["id"]].tolist() if layout["id"] in table else None
    return cases, table[label] if label else None, named


def _label_of_each(column: pd.Series, bounds: np.ndarray) -> pd.Series:
    """One label for each sequence, which may be written on all its rows or on just one."""
    sequence = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    labels = column.where(column != "").groupby(sequence).transform("first")
    differs = (column != "") & (column != labels)
    if differs.any():
        raise ValueError(
            f"{first_cell(column, differs)}, but its case began as {labels[differs].iloc[0]!r}. "
            "A case has one label: check --id and --label, or train a tagger to label each step."
        )
    return labels.iloc[bounds[:-1]]
