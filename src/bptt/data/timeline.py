"""Find the columns of a table that tell the time, and join them into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bptt.data.columns import (
    DATE_NAMES,
    TIME_NAMES,
    first_cell,
    known_column,
    listing,
    name_key,
    require_filled,
)
from bptt.data.dates import holds_clocks, holds_dates, month_number, parse_clocks, parse_dates
from bptt.data.options import ReadOptions

PARTS = ("year", "quarter", "month", "day", "hour", "minute", "second")
SECONDS = {"hour": 3600, "minute": 60, "second": 1}
SHORT_NAMES = {"yr": "year", "qtr": "quarter", "mo": "month", "mon": "month", "dy": "day"}
SHORT_NAMES |= {"hr": "hour"}


def find_time_columns(table: pd.DataFrame) -> list[Any]:
    """The columns that together give each row's time; none if the table has no time."""
    parts = {_part(name): name for name in table if _part(name) in PARTS}
    clocks = [name for name in table if _is_text(table[name]) and holds_clocks(table[name])]
    finer = clocks[:1] or _leading(parts, ("hour", "minute", "second"))
    dates = [name for name in table if _is_date(table[name])]
    if len(dates) > 1 and known_column(dates, TIME_NAMES) is None:
        raise ValueError(f"Several columns hold dates: {listing(dates)}. Choose one with --time.")
    if dates:
        date = dates[0] if len(dates) == 1 else known_column(dates, TIME_NAMES)
        # A date that has its own time of day, or never repeats, needs no hour beside it.
        column = table[date]
        timed = column.dtype.kind == "M" and (column.dt.normalize() < column).any()
        return [date] if timed or (column.is_unique and not clocks) else [date, *finer]
    if "year" in parts and ("month" in parts or "quarter" in parts):
        calendar = _leading(parts, ("year", "month" if "month" in parts else "quarter", "day"))
        return calendar + (finer if len(calendar) == 3 else [])
    numeric = [name for name in table if is_numeric_dtype(table[name]) and name != "T"]
    if (name := known_column(numeric, TIME_NAMES)) is not None and len(table.columns) > 1:
        return [name, *finer] if name_key(name) == "date" else [name]
    if (name := known_column(table, ("date", "datetime", "timestamp", "ds"))) is not None:
        return [name]  # So that its unreadable dates are reported, and not taken as categories.
    named = [name for name in numeric if isinstance(name, str)]  # An array's columns are values.
    return [name for name in named if len(numeric) > 1 and _counts_time(table[name])][:1]


def read_times(table: pd.DataFrame, names: Sequence[Any], options: ReadOptions) -> pd.Index:
    """Each row's time, from the named columns: timestamps, or plain numbers for steps and years."""
    for name in names:
        require_filled(table[name], "a time")
    parts = {_part(name): table[name] for name in names}
    if len(names) > 1 and "year" in parts:
        times = _join_calendar(parts)
        rest = [name for name in names if _part(name) not in PARTS[:4]]
    else:
        times, rest = _read_column(table[names[0]], options), list(names[1:])
    for name in rest:
        if times.dtype.kind == "M" and _is_text(table[name]):
            times = times + parse_clocks(table[name])
        elif times.dtype.kind == "M" and _part(name) in SECONDS:
            limit = 24 if _part(name) == "hour" else 60
            seconds = _bounded(table[name], 0, limit) * SECONDS[_part(name)]
            times = times + pd.to_timedelta(seconds, unit="s")
        else:
            raise ValueError(
                f"The columns {listing(names)} do not make a time. Give --time a date and a "
                f"time of day, or columns named from {listing(PARTS)}."
            )
    require_filled(times.rename(names[0]), "a time")
    return pd.Index(times).rename(names[0] if len(names) == 1 else "time")


def _part(name: Any) -> str:
    return SHORT_NAMES.get(name_key(name), name_key(name))


def _leading(parts: dict[str, Any], order: Sequence[str]) -> list[Any]:
    """The columns for `order`, up to the first part that the table lacks."""
    count = next((i for i, part in enumerate(order) if part not in parts), len(order))
    return [parts[part] for part in order[:count]]


def _counts_time(column: pd.Series) -> bool:
    """Whether a column numbers days or weeks without starting over, or holds years or Unix time."""
    if column.hasnans or not column.is_unique or (column % 1 != 0).any():
        return False
    is_run = column.max() - column.min() == len(column) - 1
    years = is_run and len(column) > 2 and column.between(1500, 2200).all()
    gaps = np.diff(np.sort(column))
    ticks = len(gaps) > 2 and _unix_unit(column) and 2 * (gaps == gaps.min()).sum() > len(gaps)
    return bool(years or ticks) or _part(column.name) in (*PARTS, "week")


def _unix_unit(numbers: pd.Series) -> Any:
    """The unit in which all the numbers are Unix times from 1979 to 2096, or None."""
    scales = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
    return next(
        (unit for unit, n in scales.items() if numbers.between(3e8 * n, 4e9 * n).all()), None
    )


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and not isinstance(column.dtype, pd.PeriodDtype)


def _is_date(column: pd.Series) -> bool:
    if _is_text(column):
        return holds_dates(column)
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def _read_column(column: pd.Series, options: ReadOptions) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return column
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if not is_numeric_dtype(column):
        if holds_clocks(column):
            return parse_clocks(column).dt.total_seconds()
        return parse_dates(column, options)
    numbers = _bounded(column, -(2.0**62), 2.0**62)
    whole = bool((numbers % 1 == 0).all())
    low, high = numbers.min(), numbers.max()
    for form, first, last in (("%Y%m", 1500_01, 2200_12), ("%Y%m%d", 1500_01_01, 2200_12_31)):
        if whole and first <= low and high <= last:
            dates = pd.to_datetime(numbers.astype(int).astype(str), format=form, errors="coerce")
            if dates.notna().all():
                return dates
    if name_key(column.name) in DATE_NAMES and low > 10_000 and high < 80_000:
        # A spreadsheet's serial days, whose fractions are saved rounded.
        days = pd.to_datetime(numbers, unit="D", origin="1899-12-30")
        return days.dt.round("min" if np.diff(np.unique(numbers)).min(initial=1) > 6e-4 else "s")
    if unit := _unix_unit(numbers):
        return pd.to_datetime(numbers, unit=unit)
    return numbers.astype(np.int64) if whole else numbers


def _bounded(column: pd.Series, low: float, high: float, numbers: Any = None) -> pd.Series:
    numbers = pd.to_numeric(column if numbers is None else numbers, errors="coerce").astype(float)
    bad = ~numbers.between(low, high)
    if bad.any():
        raise ValueError(
            f"{first_cell(column, bad)}, where a number from {low:g} to {high:g} is expected. "
            "Correct it, or name other columns with --time."
        )
    return numbers


def _join_calendar(parts: dict[str, pd.Series]) -> pd.Series:
    month: Any = 1
    if "month" in parts:
        column = parts["month"]
        names = {name: month_number(name) for name in column.unique() if str(name)[0].isalpha()}
        month = _bounded(column, 1, 12, column.astype(object).map(names) if names else None)
    elif "quarter" in parts:
        column = parts["quarter"]
        month = 3 * _bounded(column, 1, 4, column.astype(str).str.lstrip("Qq")) - 2
    day = _bounded(parts["day"], 1, 31) if "day" in parts else 1
    calendar = pd.DataFrame(
        {"year": _bounded(parts["year"], 1000, 9999), "month": month, "day": day}
    )
    dates = pd.to_datetime(calendar, errors="coerce")
    if dates.hasnans:
        culprit = first_cell(parts.get("day", parts["year"]), dates.isna())
        raise ValueError(f"{culprit}, which gives a date that does not exist. Correct it.")
    return dates
