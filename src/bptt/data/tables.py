"""Read a delimited file or a workbook as a typed table."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from bptt.data.columns import find_column
from bptt.data.dates import holds_clocks, holds_dates, parse_dates
from bptt.data.layout import read_cells
from bptt.data.numbers import holds_numbers, parse_numbers
from bptt.data.options import DEFAULTS, ReadOptions


def read_table(
    path: str | Path,
    options: ReadOptions = DEFAULTS,
    *,
    as_text: Iterable[str | None] = (),
    as_numbers: Iterable[str | None] = (),
) -> pd.DataFrame:
    """A CSV, TSV or .xlsx file as a DataFrame whose index is the file's row numbers.

    Each column is float64, timestamps or text, with NaN or NaT for a missing value. Name ids
    and labels in `as_text`, so that 007 and 1.10 keep their spelling, and targets in
    `as_numbers`, so that they are numbers or an error. None in either list is ignored.
    """
    return typed(read_cells(path, options), options, as_text, as_numbers)


def typed(
    cells: pd.DataFrame,
    options: ReadOptions,
    as_text: Iterable[str | None],
    as_numbers: Iterable[str | None],
) -> pd.DataFrame:
    """What `read_table` makes of a table from `read_cells`."""
    text = [find_column(cells, name) for name in as_text if name is not None]
    numeric = [find_column(cells, name) for name in as_numbers if name is not None]
    kinds = dict.fromkeys(text, "text") | dict.fromkeys(numeric, "number")
    kinds = {name: kinds.get(name) or column_kind(cells[name], options) for name in cells}
    numeric = [name for name in cells if kinds[name] == "number"]
    columns = dict(zip(numeric, parse_numbers(cells, numeric, options).T, strict=True))
    for name, column in cells.items():
        if kinds[name] == "date":
            columns[name] = parse_dates(column, options)
        elif kinds[name] == "text":
            columns[name] = column.where(~column.isin(["", *options.missing]))
    return pd.DataFrame(columns, cells.index, cells.columns)


def column_kind(column: pd.Series, options: ReadOptions) -> str:
    """What most cells of a column from `read_cells` hold: "date", "number" or "text"."""
    if holds_dates(column):
        return "date"
    return "number" if holds_numbers(column, options) and not holds_clocks(column) else "text"
