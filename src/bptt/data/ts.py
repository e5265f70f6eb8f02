"""Read the .ts files of the UEA, UCR and TSER archives."""

import re
from pathlib import Path

import numpy as np

from bptt.data.numbers import sentinels
from bptt.data.options import ReadOptions
from bptt.data.rows import read_composed


def read_ts(path: str | Path, options: ReadOptions) -> tuple[list[np.ndarray], dict[int, str]]:
    """The cases, as float32 (time, channels), and the label on each line, if there are labels.

    `?` is NaN, and so is the end of a channel that is shorter than the others of its case.
    """
    numbered = enumerate(map(str.strip, read_composed(path, options).split("\n")), 1)
    lines = ((number, line) for number, line in numbered if line and line[0] not in "#%")
    header: dict[str, list[str]] = {}
    for _, line in lines:
        key, *values = line.casefold().split()
        header[key] = values
        if key == "@data" or key[0] != "@":
            break
    if "@data" not in header:
        raise ValueError(f"{path} must have @ headers, then a line '@data', then its cases.")
    classes, timed = header.get("@classlabel", []), header.get("@timestamps") == ["true"]
    labelled = "true" in classes[:1] + header.get("@targetlabel", [])
    cases: list[np.ndarray] = []
    labels, missing, allowed = {}, sentinels(options), set(classes[1:])
    for number, line in lines:
        if labelled:
            line, _, label = line.rpartition(":")
            labels[number] = label = label.strip()
            if not line or not label or (allowed and label.casefold() not in allowed):
                raise ValueError(
                    f"Row {number} must end in a colon and a label that the header allows, not "
                    f"{label[-30:]!r}. Correct it; without labels, write '@classLabel false'."
                )
        case = _read_case(re.sub(r"\([^(),]*,([^()]*)\)", r"\1", line) if timed else line, number)
        if missing:
            case[np.isin(case, np.array(missing, np.float32))] = np.nan
        if cases and case.shape[1] != cases[0].shape[1]:
            raise ValueError(
                f"Row {number} has {case.shape[1]} channel(s), but the first case has "
                f"{cases[0].shape[1]}. Give every case the same channels."
            )
        cases.append(case)
    if not cases:
        raise ValueError(f"{path} has no cases after '@data'. Give a file that holds some.")
    return cases, labels


def _read_case(line: str, number: int) -> np.ndarray:
    channels = [channel.split(",") for channel in line.replace("?", "nan").split(":")]
    case = np.full((max(map(len, channels)), len(channels)), np.nan, np.float32)
    try:
        with np.errstate(over="ignore"):
            for i, cells in enumerate(channels):
                case[: len(cells), i] = list(map(float, cells))
        if np.isinf(case).any():
            raise ValueError("one is infinite or too large")
    except ValueError as error:
        raise ValueError(
            f"Row {number} must hold numbers, with ? for a missing one: {error}. Correct it."
        ) from None
    return case
