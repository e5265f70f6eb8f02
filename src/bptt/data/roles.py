"""Decide what each column of a table of cases is for, and find those columns in a later file."""

import re
import warnings
from typing import Any

import pandas as pd

from bptt.data.columns import (
    COUNTER_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    TIME_NAMES,
    find_column,
    known_column,
    listing,
    name_key,
    spread,
)
from bptt.data.options import ReadOptions
from bptt.data.tables import column_kind

# Plain JSON. "kind" is "text", "long" or "wide" ("ts" and "words" have no columns); "label",
# "id", "time" and "text" are column names or None; "values" names the columns of numbers;
# "channels" names the channels; "columns" lists all columns if there was no header, else None;
# "missing" lists the values that the user declared missing.
Layout = dict[str, Any]
ROLES = ("label", "id", "time", "text")


def find_layout(
    table: pd.DataFrame,
    given: dict[str, str | None],
    options: ReadOptions,
    *,
    long: bool = False,
    needs_label: bool = True,
) -> Layout:
    """The layout of a table from `read_cells`; `given` holds the roles that the user named."""
    roles = {role: find_column(table, name) for role, name in given.items() if name is not None}
    kinds = {name: column_kind(table[name], options) for name in table}

    def free(*wanted: str) -> list[str]:
        return [name for name in table if name not in roles.values() and kinds[name] in wanted]

    def assign(role: str, name: str | None) -> None:
        if name is not None:
            roles.setdefault(role, name)

    assign("label", known_column(free("text", "number"), LABEL_NAMES))
    assign("id", known_column(free("text", "number"), ID_NAMES))
    repeats = "id" in roles and not table[roles["id"]].is_unique
    long = long or "time" in roles
    if not long:
        assign("text", known_column(free("text"), TEXT_NAMES))
    if not long and not repeats:
        prose = [name for name in free("text") if _is_prose(table[name], len(free("number")) < 2)]
        assign("text", max(prose, key=lambda name: table[name].str.len().sum(), default=None))
    kind = "text" if "text" in roles else "long" if long or repeats else "wide"
    if kind != "text":
        time = known_column([n for n in free("date", "number", "text") if n != "T"], TIME_NAMES)
        if kind == "long":
            assign("time", time or next(iter(free("date")), None))
        elif "id" not in roles:
            assign("id", next((name for name in free("text") if table[name].is_unique), None))
        if "id" not in roles and time is not None and not (long and table[time].is_unique):
            raise ValueError(
                f"Column {time!r} suggests a row for each step. Name the column that tells the "
                f"sequences apart with --id (or call it id), from: {listing(table.columns)}."
            )
    if "label" not in roles:
        assign("label", _guess_label(table, free("text"), free("number"), kind))
    if "label" not in roles and needs_label:
        raise ValueError(
            "It is not clear which column is the label. Name it with --label, from: "
            f"{listing(table.columns)}."
        )

    values = [name for name in free("number") if name_key(name) not in COUNTER_NAMES]
    if kind != "wide":
        values = [name for name in values if kind == "long" and table[name].any()]
    if kind != "text" and not values:
        raise ValueError(
            f"No column of numbers or texts is left among {listing(table.columns)}. "
            "Name the texts with --text, or check --separator."
        )
    if kind == "wide" and not all(re.search(r"\d", name) for name in values):
        groups = [name for name in free("text", "number") if _groups_rows(table, name, roles)]
        if groups and "id" not in roles:
            raise ValueError(
                f"Column {groups[0]!r} suggests that a case takes several rows. If so, name the "
                "column that tells the cases apart with --id (or call it id), from: "
                f"{listing(table.columns)}. "
                "If each row is a case, number the rows in a column named id."
            )
        warnings.warn(
            f"Each row is read as a case, with the steps {listing(values, 5)}. If a case takes "
            "several rows, name the column that tells the cases apart with --id.",
            stacklevel=3,
        )
    if unused := free("text", "date"):
        warnings.warn(f"These columns are left out: {listing(unused)}.", stacklevel=3)
    values, channels = _order_steps(values) if kind == "wide" else (values, values)
    return {role: roles.get(role) for role in ROLES} | {
        "kind": kind,
        "values": values,
        "channels": channels,
        "missing": list(options.missing),
        "columns": None if table.attrs["header"] else list(table.columns),
    }


def match_layout(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """A later file's table under the column names of `layout`. The label may be absent."""
    needed = layout["values"] + [layout["text"]] * (layout["kind"] == "text")
    if layout["kind"] == "long":
        needed = needed + [layout[role] for role in ("id", "time") if layout[role]]
    optional = [layout[role] for role in ("label", "id") if layout[role]]
    if layout["columns"] or not table.attrs["header"]:
        names = layout["columns"] or needed
        if len(table.columns) < len(names):
            names = [name for name in names if name != layout["label"]]
        if len(table.columns) != len(names):
            raise ValueError(
                f"Expected {len(names)} column(s), as in training ({listing(names, 8)}), not "
                f"{len(table.columns)}. Give the file the same columns and header."
            )
        return table.set_axis(names, axis=1)
    present = {name_key(name): name for name in table}
    wanted = needed + [name for name in optional if name_key(name) in present]
    return table.rename(columns={find_column(table, name): name for name in wanted})


def _groups_rows(table: pd.DataFrame, name: str, roles: dict[str, str]) -> bool:
    """Whether a column could be an id: its values come in runs, or each has a single label."""
    column = table[name]
    if not 1 < column.nunique() <= (len(column) + 1) / 2:
        return False
    in_runs = (column != column.shift()).sum() <= max(column.nunique(), len(column) / 5)
    labels = table[roles["label"]].groupby(column).nunique() if "label" in roles else None
    return bool(in_runs or (labels is not None and labels.max() == 1))


def _is_prose(column: pd.Series, alone: bool) -> bool:
    """Whether a column holds texts: varied, and of several words unless nothing else could be."""
    cells = spread(column.to_numpy())
    wordy = sum(cell.count(" ") for cell in cells) >= 2 * len(cells)
    return (wordy and alone) or (2 * len(set(cells)) > len(cells) and (wordy or alone))


def _guess_label(
    table: pd.DataFrame, words: list[str], numbers: list[str], kind: str
) -> str | None:
    candidates = [name for name in words if table[name].all()] or words or numbers
    if not words and kind != "text":
        # Among numbers, a label is at one end, and is named y or has a few whole values.
        ends = dict.fromkeys(numbers[:1] + numbers[-1:])
        candidates = [name for name in ends if _holds_classes(table[name])]
        if "x" not in map(name_key, numbers):
            candidates = [name for name in numbers if name_key(name) == "y"] or candidates
    return candidates[0] if len(candidates) == 1 else None


def _holds_classes(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column, errors="coerce")
    return bool((numbers % 1 == 0).all() and 1 < 2 * numbers.nunique() <= len(numbers))


def _order_steps(names: list[str]) -> tuple[list[str], list[str]]:
    """A wide table's columns by step and then channel, and the channels: x0, y0, x1, y1."""
    steps: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        match = re.fullmatch(r"(.*?)[_ ]?(\d{1,9})", name)
        if match is None:
            return names, ["value"]
        steps.setdefault(match[1], []).append((int(match[2]), name))
    lengths = set(map(len, steps.values()))
    if len(lengths) > 1 or lengths == {1}:
        return names, ["value"]
    channels = sorted(steps, key=name_key)
    by_step = zip(*(sorted(steps[channel]) for channel in channels), strict=True)
    return [name for step in by_step for _, name in step], channels if channels[1:] else ["value"]
