"""Read numbers as people write them: decimal commas, thousands marks, signs and gaps."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from bptt.data.columns import first_cell, listing, spread
from bptt.data.options import ReadOptions

_MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing")
MISSING = frozenset(
    {form(word) for word in _MISSING for form in (str.lower, str.upper, str.title)}
    | {"NaN", "NaT", "?", "-", "--", "–", "—", ".", "..", "\\N"}
)
# Anything that might be a number; `_read_number` is the strict judge.
NUMBER = re.compile(
    r"[-−–+(]?[$€£¥]? ?[-−]?[.,]?\d(?:[\d.,'’]|[ \xa0\u202f](?=\d{3}))*+"
    r"(?:[eE][-+]?\d+)?\s?[$€£¥%]?[-)]?"
)
# A mark is surely decimal unless it has one to three digits before it and three after.
_DECIMAL = r"{0}(?:\d{{1,2}}(?!\d)|\d{{4}})|(?:\d{{4}}|(?<![\d.,])0?|[{1}' ]\d{{3}}){0}\d"
PROOF = {
    ".": re.compile(_DECIMAL.format(r"\.", ",") + r"|,\d{3},\d{3}|\.\d+[eE]"),
    ",": re.compile(_DECIMAL.format(",", ".") + r"|\.\d{3}\.\d{3}|,\d+[eE]"),
}
_STRICT = r"[-+]?(?:\d*|\d{{1,3}}(?:[{1}'’ ]\d{{2,3}})*[{1}'’ ]\d{{3}})(?:{0}\d*)?(?:[eE][-+]?\d+)?"
STRICT = {".": re.compile(_STRICT.format(r"\.", ",")), ",": re.compile(_STRICT.format(",", "."))}
SENTINEL = re.compile(r"-(9{2,}(\.9+)?|[1-9]00+|32768)|9{3,}(\.9+)?")
WILD = 10  # A value is wild if it lies this many times the others' range away from them.


def holds_numbers(column: pd.Series, options: ReadOptions) -> bool:
    """Whether at least half of the filled cells of a text column are numbers."""
    cells = spread(column.to_numpy()[~_is_missing(column, options)])
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)


def parse_numbers(table: pd.DataFrame, names: Sequence[str], options: ReadOptions) -> np.ndarray:
    """The named columns of a table from `read_cells` as float64 (rows, names), NaN for missing.

    A column whose own cells leave the decimal mark open follows the others.
    """
    columns = [table[name] for name in names]
    filled = [~_is_missing(column, options) for column in columns]
    cells = [column.to_numpy()[keep] for column, keep in zip(columns, filled, strict=True)]
    marks = [options.decimal or _proven_mark(column) for column in cells]
    proven = {mark for mark in marks if mark}
    numbers = np.full((len(table), len(names)), np.nan)
    for i, column in enumerate(columns):
        mark = marks[i]
        if mark is None:
            mark = min(proven) if len(proven) == 1 else _assume_mark(column, table.attrs)
            _doubt_mark(column, mark)
        numbers[filled[i], i] = _read_numbers(cells[i], mark or ".")
        bad = filled[i] & ~(np.abs(numbers[:, i]) <= np.finfo(np.float32).max)
        if bad.any():
            raise ValueError(
                f"{first_cell(column, bad)}, where a finite number is expected. Correct it; "
                "if it means 'no value', name it with --missing; for another decimal mark, "
                "pass --decimal."
            )
    numbers[np.isin(numbers, sentinels(options))] = np.nan
    _point_out_sentinels(numbers, names)
    _point_out_wild(numbers, columns)
    return numbers


def sentinels(options: ReadOptions) -> list[float]:
    """The numbers among the values that the user has declared missing."""
    return [_read_number(cell, "," if "," in cell else ".") for cell in options.missing]


def _is_missing(column: pd.Series, options: ReadOptions) -> np.ndarray:
    return column.isin([*MISSING, *options.missing]).to_numpy()


def _proven_mark(cells: np.ndarray) -> str | None:
    """The decimal mark that the cells prove; "" if they need none, None if they leave it open."""
    for part in (spread(cells), cells):
        text = "\n".join(part)
        votes = {
            mark: len(PROOF[mark].findall(text)) for mark in ".," if "." in text or "," in text
        }
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
    return None if re.search(r"\d[.,]\d{3}", text) else ""


def _assume_mark(column: pd.Series, source: dict) -> str:
    """Settle a column of cells like 1.234 or 1,234 by the custom of its kind of file."""
    has_comma = column.str.contains(r"\d,\d{3}").to_numpy(bool)
    has_point = column.str.contains(r"\d\.\d{3}").to_numpy(bool)
    separator = source.get("separator")
    if not has_comma.any() and separator in (",", None):
        return "."
    doubt = f"{first_cell(column, has_comma | has_point)}, whose mark may be decimal or thousands"
    if separator == ";" or (has_comma.any() and (has_point.any() or separator != ",")):
        raise ValueError(f"{doubt}. Name the decimal mark with --decimal . or --decimal ,")
    warnings.warn(f"{doubt}. The decimal mark is taken to be '.'; see --decimal.", stacklevel=3)
    return "."


def _doubt_mark(column: pd.Series, mark: str) -> None:
    """Refuse 1.360 among 955 and 987, which reads better as thousands than as a fraction."""
    marked = column.str.match(rf"-?\d\d?[{mark}]\d{{3}}").to_numpy(bool)
    if marked.any() and column.str.fullmatch(r"-?[1-9]\d\d").any():
        raise ValueError(
            f"{first_cell(column, marked)} among whole hundreds, so its mark may be for thousands. "
            f"If it is, remove the marks or pass --decimal {',' if mark == '.' else '.'} and if it "
            f"is a fraction, pass --decimal {mark}"
        )


def _read_numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """The value of each cell, NaN where it is not a number."""
    with suppress(ValueError):
        text = "".join(cells)
        if "_" not in text:  # Python would read 1_2 as 12.
            if mark == ".":
                return cells.astype(float)
            if "." not in text:
                return np.array([cell.replace(",", ".") for cell in cells], dtype=float)
    codes, distinct = pd.factorize(cells)
    # One currency or percent sign throughout is a unit; a second kind is a bad cell.
    unit = re.search("[$€£¥%]", "".join(distinct))
    plain = [cell.replace(unit[0], "") for cell in distinct] if unit else distinct
    return np.array([_read_number(cell, mark) for cell in plain])[codes]


def _read_number(cell: str, mark: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-").strip()
    if negative := re.fullmatch(r"\((.*)\)|(.*)-", cell):
        cell = "-" + (negative[1] or negative[2] or "").strip()
    if STRICT[mark].fullmatch(cell):
        with suppress(ValueError):
            return float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))
    return np.nan


def _point_out_sentinels(numbers: np.ndarray, names: Sequence[str]) -> None:
    """Warn of a round or all-nines extreme that repeats, far from a column's other values."""
    suspects: dict[str, list[str]] = {}
    for name, column in zip(names, numbers.T, strict=True):
        values = column[~np.isnan(column)]
        for extreme in {values.min(), values.max()} if len(values) else ():
            if not SENTINEL.fullmatch(spelled := f"{extreme:.10g}"):
                continue
            others = values[values != extreme]
            # A value that repeats is suspect at a smaller distance than one that does not.
            spreads = 0.5 if len(values) - len(others) > 1 else 4
            if len(others) > 4 and np.abs(others - extreme).min() > spreads * others.std():
                suspects.setdefault(spelled, []).append(name)
    for spelled, columns in suspects.items():
        warnings.warn(
            f"{spelled} lies far from the other values of {listing(columns, 4)}. "
            f"If it means 'no value', pass --missing={spelled}.",
            stacklevel=3,
        )


def _point_out_wild(numbers: np.ndarray, columns: list[pd.Series]) -> None:
    """Warn of the first value that looks like a slip: one alone can spoil a forecast."""
    for cells, column in zip(columns, numbers.T, strict=True):
        values = np.unique(column[~np.isnan(column)])
        if len(values) < 10:
            continue
        for extreme, others in ((values[-1], values[:-1]), (values[0], values[1:])):
            far = np.abs(others - extreme).min() > WILD * np.ptp(others)
            if far and not SENTINEL.fullmatch(spelled := f"{extreme:.10g}"):
                warnings.warn(
                    f"{first_cell(cells, column == extreme)}, which lies far from the other "
                    f"values. If it is a mistake, correct it or pass --missing={spelled}.",
                    stacklevel=3,
                )
                return
