import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from bptt.data.output import write_csv


def written(*cells):
    stream = io.StringIO(newline="")
    write_csv(stream, ["header"], [cells])
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))[1:]


def test_formulas_become_text_and_numbers_stay_numbers():
    assert written("=1+1", " @A1", "-2+3", "a;=b") == [["'=1+1", "' @A1", "'-2+3", "a;'=b"]]
    assert written(-1.5, "-3", float("nan"), None) == [["-1.5", "-3", "", ""]]


@given(st.text('=+-@a ,;"\t\r\n'))
def test_any_text_stays_one_cell_and_starts_no_formula(text):
    [[cell]] = written(text)
    assert cell.replace("'", "") == text
    assert not cell.lstrip().startswith(tuple("=+-@"))
