"""Results go to standard output and all else to standard error, with users' text kept as text."""

import io
import os
import re
import sys

USER_ERRORS = (ValueError, OSError, MemoryError, FloatingPointError, ImportError)

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With control characters spelled out, since a terminal would obey them."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str = "", end: str = "\n") -> None:
    print(printable(text), end=end)


def note(text: str) -> None:
    # One write, so that the lines of several ranks do not run together.
    print(printable(text) + "\n", end="", file=sys.stderr, flush=True)


def wording_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__


def use_utf8() -> None:
    """Any script must survive, whatever the locale says."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def as_typed(argument: str) -> str:
    """Under an ASCII locale, Python hands over other characters as escaped bytes."""
    ascii_locale = sys.getfilesystemencoding() == "ascii"
    return os.fsencode(argument).decode("utf-8", "replace") if ascii_locale else argument
