"""Write results as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable, Sequence
from typing import TextIO

PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# A formula starts a cell, and a spreadsheet may also start a cell after ; a tab or a line end.
FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[-=+@＝＋－＠])")


def write_csv(stream: TextIO, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Write a header and rows. None and NaN become empty cells.

    Text that a spreadsheet would run as a formula gets a leading apostrophe; numbers, negative
    ones too, stay as they are.
    """
    stream.write(_line(header))
    stream.writelines(map(_line, rows))


def _line(row: Sequence[object]) -> str:
    return (",".join(map(_cell, row)) or '""') + "\n"


def _cell(value: object) -> str:
    text = "" if value is None or value != value else str(value)
    if PLAIN_NUMBER.fullmatch(text):
        return text
    text = FORMULA.sub("'", text)
    # Quoted here because before Python 3.13 `csv` leaves a carriage return bare.
    return '"' + text.replace('"', '""') + '"' if re.search('[,"\r\n]', text) else text
