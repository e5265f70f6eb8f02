"""The Jacobians of each step of a forward layer, from its cell's `backward` on unit vectors."""

from typing import Any

import numpy as np

from bptt.nn.recurrent import Tape


class Jacobians:
    """The derivatives of each step of one forward layer of a tape, as NumPy arrays.

    `state`, `lengths` and `resets` are what `forward` was given. The *whole state* s is the cell's
    states end to end, h first, and `pre` is likewise its slots. A step past a row's length leaves
    s as it is, so its Jacobian is the identity; at a reset the Jacobian is zero.

    A cell is element-wise, so its own Jacobians are made of diagonal blocks. These are kept:

        by_pre     (batch, time, states, slots, hidden)     d state[s][i] / d pre[g][i]
        direct     (batch, time, states, states, hidden)    d state[s][i] / d previous[r][i]
        previous   (batch, time, states, hidden)            the state that each step began from
    """

    def __init__(
        self,
        tape: Tape,
        layer: int = -1,
        state: Any = None,
        lengths: Any = None,
        resets: Any = None,
    ) -> None:
        owner, to_numpy = tape.owner, tape.owner.engine.to_numpy
        if owner.bidirectional:
            raise ValueError("Step Jacobians need a forward layer, not a bidirectional one.")
        self.cell, (batch, time, self.hidden) = owner.cell, tape.shape
        self.W = to_numpy(owner.layer_weights(layer)[0].hidden).copy()
        for mask in tape.layers[layer].weight_masks:
            self.W *= to_numpy(mask)
        ends = np.full(batch, time) if lengths is None else to_numpy(lengths)
        self.live = np.arange(time) < ends[:, None]
        self.fresh = self.live & (False if resets is None else to_numpy(resets).astype(bool))

        values, count = list(map(to_numpy, tape.values(layer).values())), self.cell.states
        first = to_numpy(owner.stacked(state, batch))[:, layer].swapaxes(0, 1)[:, None]
        self.previous = np.concatenate([first, np.stack(values[:count], 2)], 1)[:, :time]
        self.previous[self.fresh | ~self.live] = 0
        self.by_pre, self.direct = self._from_unit_vectors(values[:count], values[count:])

    def _from_unit_vectors(self, state: list, saved: list) -> tuple[np.ndarray, np.ndarray]:
        cell, live, dtype = self.cell, self.live, self.W.dtype
        by_pre = np.zeros((*live.shape, cell.states, cell.slots, self.hidden), dtype)
        direct = np.zeros((*live.shape, cell.states, cell.states, self.hidden), dtype)
        given = [
            tuple(value[live] for value in values)
            for values in (np.moveaxis(self.previous, 2, 0), state, saved)
        ]
        for s, unit in enumerate(np.eye(cell.states)):
            d_state = tuple(np.full_like(given[0][0], entry) for entry in unit)
            d_pre, d_previous = cell.backward(d_state, *given)
            for blocks, results in ((by_pre, d_pre), (direct, d_previous)):
                for column, result in enumerate(results):
                    blocks[live, s, column] = result
            direct[~live, s, s] = 1
        return by_pre, direct

    def wrt_previous(self, t: int) -> np.ndarray:
        """J_t = ds_t / ds_{t-1}, (batch, states * hidden, states * hidden).

        For Elman's cell this is diag(1 - h_t^2) W.
        """
        J = _from_diagonals(self.direct[:, t])
        gates = self.by_pre[:, t][:, :, list(self.cell.hidden_slots)]
        blocks = self.W.reshape(-1, self.hidden, self.hidden)
        through_W = np.einsum("bsgi,gij->bsij", gates, blocks)
        J[:, :, : self.hidden] += through_W.reshape(*J.shape[:2], self.hidden)
        J[self.fresh[:, t]] = 0
        return J

    def wrt_pre(self, t: int) -> np.ndarray:
        """ds_t / dpre_t, (batch, states * hidden, slots * hidden): Elman's diag(1 - h_t^2)."""
        return _from_diagonals(self.by_pre[:, t])

    def pull(self, t: int, d_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Row vectors times `wrt_pre(t)` and times `wrt_previous(t)`, without forming either.

        `d_state` is (..., batch, states, hidden), as is the second result; the first has slots.
        """
        d_pre = np.einsum("...bsi,bsgi->...bgi", d_state, self.by_pre[:, t])
        d_previous = np.einsum("...bsi,bsri->...bri", d_state, self.direct[:, t])
        d_hidden = d_pre[..., list(self.cell.hidden_slots), :].reshape(-1, len(self.W))
        d_previous[..., 0, :] += (d_hidden @ self.W).reshape(d_previous[..., 0, :].shape)
        d_previous[..., self.fresh[:, t], :, :] = 0
        return d_pre, d_previous


def _from_diagonals(blocks: np.ndarray) -> np.ndarray:
    """(batch, rows, columns, hidden) as matrices of rows x columns diagonal blocks."""
    batch, rows, columns, hidden = blocks.shape
    matrices = np.zeros((batch, rows, hidden, columns, hidden), blocks.dtype)
    unit = np.arange(hidden)
    matrices[:, :, unit, :, unit] = np.moveaxis(blocks, 3, 0)
    return matrices.reshape(batch, rows * hidden, columns * hidden)
