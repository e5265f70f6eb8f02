"""Split a delimited file or a workbook into rows of text cells."""

import csv
import io
import re
import unicodedata
import warnings
from pathlib import Path
from typing import NamedTuple

from clevercsv import Detector

from bptt.data.columns import listing
from bptt.data.decoding import read_text
from bptt.data.numbers import NUMBER
from bptt.data.options import ReadOptions

SEPARATORS = ["\t", ";", "|", ","]
NO_SEPARATOR = "\x1f"  # The unit separator, which no one types: each line is then one cell.
WORKBOOKS = (".xlsx", ".xlsm")


class Rows(NamedTuple):
    """The rows that are not blank, the line each starts on, and the separator (None: workbook)."""

    cells: list[tuple[str, ...]]
    lines: list[int]
    separator: str | None


def read_rows(path: str | Path, options: ReadOptions, text: str | None = None) -> Rows:
    """The rows of a file, with outer spaces stripped from each cell and accents composed.

    A caller that has had the `text` from `read_composed` passes it: a pipe can be read only once.
    """
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".parquet", ".json", ".jsonl"):
        raise ValueError(f"{path} is a {suffix} file. Save it as .csv or .xlsx.")
    if suffix in WORKBOOKS:
        return _workbook_rows(path, options.sheet)
    text = text or read_composed(path, options)
    separator = options.separator
    if declared := re.match(r'"?sep=([^"\n])"?\n', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    if text.startswith("```"):
        text = re.sub(r"(?m)^```\w*$", "", text)
    separator = separator or _find_separator(text)
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    return _text_rows(text, separator)


def read_composed(path: str | Path, options: ReadOptions) -> str:
    """A file's text with one spelling for each accented letter, so that equal labels are equal."""
    return unicodedata.normalize("NFC", read_text(path, options.encoding))


def _find_separator(text: str) -> str:
    lines = [line for line in text[:1_000_000].split("\n", 80)[:80] if line.strip()] or [""]
    # A title or a comment would mislead the sniffer, and very long lines only slow it.
    body = [line for line in lines if not line.startswith("#")] or lines
    if body[1:] and "," not in body[0] and all(NUMBER.fullmatch(line.strip()) for line in body[1:]):
        return NO_SEPARATOR  # One column: its commas, if any, are inside numbers.
    present = [mark for mark in SEPARATORS if 2 * sum(mark in line for line in body) > len(body)]
    if len(present) == 1:
        return present[0]
    if not present and all(len(line.split()) > 1 for line in body[-5:]):
        fields = " ".join(body[-5:]).split()
        if 2 * sum(bool(NUMBER.fullmatch(field)) for field in fields) >= len(fields):
            return " "
    sample = "\n".join(line[:1000] for line in body)[:10_000]
    dialect = Detector().detect(sample, delimiters=present or SEPARATORS)
    found = dialect.delimiter if dialect else ""
    if present and found not in present:
        return present[0]
    # Commas in a minority of lines are punctuation, unless the first line has them too.
    return found if found and (present or found in body[0]) else NO_SEPARATOR


def _text_rows(text: str, separator: str) -> Rows:
    csv.field_size_limit(2**31 - 1)  # The default refuses a long document in one cell.
    try:
        rows = _split(text, separator, csv.QUOTE_MINIMAL)
    except ValueError:
        # Quotes that do not pair up belong to the text, unless the file plainly uses quoting.
        rows = _split(text, separator, csv.QUOTE_NONE)
        quoted = sum(any(re.fullmatch('".*"', cell) for cell in row) for row in rows.cells[:100])
        if 2 * quoted > len(rows.cells[:100]) or not _is_rectangle(rows):
            raise
        return rows
    if separator == "\t" and any("\n" in cell and "\t" in cell for r in rows.cells for cell in r):
        # Two stray quotes can pair up by chance, and swallow the rows between them.
        literal = _split(text, separator, csv.QUOTE_NONE)
        return literal if _is_rectangle(literal) else rows
    return rows


def _is_rectangle(rows: Rows) -> bool:
    """Whether the rows are equally wide, but for titles at the top."""
    widths = [len(row) for row in rows.cells]
    return len(set(widths[widths.index(max(widths)) :])) == 1


def _split(text: str, separator: str, quoting: int) -> Rows:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=True,
        strict=True,
    )
    rows, line = Rows([], [], separator), 1
    try:
        for row in reader:
            cells = tuple(map(str.strip, row))
            if any(cells):
                rows.cells.append(cells)
                rows.lines.append(line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Row {line} has a quote that is not closed where its cell ends ({error}). "
            'Close it, and write a quote inside a quoted cell as "".'
        ) from None
    return rows


def _workbook_rows(path: str | Path, sheet: str | None) -> Rows:
    from openpyxl import load_workbook  # Slow to import, and seldom needed.

    raw, sheets = io.BytesIO(Path(path).read_bytes()), {}
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            for page in load_workbook(raw, read_only=True, data_only=True).worksheets:
                page.reset_dimensions()  # Some programs write a wrong size.
                sheets[page.title] = [tuple(map(_cell_text, row)) for row in page.values]
    except Exception as error:  # A damaged workbook fails in the zip, the XML or openpyxl.
        raise ValueError(
            f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as .csv."
        ) from None
    if sheet is None:
        chosen = [name for name, rows in sheets.items() if any(map(any, rows))] or list(sheets)[:1]
    else:
        chosen = [name for name in sheets if name.strip().casefold() == sheet.strip().casefold()]
    if len(chosen) != 1:
        problem = "several sheets" if sheet is None else f"no sheet {sheet!r}"
        raise ValueError(f"{path} has {problem}. Choose with --sheet from: {listing(sheets)}.")
    rows = sheets[chosen[0]]
    width = max(map(len, rows), default=0)
    lines = [line for line, row in enumerate(rows, 1) if any(row)]
    return Rows([(rows[line - 1] + ("",) * width)[:width] for line in lines], lines, None)


def _cell_text(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())
