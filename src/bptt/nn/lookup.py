"""Tokens as a layer's input, with their embedding folded into its input weights.

U (E^T one_hot) = (U E^T) one_hot. With few tokens it is cheaper to project the table E once than
each of its rows' many copies.
"""

from typing import NamedTuple

from bptt.engines import Array, Engine, Weights
from bptt.nn import checks


class Lookup(NamedTuple):
    """`table[ids]`, left undone. A layer takes it as x, and gives the table's gradient as dx."""

    table: Array
    ids: Array

    def checked(self, engine: Engine, dtype: str, inputs: int) -> "Lookup":
        shape = len(self.table), inputs
        table = checks.shaped(engine, "The table", self.table, dtype, shape, "tokens, inputs")
        ids = checks.indices(engine, "Token ids", self.ids, len(table))
        if ids.ndim != 2:
            raise ValueError(f"Token ids must have shape (batch, time), not {tuple(ids.shape)}.")
        return Lookup(table, ids)


class Folding:
    """P = U E^T stands in for each direction's U. Later changes to U or E do not reach it."""

    def __init__(self, engine: Engine, table: Array, weights: list[Weights]) -> None:
        self.matmul, self.table = engine.matmul, table.copy()
        self.inputs = [w.input.copy() for w in weights]
        self.weights = [w._replace(input=self.matmul(w.input, table.T)) for w in weights]

    def backward(self, d_weights: list[Weights]) -> tuple[list[Weights], Array]:
        """dU = dP E,   dE = dP^T U."""
        pairs = zip(d_weights, self.inputs, strict=True)
        d_table = sum(self.matmul(d.input.T, u) for d, u in pairs)
        return [d._replace(input=self.matmul(d.input, self.table)) for d in d_weights], d_table
