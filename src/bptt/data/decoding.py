"""Turn a file's bytes into text."""

from pathlib import Path

from charset_normalizer import from_bytes

# Left to guess among all encodings, the detector misreads Western files.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a file, with "\\n" for every line end and no byte-order mark."""
    raw = Path(path).read_bytes()
    advice = "If it is text, name its encoding with --encoding (such as gb18030 or cp1251)."
    if encoding is None:
        matches = from_bytes(raw, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
        # Valid UTF-8 is UTF-8 however odd it looks: by looks alone, "°" can come out as "Â°".
        plausible = [m for m in matches if m.encoding == "utf_8" or m.bom or m.chaos < 1]
        match = min(plausible, key=lambda match: match.encoding != "utf_8", default=None)
        if match is None:
            raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {advice}")
        encoding = match.encoding
    try:
        text = raw.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as {encoding}: {error}. {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} is a binary file, not text: it holds zero bytes. {advice}")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise ValueError(f"{path} is empty. Give a file that holds some data.")
    return text
