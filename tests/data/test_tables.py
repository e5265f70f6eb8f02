import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bptt.data.columns import find_column
from bptt.data.options import ReadOptions
from bptt.data.tables import read_table

CLEAN = "Date,Sales\n2024-01-12,1234.5\n2024-01-13,-2\n2024-01-14,\n2024-01-15,7\n"
SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "thousands spaces": CLEAN.replace("1234.5", "1\xa0234.5"),
    "thousands commas": CLEAN.replace("1234.5", '"$1,234.50"'),
    "accounting": CLEAN.replace("-2\n", "(2)\n"),
    "missing words": CLEAN.replace(",\n", ",#N/A\n"),
    "title": "Sales, by day and by shop, 2024\n\n" + CLEAN,
    "export details": "Shop,North\nSaved,2024-02-01\n\n" + CLEAN,
    "group names": "When,Values\n" + CLEAN,
    "units": CLEAN.replace("Sales\n", "Sales\n,(EUR)\n"),
    "totals": CLEAN + "Total,1239.5\n",
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,\n\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "joined files": CLEAN.replace("-2\n", "-2\nDate,Sales\n"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())),
    "day first": CLEAN.replace("2024-01-", "").replace(",", "/01/2024,").replace("e/01/2024", "e"),
    "month names": CLEAN.replace("2024-01-", "2024-Jan-"),
}


@pytest.mark.filterwarnings("ignore:Row . holds (units|totals)")
@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_equals_the_clean_one(save, name):
    table = read_table(save(SAME[name]))
    assert list(table) == ["Date", "Sales"]
    assert list(table["Date"]) == list(pd.date_range("2024-01-12", periods=4))
    assert_array_equal(table["Sales"], [1234.5, -2, float("nan"), 7])


def test_a_workbook_equals_the_clean_file_and_a_sheet_can_be_chosen(save, tmp_path):
    clean, path = read_table(save(CLEAN)), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        clean.iloc[:2].to_excel(book, sheet_name="Old")
        clean.reset_index(drop=True).to_excel(book, sheet_name="New", startrow=2, startcol=1)
    with pytest.raises(ValueError, match="--sheet from: 'Old', 'New'"):
        read_table(path)
    table = read_table(path, ReadOptions(sheet="new"))
    assert list(table.index) == [4, 5, 6, 7]
    assert table.set_axis(clean.index).equals(clean)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Temp\n12,5\n13,25\n14\n", [12.5, 13.25, 14]),
        ("5\n6\n8\n", [5, 6, 8]),
        ("  1.5   2\n 3  4\n", [2, 4]),
        (",0\n0,5.5\n1,6\n", [5.5, 6]),
        ("a;b\n0,5;1,234\n1;2,345\n", [1.234, 2.345]),
        ("a,b\nx,1.234\ny,2.345\n", [1.234, 2.345]),
    ],
)
def test_the_last_column_holds_these_numbers(save, text, values):
    assert read_table(save(text)).iloc[:, -1].tolist() == values


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("13.02.2024 18:30", "2024-02-13 18:30"),
        ("2/13/24 6:30 PM", "2024-02-13 18:30"),
        ("February 13th, 2024", "2024-02-13"),
        ("13 März 2024", "2024-03-13"),
        ("Feb-49", "1949-02-01"),
        ("2024Q2", "2024-04-01"),
        ("2024-W02", "2024-01-08"),
        ("2024-02-13T18:30:00+01:00", "2024-02-13 18:30"),
    ],
)
def test_date_formats(save, cell, expected):
    assert read_table(save(f"when;x\n{cell};1\n"))["when"].iloc[0] == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,oops\n5,6\n", "Row 4 of column 'b' holds 'oops'"),
        ("b\noops\n2\n3\n", "Row 2 of column 'b' holds 'oops'"),
        ("a,b\n1,1_0\n2,3\n3,4\n", "holds '1_0'"),
        ("a,b\n1,2\n2,inf\n3,4\n", "holds 'inf'"),
        ("a,b\n1,2.5\n2,3,5\n3,4\n", "Row 3 has 3 cells"),
        ("a;b\n1;2.5\n2;3.5\n3;4,5\n", "holds '4,5'"),
        ("a;b\n0,5;987\n0,7;1,360\n", "'1,360' among whole hundreds.*--decimal"),
        ("a;b\nx;1.234\ny;2.345\n", "--decimal"),
        ("d,b\n01/02/2024,1\n01/03/2024,2\n", "--day-first or --month-first"),
        ("d,b\n2024-02-28,1\n2024-02-30,2\n", "Row 3 of column 'd' holds '2024-02-30'"),
        ('"a","b"\n"x",1\n"y,2\n"z",3\n', "Row 3 has a quote"),
        ("a,a\n1,2\n", "named 'a'"),
        ("a,b\n", "no rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(save(text), ReadOptions(header=True))


def test_options_settle_what_is_ambiguous(save):
    path = save("d;b\n01/02/2024;1.234\n01/03/2024;2.345\n")
    european = read_table(path, ReadOptions(decimal=",", day_first=True))
    american = read_table(path, ReadOptions(decimal=".", day_first=False))
    assert european.iloc[0].tolist() == [pd.Timestamp("2024-02-01"), 1234]
    assert american.iloc[0].tolist() == [pd.Timestamp("2024-01-02"), 1.234]


def test_a_sentinel_is_pointed_out_until_it_is_declared(save, recwarn):
    path = save("a;b\n" + "".join(f"{i};{i},5\n" for i in range(9)) + "9;-200\n10;-200,0\n")
    assert read_table(path, ReadOptions(missing=("-200",)))["b"].isna().sum() == 2
    assert not recwarn
    with pytest.warns(UserWarning, match="--missing=-200"):
        read_table(path)


def test_one_wild_value_is_pointed_out(save):
    with pytest.warns(UserWarning, match="Row 14 of column 'a' holds '4321'.*--missing=4321"):
        read_table(save("a\n" + "".join(f"{40 + i}\n" for i in range(12)) + "4321\n"))


def test_ids_keep_their_spelling_and_columns_are_found_in_any_case(save):
    table = read_table(save("Shop ,x\n007,1\n1.10,2\nNA,3\n"), as_text=[" shop"])
    assert table[find_column(table, "SHOP")].tolist() == ["007", "1.10", "NA"]
    with pytest.raises(ValueError, match=r"no column 'y'.*'Shop', 'x'"):
        find_column(table, "y")


def test_stray_quotes_never_swallow_rows(save):
    table = read_table(save('ham\t"so it\nspam\twin now\nham\tgoes on"\nham\tok\n'))
    assert table["column2"].tolist() == ['"so it', "win now", 'goes on"', "ok"]


@pytest.mark.parametrize("text", ["north,\nsouth,5\nwest,6\n", "a,1,2,3\nb,5,3,4\na,3,2,9\n"])
def test_a_first_row_of_data_is_neither_a_title_nor_a_header(save, text):
    assert list(read_table(save(text)).index) == [1, 2, 3]


def test_a_title_above_texts_without_a_header_is_not_a_case(save):
    assert list(read_table(save("Messages\t\nham\tso it goes\nham\tsee you\n")).index) == [2, 3]
