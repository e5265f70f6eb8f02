"""Find a table's columns by name, and point at its cells in messages."""

import unicodedata
import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

# Names that say what a column is for, in the form that `name_key` gives; the likeliest first.
LABEL_NAMES = ("label", "class", "target", "tag", "labels", "class_label", "category", "sentiment")
TEXT_NAMES = ("text", "message", "sentence", "review", "comment", "content", "body", "tweet")
ID_NAMES = (
    *("case", "case_id", "sequence", "sequence_id", "seq_id", "series", "series_id"),
    *("unique_id", "instance", "instance_id", "sample_id", "id"),
)
DATE_NAMES = ("date", "datetime", "date_time", "timestamp", "ds", "month")
TIME_NAMES = (*DATE_NAMES, "time", "step", "timestep", "time_step", "frame", "period", "year", "t")
COUNTER_NAMES = ("no", "no.", "nr", "#", "index", "row", "id", "rownames", "unnamed:_0")


def name_key(name: object) -> str:
    """A name without the differences that people do not see as differences."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def label_key(label: str) -> str:
    """A label in one letter case. In short ones, such as "a" or "Aa", the case may be the point."""
    return label.casefold() if len(label) > 2 else label


def find_column(table: pd.DataFrame, name: object) -> Any:
    """The table's own spelling of `name`, whatever its letter case and outer spaces."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if name_key(column) == name_key(name)]
    if len(matches) == 1:
        return matches[0]
    problem = "Several columns are named" if matches else "There is no column"
    raise ValueError(f"{problem} {name!r}. Choose one of: {listing(table.columns)}.")


def known_column(columns: Iterable[Any], names: Collection[str]) -> Any:
    """The column that bears the earliest of `names`, or None."""
    by_key = {name_key(column): column for column in columns}
    return next((by_key[name] for name in names if name in by_key), None)


def listing(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, cut short when there are many."""
    shown = [repr(str(name)) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def first_cell(column: pd.Series, where: Any) -> str:
    """The start of a message about the first cell of `column` that the mask `where` marks."""
    position = int(np.argmax(where))
    value = "" if pd.isna(column.iloc[position]) else str(column.iloc[position])[:60]
    return f"Row {column.index[position]} of column {str(column.name)!r} holds {value!r}"


def require_filled(column: pd.Series, what: str) -> None:
    """Refuse a column with an empty cell; `what` is the thing each row needs, such as "an id"."""
    empty = (column.isna() | (column.dtype.kind == "O" and column.isin([""]))).to_numpy()
    if empty.any():
        raise ValueError(
            f"{first_cell(column, empty)}, but every row needs {what}. "
            "Fill it in, or remove the row."
        )


def point_out_spellings(column: pd.Series) -> None:
    """Warn if two labels or categories seem to mean the same, as "ham" and "Ham" do."""
    spellings: dict[str, list[str]] = {}
    for word in column.dropna().unique():
        spellings.setdefault(name_key(word).removesuffix(".0").rstrip("."), []).append(word)
    if alike := next((group for key, group in spellings.items() if key and group[1:]), None):
        warnings.warn(
            f"{listing(alike)} in column {str(column.name)!r} count as different values. "
            "If they are one, spell them alike.",
            stacklevel=3,
        )


def spread(values: Any, count: int = 200) -> Any:
    """About `count` of the values, evenly spaced, for judging what a long column holds."""
    return values[:: max(1, len(values) // count)]
