"""What repeats in a series: the calendar's cycles, and the season that the values show."""

import numpy as np
import pandas as pd

from bptt.data.frequency import Frequency
from bptt.data.windows import Panel, evenly

CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}  # In days.
MONTH = CYCLES["year"] / 12
DAYS = {"second": 1 / 86_400, "day": 1.0, "business day": 1.4, "month": MONTH, "month end": MONTH}
HARMONICS = 3
LONGEST_SEASON = 1440  # The minutes in a day.
ROWS_JUDGED, SERIES_JUDGED = 50_000, 200


def _cycle_rows(frequency: Frequency) -> dict[float, float]:
    """For each of the calendar's cycles, by its days, the rows that it takes."""
    if frequency.unit == "step":
        return {}
    return {days: days / (DAYS[frequency.unit] * frequency.step) for days in CYCLES.values()}


def calendar_periods(frequency: Frequency, rows: int) -> list[float]:
    """In days, the waves that these rows are close enough to see, and hold twice over."""
    return [
        days / harmonic
        for days, length in _cycle_rows(frequency).items()
        for harmonic in range(1, HARMONICS + 1)
        if 2 * harmonic <= round(length) <= rows / 2
    ]


def calendar_features(times: pd.Index, periods: list[float]) -> np.ndarray:
    """The sine, then the cosine, of each period at each local time, counted from 1970."""
    features = np.zeros((len(times), 2, len(periods)), np.float32)
    if periods and isinstance(times, pd.DatetimeIndex):
        days = (times.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
        angles = (2 * np.pi * (days[:, None] / periods % 1)).astype(np.float32)
        features[:, 0], features[:, 1] = np.sin(angles), np.cos(angles)
    return features.reshape(len(times), -1)


def find_season(panel: Panel, frequency: Frequency) -> int:
    """The rows in a season, or 1. The calendar's shortest cycle, unless the values say otherwise.

    A sharp season shows in the autocorrelation of the changes, and a slow one in the levels'.
    """
    longest = min(LONGEST_SEASON, int(np.median(panel.lengths)) // 2)
    usual = [round(rows) for rows in _cycle_rows(frequency).values() if 2 <= round(rows) <= longest]
    if longest < 2:
        return 1
    changes, levels, count = _autocorrelations(panel, 2 * longest)
    lags = np.arange(2, longest + 1)
    sharp = np.zeros(len(changes))  # How far a lag stands above zero, and above those that follow.
    sharp[lags] = [changes[k] - max(0, changes[k + 1 : 3 * k // 2 + 1].min()) for k in lags]
    for rows in usual:
        if sharp[rows] > max(0.05, 2 / np.sqrt(count)):
            return rows
    if usual:  # To overrule the calendar, a season must have come round several times.
        lags = lags[5 * lags <= np.median(panel.lengths)]
    slow = np.minimum(levels - np.minimum.accumulate(levels), 2 * levels)
    both = changes + levels
    for strength, least in ((sharp, 0.2), (slow, 0.4)):
        peaks = lags[both[lags] >= np.maximum(both[lags - 1], both[lags + 1])]
        if len(peaks) and (top := strength[peaks].max()) > max(least, 3.2 / np.sqrt(count)):
            first = peaks[strength[peaks] >= 0.7 * top][0]  # Its multiples are peaks too.
            found = max(
                lags[(lags >= first) & (lags < 1.45 * first)], key=(strength + levels).__getitem__
            )
            return next((rows for rows in usual if abs(rows - found) <= 0.04 * rows), int(found))
    return usual[0] if usual else 1


def _autocorrelations(panel: Panel, lags: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Of the changes, and of the levels less their trend, and the values that they rest on."""
    sums, count = np.zeros((2, lags + 1)), 0
    for pair in evenly(np.arange(len(panel.keys) * panel.targets), SERIES_JUDGED):
        series, target = divmod(pair, panel.targets)
        values = panel.values[slice(*panel.bounds[series : series + 2]), target][-ROWS_JUDGED:]
        if len(values) < 4:
            continue
        ranked, wild = np.sort(values), max(1, len(values) // 1000)
        values = values.clip(ranked[wild], ranked[-1 - wild])  # One stray value could drown it.
        steps, changes = np.arange(len(values)), np.diff(values)
        trend = np.polyval(np.polyfit(steps, values, 1), steps)
        for total, centred in zip(sums, (changes - changes.mean(), values - trend), strict=True):
            size = 2 ** int(len(values) + lags).bit_length()
            products = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2)[: lags + 1]
            total += len(values) * products / (products[0] + 1e-8 * len(values))
        count += len(values)
    # Targets move together, so that more of them are little more evidence.
    return sums[0] / max(count, 1), sums[1] / max(count, 1), max(count // panel.targets, 1)
