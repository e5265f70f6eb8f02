"""The gradient as a sum of Jacobian products, one for each pair of steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.methods import Method, add_gradients
from bptt.gradients.trace import (
    Trace,
    check_fits,
    check_one_forward_layer,
    on_engine,
    zero_gradients,
)
from bptt.nn.checks import whole_number

if TYPE_CHECKING:
    from bptt.gradients.network import Network

MOST_WORK = 1e12  # Multiply-adds: minutes of work.
WORK_PER_TERM = 1000  # What a term costs, however small the layer.


@dataclass(frozen=True)
class Expanded(Method):
    """dL/dW = sum_t sum_{k<=t} C[t,k],   C[t,k] = (dL_t/ds_t) J_t ... J_{k+1} (d+s_k/dW).

    C[t,k] is what the loss at step t teaches W through its use at step k. With a `window`, only
    the terms with t - k < window are kept. It serves one forward layer, of any cell.
    """

    window: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            whole_number("window", self.window)

    def run(self, net: "Network", batch: Batch) -> Outcome:
        self._check(net, *batch.x.shape[:2])
        trace, grads = Trace(net, batch), zero_gradients(net)
        loss, dy, readout_grads = net.score(trace.y, batch)
        dx = np.zeros_like(trace.x)
        for k, d_pre in self._products(trace, dy):
            d = d_pre.sum(axis=0)  # Over t.
            add_gradients(grads, on_engine(net, trace.immediate(k, d)))
            dx[:, k] = trace.d_x(d)
        add_gradients(grads, readout_grads)
        add_gradients(grads, on_engine(net, trace.through_encoder(dx)))
        return Outcome(loss, grads, trace.state)

    def terms(self, net: "Network", x: Any, targets: Any, **options: Any) -> dict[str, np.ndarray]:
        """C[t,k] for each weight of the layer: (time, time, *its shape), summed over the rows.

        Steps count from 0, and a term is zero if k > t or if it lies outside the window. The
        options are the fields of `Batch`, so there is no dropout unless `noise` is given.
        """
        batch = net.checked(Batch(x, targets, **options))
        (rows, time), shapes = batch.x.shape[:2], net.layer.shapes
        self._check(net, rows, time)
        weights = net.layer.weight_count
        what = f"The terms are {time:,} x {time:,} copies of the layer's {weights:,} weights"
        check_fits(net, time * time * weights, what, "Use fewer steps or a smaller layer.")
        trace = Trace(net, batch)
        terms = {name: np.zeros((time, time, *s), trace.x.dtype) for name, s in shapes.items()}
        for k, d_pre in self._products(trace, net.score(trace.y, batch)[1]):
            for name, column in trace.immediate(k, d_pre).items():
                terms[name][k : k + len(d_pre), k] = column
        return terms

    def _products(self, trace: Trace, dy: Any) -> Iterator[tuple[int, np.ndarray]]:
        """For each k, from the last: dL_t/dpre_k for t = k, k + 1, ... along the first axis."""
        jacobians = trace.jacobians
        time = jacobians.live.shape[1]
        reached = np.zeros_like(jacobians.previous.swapaxes(0, 1))  # Row t holds dL_t/ds_k.
        reached[:, :, 0] = trace.without_padding(dy).swapaxes(0, 1)
        for k in reversed(range(time)):
            losses = slice(k, k + (self.window or time))
            d_pre, reached[losses] = jacobians.pull(k, reached[losses])  # One more factor, J_k.
            yield k, d_pre

    def _check(self, net: "Network", rows: int, time: int) -> None:
        check_one_forward_layer("Expanded", net)
        layer, cell = net.layer, net.layer.cell
        values = cell.states * (cell.slots + cell.states + 6) + 4 * cell.saved + 3 * cell.slots
        what = f"Expanded keeps the Jacobians of {rows:,} rows of {time:,} steps"
        remedy = "Use fewer of either, or Checkpointed(), which gives the same gradient."
        check_fits(net, rows * time * (values * layer.hidden_size + layer.input_size), what, remedy)
        window = min(self.window or time, time)
        terms = rows * (time * window - window * (window - 1) // 2)
        if terms * (math.prod(layer.shapes["weight_hh_l0"]) + WORK_PER_TERM) > MOST_WORK:
            raise ValueError(
                f"Expanded multiplies out a term for each pair of steps, and {rows:,} rows of "
                f"{time:,} steps have too many: {terms:,}. Use a short window, such as "
                "Expanded(window=20), or Full(), which gives the same sum in one pass."
            )
