"""Turn a table into regular time series, ready for forecasting."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bptt.data.columns import (
    COUNTER_NAMES,
    ID_NAMES,
    find_column,
    first_cell,
    known_column,
    listing,
    name_key,
    point_out_spellings,
    require_filled,
)
from bptt.data.frequency import Frequency, find_frequency, on_grid
from bptt.data.numbers import holds_numbers, parse_numbers, sentinels
from bptt.data.options import DEFAULTS, ReadOptions
from bptt.data.timeline import find_time_columns, read_times

MOST_STEPS_A_ROW = 10


@dataclass(frozen=True)
class RegularSeries:
    """One or many series with a row for every step; nothing is filled in or scaled.

    table       the series end to end, each oldest first, indexed by time. Columns are float64
                or, for categories, text; NaN marks what is missing
    keys        their ids, sorted; the one key is None without an id column
    bounds      series i is rows bounds[i] to bounds[i + 1]
    time        the columns that gave the time; empty if the index or the row order did
    id          the column that tells the series apart, or None
    frequency   the spacing of the rows
    gaps        how many rows of NaN stand for absent timestamps
    """

    table: pd.DataFrame
    keys: list[Any]
    bounds: np.ndarray
    time: list[Any]
    id: Any
    frequency: Frequency
    gaps: int


def regular_series(
    data: Any,
    time: Any = None,
    id: Any = None,
    *,
    keep: Sequence[Any] = (),
    frequency: Sequence[Any] | None = None,
    options: ReadOptions = DEFAULTS,
    recent: int | None = None,
) -> RegularSeries:
    """Sort a DataFrame, Series or array (time, columns) by time and lay it on a regular grid.

    `time` names one column or several (a list, or "Date,Time") and `id` the column that tells
    series apart; each is found from the data when None. `keep` names the targets: they must be
    numeric, and are never taken for a time or a row counter. To read a history as the training
    data was read, pass back that result's `time`, `id` and `frequency`. With `recent`, a
    lone series is cut to that many rows, and as many more as hold a value of each column before.
    """
    table, index = _as_table(data)
    keep = [find_column(table, name) for name in keep]
    id = None if id is None else find_column(table, id)
    if index is not None and time in (index.name, [index.name]):
        time = None
    if isinstance(time, str) and time not in table and "," in time:
        time = time.split(",")
    if time is not None and time != []:
        names = [
            find_column(table, n) for n in (time if isinstance(time, list | tuple) else [time])
        ]
    elif index is not None:
        names = []
    else:
        names = find_time_columns(table.drop(columns=[n for n in (*keep, id) if n is not None]))
    times = read_times(table, names, options) if names else index
    if id is None and times is not None and not times.is_unique:
        id = known_column([name for name in table if name not in keep + names], ID_NAMES[:-1])
    codes, keys = np.zeros(len(table), int), [None]
    if id is not None:
        require_filled(table[id], "an id")
        codes, distinct = pd.factorize(table[id], sort=True)
        keys = distinct.tolist()
    if times is None:
        times = pd.Index(pd.Series(codes).groupby(codes).cumcount(), name="step")
        frequency = ("step", 1) if frequency is None or frequency[0] != "step" else frequency
        times = times * frequency[1]

    order = times.argsort(kind="stable")
    order = order[np.argsort(codes[order], kind="stable")]
    if recent is not None and id is None and len(order) > recent:
        filled = table.notna().to_numpy()[order[-recent::-1]]
        order = order[-recent - filled.argmax(axis=0).max() :]
    table, times, codes = table.iloc[order], times[order], codes[order]
    table = table.drop(columns=[name for name in (*names, id) if name is not None])
    follows = np.diff(codes) == 0
    _refuse_repeats(table, times, follows)
    spacing = find_frequency(times, follows) if frequency is None else Frequency(*frequency)
    spans = _count_spans(table.index, times, follows, spacing)

    starts = np.cumsum(spans) - spans
    since_row = np.arange(spans.sum()) - starts.repeat(spans)
    grid = _value_columns(table, keep, options).set_axis(starts).reindex(range(len(since_row)))
    grid.index = spacing.advance(times.repeat(spans), since_row).rename(times.name)
    bounds = np.r_[0, starts[1:][~follows], len(grid)]
    return RegularSeries(grid, keys, bounds, names, id, spacing, len(grid) - len(table))


def _as_table(data: Any) -> tuple[pd.DataFrame, pd.Index | None]:
    """The data with plain row numbers, and the times that its index held, if it held any."""
    if not isinstance(data, pd.DataFrame | pd.Series):
        data = np.asarray(data)
        if data.ndim not in (1, 2):
            raise ValueError(
                f"A series must have shape (time,) or (time, columns), not {data.shape}."
            )
    table = pd.DataFrame(data).infer_objects()
    if table.empty:
        raise ValueError(f"A series needs some values, but the data has shape {table.shape}.")
    if not table.columns.is_unique:
        raise ValueError(f"Each column needs its own name, but they are {listing(table.columns)}.")
    index = table.index
    times = None if index.nlevels > 1 else _index_times(index)
    if times is None and any(name not in (None, "row", *table.columns) for name in index.names):
        return table.reset_index(), None
    return table if index.name == "row" else table.reset_index(drop=True), times


def _index_times(index: pd.Index) -> pd.Index | None:
    if index.dtype.kind in "iuf":
        return None
    table = pd.DataFrame({index.name or "time": index})
    if index.dtype.kind == "m" or find_time_columns(table):
        return read_times(table, list(table), DEFAULTS)
    return None


def _refuse_repeats(table: pd.DataFrame, times: pd.Index, follows: np.ndarray) -> None:
    repeats = np.flatnonzero(follows & (times[1:] == times[:-1]))
    if len(repeats):
        at = repeats[0]
        likely = [
            n for n in table if not pd.MultiIndex.from_arrays([times, table[n]]).has_duplicates
        ]
        likely.sort(key=lambda name: table[name].nunique())
        hint = f" (perhaps {str(likely[0])!r})" if likely and 4 * len(repeats) > len(times) else ""
        raise ValueError(
            f"Each time may appear once, but {times[at]} is in rows {table.index[at]} and "
            f"{table.index[at + 1]} ({len(repeats)} repeat(s) in all). If the table holds several "
            f"series, name the column that tells them apart with --id{hint}. If the clocks went "
            "back, add the offset from UTC. Otherwise remove or merge the repeats."
        )


def _count_spans(
    rows: pd.Index, times: pd.Index, follows: np.ndarray, frequency: Frequency
) -> np.ndarray:
    """For each row, the steps of the grid that it and the gap after it take up."""
    if (frequency.unit != "step") != isinstance(times, pd.DatetimeIndex):
        raise ValueError(
            f"Times are expected {frequency}, as in training, but the first is {times[0]}. "
            "Give the same kind of time column."
        )
    steps = np.where(follows, frequency.between(times), 1)

    def pair(at: Any) -> str:
        return f"{times[at]} (row {rows[at]}) is followed by {times[at + 1]} (row {rows[at + 1]})"

    if not on_grid(steps).all():
        raise ValueError(
            f"Rows are expected {frequency}, but {pair(np.argmin(on_grid(steps)))}. "
            "Correct the time, or resample the data to a regular step."
        )
    if steps.sum() > MOST_STEPS_A_ROW * len(times) + 100:
        raise ValueError(
            f"With a row {frequency} there would be {steps.sum() + 1:,.0f} rows, but there are "
            f"only {len(times):,}: {pair(np.argmax(steps))}. Correct the time, or resample the "
            "data to a longer step."
        )
    return np.append(np.round(steps), 1).astype(np.int64)


def _value_columns(table: pd.DataFrame, keep: list[Any], options: ReadOptions) -> pd.DataFrame:
    """The columns worth learning from, as float64 or as text."""
    columns = {}
    for name, column in table.items():
        if column.dtype.kind in "Mm" and name not in keep:
            continue
        if not is_numeric_dtype(column):
            is_category = isinstance(column.dtype, pd.CategoricalDtype)
            text = column.astype(object).map(str).where(column.notna(), "").astype(object)
            if name not in keep and (is_category or not holds_numbers(text, options)):
                columns[name] = text.where(text != "")
                point_out_spellings(columns[name])
                continue
            column = pd.Series(parse_numbers(text.to_frame(), [name], options)[:, 0], text.index)
        column = column.astype(float).rename(name)
        if np.isinf(column).any():
            raise ValueError(f"{first_cell(column, np.isinf(column))}. Use NaN for 'no value'.")
        columns[name] = column.mask(column.isin(sentinels(options)))
    for name, column in list(columns.items()):
        if column.isna().all():
            if name in keep or len(columns) == 1:
                raise ValueError(f"Column {name!r} has no values. Choose another, or fill it in.")
            warnings.warn(f"Column {name!r} has no values, and is left out.", stacklevel=3)
            del columns[name]
        elif (
            isinstance(name, str) and name not in keep and len(columns) > 1 and _counts_rows(column)
        ):
            del columns[name]
    if not any(is_numeric_dtype(column) for column in columns.values()):
        raise ValueError(
            "A series needs a column of numbers beside its time, but has "
            f"{listing(table.columns) or 'no other column'}. Check --separator and --time."
        )
    return pd.DataFrame(columns)


def _counts_rows(column: pd.Series) -> bool:
    if not is_numeric_dtype(column) or len(column) < 3 or (column % 1 != 0).any():
        return False
    if name_key(column.name) in COUNTER_NAMES:
        return column.is_unique
    return bool(column.iloc[0] in (0, 1) and (np.diff(column) == 1).all() and len(column) > 12)
