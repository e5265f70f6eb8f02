"""Gather the rows of a long table, one for each step, into sequences."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bptt.data.columns import require_filled
from bptt.data.numbers import parse_numbers
from bptt.data.options import ReadOptions
from bptt.data.roles import Layout
from bptt.data.tables import column_kind
from bptt.data.timeline import read_times


class Gathered(NamedTuple):
    """Sequence i is `sequences[i]`, named `ids[i]`, from rows `bounds[i]:bounds[i + 1]`."""

    table: pd.DataFrame
    bounds: np.ndarray
    sequences: list[np.ndarray]
    ids: list[str]


def gather(table: pd.DataFrame, layout: Layout, options: ReadOptions) -> Gathered:
    """Sort a table from `read_cells` by id, in order of appearance, and then by time."""
    codes, ids = np.zeros(len(table), int), ["1"]
    if layout["id"]:
        require_filled(table[layout["id"]], "an id")
        codes, distinct = pd.factorize(table[layout["id"]])
        ids = distinct.tolist()
    times = np.arange(len(table))
    if name := layout["time"]:
        column = table[[name]]
        if column_kind(table[name], options) == "number":
            column = pd.DataFrame(parse_numbers(table, [name], options), table.index, [name])
        times = pd.factorize(read_times(column, [name], options), sort=True)[0]
    order = np.lexsort((times, codes))
    table, times, follows = table.iloc[order], times[order], np.diff(codes[order]) == 0
    repeats = follows & (times[1:] == times[:-1])
    if repeats.any():
        at = np.argmax(repeats)
        raise ValueError(
            f"A sequence needs one row for each time, but rows {table.index[at]} and "
            f"{table.index[at + 1]} both have {name} {table[name].iloc[at]!r}. Remove one, or "
            "name the right columns with --id and --time."
        )
    values = parse_numbers(table, layout["values"], options).astype(np.float32)
    bounds = np.flatnonzero(np.r_[True, ~follows, True])
    return Gathered(table, bounds, np.split(values, bounds[1:-1]), ids)
