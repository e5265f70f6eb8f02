"""Real-time recurrent learning: the gradient by a recursion that runs forward in time."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bptt.engines import Array
from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.methods import Method, add_gradients
from bptt.gradients.trace import (
    Trace,
    check_fits,
    check_one_forward_layer,
    on_engine,
    zero_gradients,
)

if TYPE_CHECKING:
    from bptt.gradients.network import Network

COPIES_OF_SENSITIVITIES = 3  # The old, the new, and the immediate derivative.


@dataclass(frozen=True)
class RTRL(Method):
    """S_t = d+s_t/dW + J_t S_{t-1},   dL/dW = sum_t (dL_t/ds_t) S_t,   with S_t = ds_t/dW.

    It keeps no history, but a step costs O(hidden^4). It serves one forward layer, of any cell.
    """

    def run(self, net: "Network", batch: Batch) -> Outcome:
        stream = Stream(net, batch.state)
        stream.check(len(batch.x))
        grads, loss = zero_gradients(net), 0.0
        if not batch.x.shape[1]:  # With no steps there is only the first state to return.
            return net.backpropagate(batch)
        if net.pooling:  # The one loss is known only at the end, so a first sweep finds dL/dy.
            loss, dy, readout_grads = net.score(net.sweep(batch)[0], batch)
            add_gradients(grads, readout_grads)
            batch = batch._replace(targets=None, weights=None)
        for t in range(batch.x.shape[1]):
            step = batch.steps(t, t + 1, stream.state)
            if net.pooling:
                add_gradients(grads, stream.gradients(stream.advance(step), dy[:, t : t + 1]))
            else:
                loss += stream.learn(step, grads)
        return Outcome(loss, grads, stream.state)

    def online(self, net: "Network", state: Any = None) -> "Stream":
        """A stream whose `step` gives each step's gradient as it arrives, in constant memory."""
        if net.pooling:
            raise ValueError(
                "Online learning needs a loss at each step, but a pooled network has one at the "
                "end. Build the network without pooling."
            )
        stream = Stream(net, state)
        stream.check(1)
        return stream


class Stream:
    """The state, and its `sensitivities` to each weight: (batch, states * hidden, weight's size).

    If the weights change between steps, the sensitivities still hold the old weights' Jacobians,
    so the gradient is exact only as the rate goes to zero. That is the usual online algorithm.
    """

    def __init__(self, net: "Network", state: Any) -> None:
        self.net, self.state = net, state
        self.sensitivities: dict[str, np.ndarray] = {}

    def step(
        self, x_t: Any, targets_t: Any, resets: Any = None, weights: Any = None
    ) -> tuple[float, dict[str, Array]]:
        """This step's loss, summed over the rows, and its gradient through all earlier steps.

        The arguments are those of `Network.gradients` without the time axis. There is no dropout.
        """
        x, targets, resets, weights = (
            _as_one_step(self.net, values) for values in (x_t, targets_t, resets, weights)
        )
        step = self.net.checked(Batch(x, targets, self.state, resets=resets, weights=weights))
        if not self.sensitivities:  # Later steps need no more memory than the first.
            self.check(len(step.x))
        grads = zero_gradients(self.net)
        return self.learn(step, grads), grads

    def learn(self, step: Batch, grads: dict[str, Array]) -> float:
        """Take a checked batch of one step, add its gradient to `grads`, and return its loss."""
        trace = self.advance(step)
        loss, dy, readout_grads = self.net.score(trace.y, step)
        add_gradients(grads, self.gradients(trace, dy))
        add_gradients(grads, readout_grads)
        return float(loss)

    def advance(self, step: Batch) -> Trace:
        """S_t = d+s_t/dW + J_t S_{t-1}."""
        trace = Trace(self.net, step)
        J = trace.jacobians.wrt_previous(0)
        for name, S in _immediate_derivatives(trace).items():
            if name in self.sensitivities:
                S += J @ self.sensitivities[name]
            self.sensitivities[name] = S
        self.state = trace.state
        return trace

    def gradients(self, trace: Trace, dy: Array) -> dict[str, Array]:
        """(dL_t/ds_t) S_t. The loss reads only h, the first rows of the state."""
        dh, shapes = trace.without_padding(dy), self.net.weight_shapes
        grads = {
            name: (dh @ S[:, : dh.shape[2]]).sum(axis=0).reshape(shapes[name])
            for name, S in self.sensitivities.items()
        }
        return on_engine(self.net, grads)

    def check(self, rows: int) -> None:
        net, layer = self.net, self.net.layer
        check_one_forward_layer("RTRL", net)
        size = layer.cell.states * layer.hidden_size
        weights = sum(
            math.prod(shape)
            for name, shape in net.weight_shapes.items()
            if not name.startswith("readout.") or (net.tied and name == "readout.weight")
        )
        each = COPIES_OF_SENSITIVITIES * size + (layer.input_size if net.encoder else 0)
        check_fits(
            net,
            rows * weights * each,
            f"RTRL keeps the derivative of each of {rows:,} x {size:,} state values "
            f"by each of {weights:,} weights",
            "Use a smaller layer or batch, or Truncated(steps), whose memory is constant too.",
        )


def _immediate_derivatives(trace: Trace) -> dict[str, np.ndarray]:
    """d+s_t/dW for each weight that s_t depends on: with s_{t-1} held fixed."""
    jacobians, (rows, _, inputs) = trace.jacobians, trace.x.shape
    wrt_pre = jacobians.wrt_pre(0)
    size = wrt_pre.shape[1]
    d_pre = wrt_pre.reshape(rows, size, jacobians.cell.slots, jacobians.hidden).swapaxes(0, 1)
    found = {
        name: d.swapaxes(0, 1).reshape(rows, size, math.prod(d.shape[2:]))
        for name, d in trace.immediate(0, d_pre, by_row=True).items()
    }
    if trace.net.encoder is not None and rows:
        # ds/dE = (ds/dx) (dx/dE), and the encoder's backward on unit vectors gives dx/dE.
        units = [trace.through_encoder(_unit(trace.x, i)) for i in range(trace.x.size)]
        wrt_x = trace.d_x(d_pre).swapaxes(0, 1)
        for name in units[0]:
            found[name] = wrt_x @ np.array([u[name] for u in units]).reshape(rows, inputs, -1)
    return found


def _unit(like: np.ndarray, index: int) -> np.ndarray:
    unit = np.zeros_like(like)
    unit.flat[index] = 1
    return unit


def _as_one_step(net: "Network", values: Any) -> np.ndarray | None:
    if values is None:
        return None
    values = net.engine.to_numpy(values)
    if not values.ndim:
        raise ValueError(
            f"Each argument of a step needs a batch axis: for one stream, pass [{values}]."
        )
    return values[:, None]
