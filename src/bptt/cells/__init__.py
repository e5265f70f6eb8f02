"""The maths of one step, written once in plain NumPy. Every engine runs these same functions."""

from bptt.cells.builtin import GRU_CELL, LSTM_CELL, elman, named_cell, sigmoid
from bptt.cells.contract import Cell, Values
from bptt.cells.recording import Record, record

__all__ = [
    "GRU_CELL",
    "LSTM_CELL",
    "Cell",
    "Record",
    "Values",
    "elman",
    "named_cell",
    "record",
    "sigmoid",
]
