"""Whatever a file holds, a reader gives sound data or a ValueError of its own."""

import traceback
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bptt.data.cases import read_cases
from bptt.data.options import ReadOptions
from bptt.data.series import regular_series
from bptt.data.tables import read_table
from bptt.data.tagged import read_tagged

PIECES = [
    *("", "\n", "\n\n", ",", ";", "\t", " ", '"', ":", "?", "-", ".", "#", "0", "1", "9999", "é"),
    *("NA", "inf", "1e99", "1,234", "2024-02-30", "13/01/2024", "18:00", "+02:00", "id", "time"),
]


def sound_series(path):
    found = regular_series(read_table(path))
    frames = [found.table.iloc[start:stop] for start, stop in pairwise(found.bounds)]
    return all(frame.index.is_monotonic_increasing and frame.index.is_unique for frame in frames)


def sound_cases(path):
    found = read_cases(path)
    return len(found.cases) == len(found.ids) and all(
        isinstance(case, str) or (len(case) and not np.isinf(case).any()) for case in found.cases
    )


def sound_tags(path):
    found = read_tagged(path)
    return list(map(len, found.sequences)) == list(map(len, found.tags or found.sequences))


SAMPLES = [
    (sound_series, "a.csv", "date,x,sky\n2024-01-01,1.5,a\n2024-01-02,2,b\n2024-01-04,3,a\n"),
    (sound_series, "a.csv", "Date;Time;x\n13/01/2024;18.00.00;1,5\n13/01/2024;19.00.00;2\n"),
    (sound_series, "a.csv", "year,month,day,hour,x\n2024,1,1,0,5\n2024,1,1,1,6\n2024,1,1,2,4\n"),
    (sound_cases, "a.ts", "@classLabel true a b\n@data\n1,2:3,?:a\n4:5:b\n"),
    (sound_cases, "a.csv", "id,time,x,label\n1,0,.5,a\n1,1,.7,a\n2,0,.1,b\n"),
    (sound_cases, "a.csv", "label,x0,x1\na,1,2\nb,3,4\n"),
    (sound_cases, "a.tsv", 'ham\t"so it goes\nspam\twin a prize now\nham\tsee you there\n'),
    (sound_tags, "a.txt", "I\tPRON\ngo\tVERB\n\nGo\tVERB\n"),
    (sound_tags, "a.conllu", "# a\n1\tI\t_\tPRON" + "\t_" * 6 + "\n2-3\tgo" + "\t_" * 8 + "\n"),
]
EDITS = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9), st.sampled_from(PIECES)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("is_sound", "name", "text"), SAMPLES)
@given(edits=EDITS)
def test_a_damaged_file_is_read_soundly_or_refused_clearly(save, is_sound, name, text, edits):
    for position, length, piece in edits:
        position %= len(text) + 1
        text = text[:position] + piece + text[position + length :]
    try:
        assert is_sound(save(text, name))
    except ValueError as error:
        assert traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise"), text
        assert "bptt" in traceback.extract_tb(error.__traceback__)[-1].filename, text


@pytest.mark.filterwarnings("ignore:.*lies far")
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8), st.sampled_from(" '."))
def test_numbers_survive_any_thousands_mark(save, cents, mark):
    cells = [f"{n / 100:,.2f}".translate(str.maketrans(",.", mark + ",")) for n in cents]
    table = read_table(save("name;x\n" + "".join(f"a;{cell}\n" for cell in cells)))
    assert table["x"].tolist() == [n / 100 for n in cents]


@given(
    st.lists(st.dates(pd.Timestamp("1700").date(), pd.Timestamp("2200").date()), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%a, %d-%m-%Y"]),
)
def test_dates_survive_any_format(save, days, form):
    path = save("when;x\n" + "".join(f"{day:{form}};1\n" for day in days))
    assert read_table(path, ReadOptions(day_first=True))["when"].dt.date.tolist() == days
