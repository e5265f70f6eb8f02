import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bptt.data.options import ReadOptions
from bptt.data.series import regular_series
from bptt.data.tables import read_table


def future(found, count):
    return found.frequency.following(found.table.index[found.bounds[1:] - 1], count)


@pytest.mark.parametrize(
    ("name", "shape", "frequency", "gaps", "following"),
    [
        ("airline-passengers", (144, 1), "every month", 0, "1961-01-01"),
        ("daily-min-temperatures", (3652, 1), "every day", 2, "1991-01-01"),
        ("monthly-sunspots", (2820, 1), "every month", 0, "1984-01-01"),
        ("pollution", (43824, 8), "every hour", 0, "2015-01-01"),
        ("ETTh1", (17420, 7), "every hour", 0, "2018-06-26 20:00"),
        ("AirQualityUCI", (9357, 13), "every hour", 0, "2005-04-04 15:00"),
    ],
)
def test_real_series_load_as_they_are(data, name, shape, frequency, gaps, following):
    found = regular_series(read_table(data / "series" / f"{name}.csv", ReadOptions(missing="-200")))
    assert (found.table.shape, str(found.frequency), found.gaps) == (shape, frequency, gaps)
    assert future(found, 1)[0] == pd.Timestamp(following)


@pytest.mark.parametrize("zone", [None, "Europe/Rome"])
@pytest.mark.parametrize(
    "step", ["250ms", "15min", "h", "D", "B", "W", "4W", "MS", "ME", "QS", "QE", "YS", "YE"]
)
def test_order_and_gaps_change_neither_the_grid_nor_the_future(step, zone):
    times = pd.date_range("2024-03-30 06:00", periods=33, freq=step, tz=zone)
    full = pd.Series(np.arange(30.0) ** 2, times[:30])
    found = regular_series(full.drop(times[[4, 11, 12]]).sample(frac=1, random_state=0))
    assert found.gaps == 3
    assert list(found.table.index) == list(times[:30])
    assert_array_equal(found.table[0], full.mask(times[:30].isin(times[[4, 11, 12]])))
    assert list(future(found, 3)) == list(times[30:])
    short = regular_series(full[-1:], frequency=json.loads(json.dumps(found.frequency)))
    assert list(future(short, 3)) == list(times[30:])


@pytest.mark.parametrize(
    ("text", "following"),
    [
        ("Year,x\n2001,5\n2002,3\n2003,4", 2004),
        (",x\n2001,5\n2002,3\n2003,4", 2004),
        ("week,x\n9,5\n8,3\n7,4", 10),
        ("t,x\n0.5,5\n1.0,3\n1.5,4", 2.0),
        ("x\n5\n3\n4", 3),
        ("Year,Month,x\n2001,Nov,5\n2001,Dec,3", pd.Timestamp("2002-01-01")),
        ("year,quarter,x\n2001,Q3,5\n2001,Q4,3", pd.Timestamp("2002-01-01")),
        ("date,x\n20240130,5\n20240131,3", pd.Timestamp("2024-02-01")),
        ("date,x\n45321,5\n45322,3", pd.Timestamp("2024-02-01")),
        ("timestamp,x\n1704067200,5\n1704070800,3", pd.Timestamp("2024-01-01 02:00")),
        ("date,hour,x\n2024-01-30,23,5\n2024-01-30,24,3", pd.Timestamp("2024-01-31 01:00")),
        ("d,x\n2024-01-15,5\n2024-02-15,3\n2024-03-15,1", pd.Timestamp("2024-04-15")),
        ("d,x\n2024-10-27 02:00+02:00,5\n2024-10-27 02:00+01:00,3\n2024-10-27 03:00+01:00,3",
         pd.Timestamp("2024-10-27 03:00Z")),
        ("d,x\n2024-10-27 00:00+02:00,5\n2024-10-28 00:00+01:00,3", pd.Timestamp("2024-10-29")),
    ],
)  # fmt: skip
def test_the_time_is_found_in_any_form(save, text, following):
    assert future(regular_series(read_table(save(text))), 1)[0] == following


def test_arrays_periods_and_text_dates_come_from_python():
    assert list(future(regular_series([[5, 1], [3, 2]]), 2)) == [2, 3]
    periods = pd.Series([5, 3], pd.period_range("2024Q1", periods=2, freq="Q"))
    words = pd.DataFrame({"Day": ["2024-04-01", "2024-01-01"], "x": ["3", "5"]})
    for data in (periods, words, words.set_index("Day")):
        found = regular_series(data)
        assert found.table.to_numpy().tolist() == [[5], [3]]
        assert future(found, 1)[0] == pd.Timestamp("2024-07-01")


def test_many_series_keep_their_categories_and_lose_the_row_counter(save):
    text = "No,shop,year,sky,x\n1,02,2001,sun,5\n2,01,2002,sun,6\n3,02,2003,rain,7\n4,01,2001,,8\n"
    found = regular_series(read_table(save(text), as_text=["shop"]), id="Shop")
    assert found.keys == ["01", "02"]
    assert list(found.table) == ["sky", "x"]
    assert_array_equal(found.table["x"].iloc[found.bounds[1] :], [5, np.nan, 7])
    assert (future(found, 1)[0], found.gaps) == (2003, 1)


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-01"], "2024-01-01 00:00:00 is in rows 2 and 4"),
        (["2024-01-01", "2024-01-02", "2204-01-03"], r"only 3: .*2204-01-03 00:00:00 \(row 4\)"),
        (["2024-01-01", "2024-01-03", "2024-01-06"], "resample"),
        (["2024-01-01", "", "2024-01-03"], "Row 3 .* needs a time"),
        (["2024-01-01"], "at least 2 rows"),
    ],
)
def test_times_that_make_no_grid_are_named(save, days, message):
    table = read_table(save("date,x\n" + "".join(f"{day},1\n" for day in days)))
    with pytest.raises(ValueError, match=message):
        regular_series(table)


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_unix_time_is_found_under_any_name(scale):
    stamps = (1_704_067_200 + 3600 * np.array([4, 3, 2, 1, 0])) * scale
    found = regular_series(pd.DataFrame({"ts": stamps, "load": [5.0, 1, 4, 2, 3]}))
    assert found.table["load"].tolist() == [3, 2, 4, 1, 5]
    assert future(found, 1)[0] == pd.Timestamp("2024-01-01 05:00")


def test_an_array_keeps_columns_that_look_like_counters_or_years():
    values = np.arange(20.0)[:, None] + [0, 1990, 0.5]
    assert_array_equal(regular_series(values).table, values)
