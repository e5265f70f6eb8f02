"""Find the table in a file's rows: below any titles, with or without a header."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from bptt.data.columns import ID_NAMES, LABEL_NAMES, TEXT_NAMES, TIME_NAMES, name_key, spread
from bptt.data.dates import looks_like_time
from bptt.data.numbers import MISSING, NUMBER
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.rows import Rows, read_rows

TOP = 60  # The header is looked for in this many rows.
KNOWN_NAMES = {*LABEL_NAMES, *TEXT_NAMES, *ID_NAMES, *TIME_NAMES} - {"t"}
UNIT = re.compile(r"[(\[].*[)\]]|.*[°%µ²³/$€£].*|k?[gmWV]h?|[cm]m|hPa|units?|-")
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def read_cells(
    path: str | Path, options: ReadOptions = DEFAULTS, text: str | None = None
) -> pd.DataFrame:
    """A file's table as text, spelled as in the file, with "" for an empty cell.

    The index holds the file's row numbers, from 1. With no header the columns are named
    "column1", "column2" and so on. `attrs` holds "header" (a bool) and "separator".
    """
    rows = read_rows(path, options, text)
    if not rows.cells:
        raise ValueError(f"{path} is empty. Give a file that holds some data.")
    header, start = _find_header(rows, options)
    body, lines = rows.cells[start:], rows.lines[start:]
    if len(body) > 2 and _is_total(body[-1], body[:-1]):
        warnings.warn(f"Row {lines[-1]} holds totals, and is left out.", stacklevel=2)
        body, lines = body[:-1], lines[:-1]
    if header in body:  # Files joined end to end repeat their header.
        lines = [line for line, row in zip(lines, body, strict=True) if row != header]
        body = [row for row in body if row != header]
    if not body:
        raise ValueError(f"{path} has a header but no rows. Give a file that holds some data.")
    names = list(header or [""] * max(map(len, body)))
    grid = _rectangle(body, lines, len(names))
    kept = [i for i, name in enumerate(names) if name or grid[:, i].any()]
    if header and len(kept) > 1:
        kept = [i for i in kept if not _is_saved_index(names[i], grid[:, i])] or kept
    names = [names[i] or f"column{i + 1}" for i in kept]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} columns of {path} are named {name!r}. Give each its own name; "
            "if the first row is data, pass --no-header."
        )
    table = pd.DataFrame(grid[:, kept], pd.Index(lines, name="row"), names, dtype=object)
    table.attrs.update(header=header is not None, separator=rows.separator)
    return table


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or looks_like_time(cell)


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _is_value(cell)


def _has_known_name(cells: Iterable[str]) -> bool:
    return not KNOWN_NAMES.isdisjoint(map(name_key, cells))


def _find_header(rows: Rows, options: ReadOptions) -> tuple[tuple[str, ...] | None, int]:
    """The column names, if there are any, and the position of the first row of data."""
    sample = spread(rows.cells[min(TOP, len(rows.cells) // 2) :], 30)
    width = Counter(map(len, sample)).most_common(1)[0][0]
    columns = [[row[i] for row in sample if i < len(row)] for i in range(width)]
    valued = [i for i, c in enumerate(columns) if sum(map(_is_value, c)) > sum(map(_is_word, c))]
    top = [row + ("",) * (width - len(row)) for row in rows.cells[:TOP]]

    def words(at: int) -> int:
        return sum(_is_word(top[at][i]) and top[at][i] not in options.missing for i in valued)

    def values(at: int) -> int:
        return sum(_is_value(top[at][i]) for i in valued)

    def is_title(at: int) -> bool:
        row = rows.cells[at]
        if row[0].startswith("#") and row[0] != "#" and len(row) != width:
            return True
        lone = width > 1 and not any(row[1:]) and _is_word(row[0])
        return lone or (2 * len(row) <= width and _is_word(row[0]) and not values(at) > 1)

    first = next((at for at in range(len(top)) if not is_title(at)), 0)
    data = next((at for at in range(first, len(top)) if values(at) and not words(at)), first)
    named = [at for at in range(first, data) if words(at) and not values(at)]
    # Export details sit above a blank row; of group names, names and units, names vary most.
    after_blank = [at for at in named if at and rows.lines[at] > rows.lines[at - 1] + 1]
    named = [at for at in named if at >= max(after_blank, default=0)]
    if named and options.header is not False:
        at = max(named, key=lambda at: len(set(top[at]) - {""}) + _has_known_name(top[at]))
        below = top[at + 1]
        has_units = any(map(UNIT.fullmatch, below)) and not values(at + 1) and at + 1 < data
        if has_units or (at + 1 in named and not below[valued[0]]):
            warnings.warn(f"Row {rows.lines[at + 1]} holds units, and is left out.", stacklevel=3)
            return rows.cells[at], at + 2
        return rows.cells[at], at + 1
    has_header = options.header
    if has_header is None:
        has_header = 2 * words(first) > len(valued) or _reads_as_names(rows.cells[first:], valued)
    if has_header:
        return rows.cells[first], first + 1
    # With no header below it, a row as wide as the rest is data whose numbers are missing.
    while valued and first and len(rows.cells[first - 1]) == width:
        if rows.lines[first] > rows.lines[first - 1] + 1:
            break
        first -= 1
    return None, first


def _reads_as_names(rows: list[tuple[str, ...]], valued: list[int]) -> bool:
    """Whether the first row is a header, where words above numbers do not show it."""
    first, rest = rows[0], rows[1:2000]
    fresh = [all(row[i : i + 1] != (cell,) for row in rest) for i, cell in enumerate(first)]
    if _has_known_name(compress(first, fresh)):
        return True
    if valued:
        # Steps numbered 0, 1, 2 as names, which is also how pandas saves unnamed columns.
        steps = [int(cell) for cell in first if re.fullmatch("[0-9]{1,9}", cell)]
        counts = len(steps) >= max(3, len(first) - 2) and set(np.diff(steps)) == {1}
        counts = counts and all(compress(fresh, map(_is_word, first)))
        return first == ("", "0") or (counts and first[-3:] not in [row[-3:] for row in rest])
    distinct = {i: len({row[i : i + 1] for row in rest}) for i, cell in enumerate(first) if cell}
    repeating = [i for i, count in distinct.items() if 0 < 2 * count <= len(rest)]
    short = all(len(cell.split()) <= 2 for cell in first)
    return short and bool(repeating) and all(fresh[i] for i in repeating)


def _is_total(last: tuple[str, ...], above: list[tuple[str, ...]]) -> bool:
    words = [(i, cell) for i, cell in enumerate(last) if _is_word(cell)]
    if len(words) != 1 or not TOTAL.fullmatch(words[0][1]) or not any(map(_is_value, last)):
        return False
    i, word = words[0]
    return all(row[i : i + 1] != (word,) for row in above)  # Otherwise it is a label.


def _is_saved_index(name: str, cells: np.ndarray) -> bool:
    """Whether this is the nameless row number that pandas and R write. Years are kept."""
    if name not in ("", "Unnamed: 0") or not re.fullmatch(
        r"(\d{1,7}\n)++", "\n".join(cells) + "\n"
    ):
        return False
    return not all(1500 < int(cell) < 2200 for cell in cells)


def _rectangle(body: list[tuple[str, ...]], lines: list[int], width: int) -> np.ndarray:
    """The rows as one array of `width` columns, with short rows padded."""
    if len(body) * width > 10**6 + 20 * sum(map(len, body)):
        raise ValueError(f"Most rows have far fewer than {width} cells. Check --separator.")
    short = []
    for at in np.flatnonzero(np.fromiter(map(len, body), int) != width):
        row = body[at]
        if any(row[width:]):
            raise ValueError(
                f"Row {lines[at]} has {len(row)} cells, but the header has {width}. Put quotes "
                "around a cell that holds the separator, or name another with --separator."
            )
        if len(row) < width:
            short.append(lines[at])
        body[at] = (row + ("",) * width)[:width]
    if short:
        warnings.warn(
            f"{len(short)} row(s), from row {short[0]}, have fewer than {width} cells; "
            "the last cells are taken as missing.",
            stacklevel=3,
        )
    return np.array(body, dtype=object)
