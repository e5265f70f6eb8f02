import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bptt.data.cases import read_cases
from bptt.data.options import ReadOptions

EXPECTED = [[[1, 5], [2, np.nan], [3, 7]], [[4, 8]]]
TS = "@classLabel true 01 b\n@data\n1,2,3:5,?,7:01\n4:8:b\n"
LONG = "id,time,x,y,label\nA,2,3,7,01\nB,0,4,8,b\nA,0,1,5,01\nA,1,2,,01\n"
WIDE = "class,x0,x1,x2,y2,y1,y0\n01,1,2,3,7,,5\nb,4,,,,,8\n"


def assert_expected(found):
    for case, expected in zip(found.cases, EXPECTED, strict=True):
        assert_array_equal(case, np.float32(expected), strict=True)


@pytest.mark.parametrize(("text", "name"), [(TS, "a.ts"), (LONG, "a.csv"), (WIDE, "a.csv")])
def test_every_layout_gives_the_same_cases(save, text, name):
    found = read_cases(save(text, name))
    assert_expected(found)
    assert list(found.labels) == ["01", "b"]


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (LONG, "Y,X,Time,ID,note\n5,1,0,A,\n,2,1,A,\n7,3,2,A,hi\n8,4,0,B,\n"),
        (WIDE, "y0,y1,y2,x0,x1,x2\n5,,7,1,2,3\n8,,,4,,\n"),
    ],
)
def test_a_later_file_may_reorder_columns_and_omit_the_label(save, training, later):
    layout = json.loads(json.dumps(read_cases(save(training)).layout))
    found = read_cases(save(later), layout=layout)
    assert_expected(found)
    assert found.labels is None


def test_a_wide_table_needs_no_header(save):
    training = read_cases(save("1,.5,.7\n2,.1,.2\n1,.3,.9\n2,.4,.6\n"))
    later = read_cases(save("0.5,0.25\n"), layout=training.layout)
    assert list(training.labels) == ["1", "2", "1", "2"]
    assert later.cases[0].tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize(
    ("later", "labels"),
    [
        ("Hi, you\nWin, now\n", None),
        ('Body\n"Hi, you"\n"Win, now"\n', None),
        ('stars,body\n1,"Hi, you"\n5,"Win, now"\n', ["1", "5"]),
    ],
)
def test_texts_come_back_in_a_table_or_one_a_line(save, later, labels):
    layout = read_cases(save("body,stars\nso so so,1\nthe very best,5\n")).layout
    found = read_cases(save(later), layout=layout)
    assert found.cases == ["Hi, you", "Win, now"]
    assert labels == (None if found.labels is None else list(found.labels))


def test_regression_targets_are_numbers(save):
    path = save("@targetLabel true\n@data\n1,2:-0.5\n3:2\n", "a.ts")
    assert read_cases(path, numeric_labels=True).labels.tolist() == [-0.5, 2]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (TS.replace("4:8", "4"), "a.ts", "Row 4 has 1 channel"),
        (TS.replace("4:8", "4:x"), "a.ts", "Row 4 .*'x'"),
        (TS.replace(":b", ":c"), "a.ts", "Row 4 .*'c'"),
        (LONG.replace("A,1", "A,0"), "a.csv", "rows 4 and 5"),
        (LONG.replace(",,01", ",,b"), "a.csv", "Row 5 .* one label"),
        (LONG.replace("id", "walker"), "a.csv", "--id"),
        (WIDE.replace("b,", ","), "a.csv", "Row 3 .* needs a label"),
        ("a,b\n.1,.2\n.3,.4\n", "a.csv", "--label, from: 'a', 'b'"),
    ],
)
def test_mistakes_are_named(save, text, name, message):
    with pytest.raises(ValueError, match=message):
        read_cases(save(text, name))


@pytest.mark.parametrize(
    ("name", "count", "classes"),
    [
        ("JapaneseVowels_TEST.ts", 370, 9),
        ("BasicMotions_TRAIN.ts", 40, 4),
        ("GunPoint_TEST.ts", 150, 2),
        ("sms.tsv", 5574, 2),
    ],
)
def test_real_cases_load_as_they_are(data, name, count, classes):
    found = read_cases(data / "classify" / name)
    again = read_cases(data / "classify" / name, layout=found.layout)
    assert (len(found.cases), len(set(found.labels))) == (count, classes)
    assert_array_equal(again.labels, found.labels)


@pytest.mark.parametrize("text", ["text\nHi you\n", "Hi you\n", "ham\tHi you\n"])
def test_a_model_fitted_in_python_reads_texts_too(save, text):
    assert read_cases(save(text), layout={"kind": "text"}).cases == ["Hi you"]


def test_a_long_table_with_an_unknown_id_is_not_read_as_wide(save):
    path = save("user,activity,x,y\n1,walk,.5,.2\n1,walk,.6,.3\n2,run,.1,.4\n")
    with pytest.raises(ValueError, match=r"'user' suggests.*--id"):
        read_cases(path)
    assert read_cases(path, id="user").ids == ["1", "2"]
    with pytest.warns(UserWarning, match="Each row is read as a case"):
        assert len(read_cases(save("label,x,y\na,.5,.2\na,.6,.3\nb,.1,.4\n")).cases) == 3


def test_labels_that_differ_in_letter_case_are_one_unless_they_are_short(save):
    with pytest.warns(UserWarning, match="'Ham' is read as 'ham'"):
        found = read_cases(save("label,x1\nHam,1\nham,2\nham,3\nspam,4\n"))
    assert list(found.labels) == ["ham", "ham", "ham", "spam"]
    with pytest.warns(UserWarning, match="count as different"):
        assert list(read_cases(save("label,x1\nA,1\na,2\n")).labels) == ["A", "a"]


@pytest.mark.parametrize(("text", "name"), [(TS, "a.ts"), (LONG, "a.csv")])
def test_a_later_file_has_the_missing_values_of_the_training_file(save, text, name):
    layout = read_cases(save(text, name), options=ReadOptions(missing=("8",))).layout
    assert np.isnan(read_cases(save(text, name), layout=layout).cases[1][0, 1])
