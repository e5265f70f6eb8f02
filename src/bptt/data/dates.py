"""Read dates and times of day, in one format for a whole column."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from bptt.data.columns import first_cell, spread
from bptt.data.numbers import MISSING
from bptt.data.options import ReadOptions

# For each month, the starts of its name in English, German, French, Spanish, Italian and Dutch.
MONTHS = (
    *("jan|ene|gen", "feb|f[ée]v", "m[aä]r|mrz|maa", "apr|avr|abr", "ma[iyg]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "sep|set", "o[ckt]t", "nov", "d[eéi][cz]"),
)
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-zéû]{{0,7}}\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
DATE = re.compile(
    rf"(?:{_WEEKDAY})?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}"
    rf"|\d{{4}}[-/m]\d\d?|\d\d?[-/]\d{{4}}|\d{{4}}[- ]?q[1-4]|q[1-4][- /]\d{{4}}|\d{{4}}-?w\d\d"
    rf"|{_MONTH} {_DAY},? \d{{4}}|(?:{_DAY}[- /]?)?{_MONTH}[- /]?{_YEAR}"
    rf"|\d{{4}}[- ]{_MONTH}(?:[- ]\d\d?)?)(?:(?:T|,? +)(\d.*))?",
    re.IGNORECASE,
)
CLOCK = re.compile(
    r"(\d\d?)(?:[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))?)?\s?(?:([ap])\.?m\.?)?"
    r" ?(z|utc|gmt|[a-z]{1,3}t)?(?:([-+]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "bst": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "est": -5,
    "edt": -4,
    "cst": -6,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}


def looks_like_time(cell: str) -> bool:
    """Whether a cell has the shape of a date or of a time of day."""
    return bool(DATE.fullmatch(cell)) or _looks_like_clock(cell)


def holds_dates(column: pd.Series) -> bool:
    """Whether most filled cells of a text column have the shape of a date."""
    cells = [cell for cell in map(str, spread(column.dropna().array)) if cell not in MISSING]
    if any(re.fullmatch(r"\d\d?\.(00|[3-5]\d)\.[0-5]\d", cell) for cell in cells):
        return False  # 18.00.00 is a time of day, though 18.03.04 is a date.
    return 2 * sum(bool(DATE.fullmatch(cell.strip())) for cell in cells) > len(cells)


def holds_clocks(column: pd.Series) -> bool:
    """Whether most cells have the shape of a time of day."""
    cells = spread(column.array)
    return 2 * sum(_looks_like_clock(str(cell)) for cell in cells) > len(cells)


def month_number(name: str) -> float:
    """The number of the month with this name, or NaN."""
    return next((n for n, start in enumerate(MONTHS, 1) if re.match(start, name.lower())), np.nan)


def parse_dates(column: pd.Series, options: ReadOptions) -> pd.Series:
    """A text column as timestamps, NaT where it is empty.

    Offsets from UTC are dropped where the local clock is steady, and otherwise applied.
    """
    text = column.astype(object).where(column.notna(), "").map(str).str.strip().astype(object)
    text = text.where(~text.isin([*MISSING, *options.missing]), "")
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?", text.iloc[0]):
        with suppress(ValueError):  # The usual form is read in C; anything odd is judged below.
            stamps = pd.to_datetime(text, format="ISO8601")
            if stamps.dtype.kind == "M" and stamps.dt.tz is None:
                return stamps
    parts = [match.groups("") if (match := DATE.fullmatch(cell)) else ("", "") for cell in text]
    dates, clocks = np.array(parts, dtype=object).T
    time_of_day, offsets = _read_clocks(clocks)
    readings = [days + time_of_day for days in _read_days(dates, options.day_first)]
    stamps = min(readings, key=lambda reading: reading.isna().sum())
    bad = stamps.isna() & (text != "").to_numpy()
    if bad.any():
        raise ValueError(
            f"{first_cell(column, bad)}, where a date like the column's others is expected. "
            "Correct it, or check --day-first and --month-first."
        )
    for other in readings:
        if other.isna().sum() == stamps.isna().sum() and not other.equals(stamps):
            raise ValueError(
                f"{first_cell(column, (other != stamps) & stamps.notna())}, which may have the "
                "day or the month first, and no row settles it. Pass --day-first or --month-first."
            )
    filled = stamps.notna()
    if offsets[filled].nunique() > 1 and time_of_day[filled].nunique() > 1:
        stamps = (stamps - offsets).tz_localize("UTC")
    return pd.Series(stamps, column.index, name=column.name)


def parse_clocks(column: pd.Series) -> pd.Series:
    """A column of times of day as the time since midnight."""
    time_of_day, offsets = _read_clocks(column.map(str).to_numpy(object))
    if time_of_day.hasnans:
        raise ValueError(
            f"{first_cell(column, time_of_day.isna())}, where a time of day such as 18:30 is "
            "expected. Correct it."
        )
    return pd.Series(time_of_day - offsets if offsets.nunique() > 1 else time_of_day, column.index)


def _looks_like_clock(cell: str) -> bool:
    return bool(re.match(r"\d\d?(:\d\d|\.\d\d\.\d\d$)", cell) and CLOCK.fullmatch(cell))


def _read_days(cells: np.ndarray, day_first: bool | None) -> list[pd.DatetimeIndex]:
    """The dates under each order of day and month that is allowed."""
    codes, distinct = pd.factorize(cells)
    orders = [True, False] if day_first is None else [day_first]
    if day_first is None and any(re.match(r"\d\d?\.\d", cell) for cell in distinct[:5]):
        orders = [True]  # Those who write dates with dots put the day first.
    readings = [[_read_day(cell, order) for cell in distinct] for order in orders]
    return [pd.DatetimeIndex(np.array(days, "datetime64[s]")[codes]) for days in readings]


def _read_day(cell: str, day_first: bool) -> np.datetime64:
    """The day meant by a cell that matches DATE, or NaT."""
    digits = re.findall(r"\d+", cell)
    word = "".join(re.findall(r"[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", cell.lower())))
    try:
        year = digits.pop(0 if len(digits[0]) == 4 else -1)
        numbers = [int(number) for number in digits]
        if word == "w":
            return np.datetime64(pd.Timestamp.fromisocalendar(int(year), numbers[0], 1))
        if word == "q":
            numbers = [3 * numbers[0] - 2]
        elif word not in ("", "m"):
            numbers.insert(0, int(month_number(word)))
        elif day_first and not re.match(r"\d{4}", cell):
            numbers.reverse()
        month, day = [*numbers, 1][:2]
        century = 0 if len(year) == 4 else 2000 if int(year) < 45 else 1900
        return np.datetime64(f"{century + int(year):04}-{month:02}-{day:02}")
    except (ValueError, IndexError):
        return np.datetime64("NaT", "s")


def _read_clocks(cells: np.ndarray) -> tuple[pd.TimedeltaIndex, pd.TimedeltaIndex]:
    """The time since midnight, NaT for a bad cell, and the offset from UTC."""
    codes, distinct = pd.factorize(cells)
    seconds = np.array([_read_clock(cell) for cell in distinct])
    time_of_day, offsets = np.round(seconds * 1e6).astype("timedelta64[us]")[codes].T
    return pd.TimedeltaIndex(time_of_day), pd.TimedeltaIndex(offsets)


def _read_clock(cell: str) -> tuple[float, float]:
    match = CLOCK.fullmatch(cell or "0")
    if match is None:
        return np.nan, 0
    hour, minute, second = (float(part or 0) for part in match.groups()[:3])
    half, zone, zone_hours, zone_minutes = (part.lower() for part in match.groups("")[3:])
    if hour > (12 if half else 24) or minute > 59 or second >= 61 or zone not in {"", *ZONE_HOURS}:
        return np.nan, 0
    if half:
        hour = hour % 12 + 12 * (half == "p")
    offset = 60 * ZONE_HOURS.get(zone, 0)
    if zone_hours:
        offset = 60 * int(zone_hours) + int(zone_hours[0] + (zone_minutes or "0"))
    return 3600 * hour + 60 * minute + second, 60 * offset
