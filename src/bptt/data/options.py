"""What a user can say about a file when it cannot be told from the file itself."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Each field is the flag of the same name; None means "find out".

    encoding    a Python codec name, for files other than UTF-8, UTF-16 and Windows-1252
    separator   one character, "tab", or "space" for runs of white space
    decimal     "." or ","; the other one is then the thousands mark
    day_first   whether 01/02/2024 is in February (--day-first) or January (--month-first)
    missing     further cells that mean "no value"; "-200" also matches -200.0 and -200,0
    sheet       the name of a workbook's sheet
    header      whether the table has a row of column names (--header, --no-header)
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()
    sheet: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "")
        separator = separator or self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(
                f"--separator must be one character, 'tab' or 'space', not {separator!r}."
            )
        missing = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "separator", separator)
        object.__setattr__(self, "missing", tuple(str(value).strip() for value in missing or ()))

    def also_missing(self, values: Iterable[str]) -> "ReadOptions":
        """These options, with the values that meant "no value" when a model was trained."""
        return replace(self, missing=tuple(dict.fromkeys([*values, *self.missing])))


DEFAULTS = ReadOptions()
