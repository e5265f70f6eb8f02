"""One forward pass of a network, kept so that it can be measured in several ways."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bptt.gradients import Batch, Network
from bptt.training.limits import check_memory


class Sequence(NamedTuple):
    """Real steps with no padding and no reset among them."""

    x: np.ndarray  # What the layer reads, (time, inputs).
    dy: np.ndarray  # The loss's own gradient at the layer's output, (time, directions * hidden).
    first: np.ndarray  # The state that it starts from, (states, layers, directions, hidden).


class Recording:
    """A batch run without dropout. `x`, `dy`, `first` and `values` are NumPy arrays."""

    def __init__(self, net: Network, batch: Batch) -> None:
        self.net, layer, to_numpy = net, net.layer, net.engine.to_numpy
        self.batch = batch = net.checked(batch._replace(noise=None))
        rows, time = batch.x.shape[:2]
        self.lengths = np.full(rows, time) if batch.lengths is None else batch.lengths
        self.resets = np.zeros((rows, time), bool)
        if batch.resets is not None:
            self.resets = to_numpy(batch.resets)
        self.real = np.arange(time) < self.lengths[:, None]
        if self.lengths.max(initial=0) < 2:
            raise ValueError(
                "A gradient needs steps to travel through: give a sequence of at least 2, not "
                f"{self.lengths.max(initial=0)}."
            )
        _check_fits(net, rows, time)

        x, self.encoder_tape = net.encode(batch.x, None, lazy=False)
        y, _, tape = layer.forward(x, batch.state, batch.lengths, batch.resets, training=False)
        _, dy, self.readout_grads = net.score(y, batch)
        self.x, self.dy = to_numpy(x), to_numpy(dy)
        self.values = [
            {name: to_numpy(array) for name, array in tape.values(index).items()}
            for index in range(layer.num_layers)
        ]
        shape = layer.cell.states, layer.num_layers, layer.directions, rows, layer.hidden_size
        self.first = to_numpy(layer.stacked(batch.state, rows)).reshape(shape)
        self.overflows = not np.isfinite(to_numpy(y)).all()
        self._check_numbers()

    def _check_numbers(self) -> None:
        """Without this, a NaN that came in with the data would be blamed on the network."""
        if not all(np.isfinite(weight).all() for weight in self.net.state_dict().values()):
            raise ValueError("The weights hold NaN or infinity. Train again with a lower rate.")
        spoiled = not self.overflows and np.isnan(self.dy).any()
        if spoiled or not (np.isfinite(self.x[self.real]).all() and np.isfinite(self.first).all()):
            raise ValueError("The data holds NaN or infinity: remove or fill those values.")
        if not self.dy.any():
            raise ValueError(
                "There is no gradient to follow: the loss does not change with the layer's "
                "output. Check that the readout and the targets' weights are not all zero."
            )

    def sequences(self) -> Iterator[Sequence]:
        """Each row, or with resets, each piece of each row."""
        for row, length in enumerate(self.lengths):
            cuts = sorted({0, *np.flatnonzero(self.resets[row, :length]), length})
            for start, stop in pairwise(cuts):
                first = self.first[:, :, :, row].copy()
                first[:, :, :1] *= not self.resets[row, start]
                first[:, :, 1:] *= stop == length
                yield Sequence(self.x[row, start:stop], self.dy[row, start:stop], first)


def _check_fits(net: Network, rows: int, time: int) -> None:
    layer, cell = net.layer, net.layer.cell
    width = layer.num_layers * layer.output_size
    taped = 4 * (cell.states + cell.saved + 2) * width + 4 * layer.input_size
    taped += 0 if net.pooling else net.outputs
    one_row = (cell.states * (cell.slots + cell.states + 1) + 8) * width
    check_memory(
        net.itemsize * (time * (rows * taped + one_row) + 8 * net.weight_count),
        f"Inspecting {rows:,} rows of {time:,} steps",
        "Pass fewer rows, or shorter ones.",
    )
