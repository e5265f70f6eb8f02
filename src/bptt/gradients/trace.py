"""What the expanded sum and RTRL share: a forward pass, and each step's immediate derivatives."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bptt.engines import Array, Weights
from bptt.engines.host_memory import check_memory
from bptt.gradients.batch import Batch
from bptt.gradients.jacobians import Jacobians
from bptt.nn.recurrent import weight_names

if TYPE_CHECKING:
    from bptt.gradients.network import Network

MOST_BYTES = 2e9  # Well before this, a method that rewrites all it holds at each step is too slow.


def check_one_forward_layer(method: str, net: "Network") -> None:
    layer = net.layer
    if layer.num_layers > 1 or layer.bidirectional:
        given = "a bidirectional one" if layer.bidirectional else f"a stack of {layer.num_layers}"
        raise ValueError(
            f"{method} serves one forward layer, not {given}. "
            "Use Full(), which gives the same gradient for any network."
        )


def check_fits(net: "Network", numbers: float, what: str, remedy: str) -> None:
    needed = numbers * net.itemsize
    if needed > MOST_BYTES:
        raise ValueError(
            f"{what}, which needs about {needed / 1e9:,.1f} GB of memory; "
            f"the limit is {MOST_BYTES / 1e9:.0f} GB. {remedy}"
        )
    check_memory(needed, f"{what}, which", remedy)


class Trace:
    """A checked batch, run forward through a network of one forward layer."""

    def __init__(self, net: "Network", batch: Batch) -> None:
        self.net, to_numpy, noise = net, net.engine.to_numpy, batch.noise
        given = batch.state, batch.lengths, batch.resets
        x, self._encoder_tape = net.encode(batch.x, noise, lazy=False)
        self.y, self.state, tape = net.layer.forward(x, *given, noise is not None, noise)
        self.jacobians = Jacobians(tape, 0, *given)
        self.x = self.without_padding(x)
        self._U = to_numpy(net.layer.layer_weights(0)[0].input)
        self._kept = [to_numpy(mask) for mask in tape.layers[0].weight_masks]

    def without_padding(self, values: Array) -> np.ndarray:
        return np.where(self.jacobians.live[..., None], self.net.engine.to_numpy(values), 0)

    def immediate(self, t: int, d_pre: np.ndarray, by_row: bool = False) -> dict[str, np.ndarray]:
        """The layer's weight gradients through their use at step t alone: d x_t^T, d h_{t-1}^T, d.

        `d_pre` is (..., batch, slots, hidden). The batch is summed over unless `by_row` is set.
        """
        cell, row = self.jacobians.cell, "b" if by_row else ""
        d_input, d_hidden = _blocks(d_pre, cell.input_slots), _blocks(d_pre, cell.hidden_slots)
        grads = Weights(
            np.einsum(f"...bi,bj->...{row}ij", d_input, self.x[:, t]),
            np.einsum(f"...bi,bj->...{row}ij", d_hidden, self.jacobians.previous[:, t, 0]),
            *(d if by_row else d.sum(axis=-2) for d in (d_input, d_hidden)),
        )
        for mask in self._kept:
            grads = grads._replace(hidden=grads.hidden * mask)
        named = zip(weight_names(0, 0), grads, strict=True)
        return {name: gradient for name, gradient in named if name in self.net.layer.shapes}

    def d_x(self, d_pre: np.ndarray) -> np.ndarray:
        """U^T d, the gradient of the layer's input."""
        return _blocks(d_pre, self.jacobians.cell.input_slots) @ self._U

    def through_encoder(self, dx: np.ndarray) -> dict[str, np.ndarray]:
        """The gradients of the weights that the encoder uses, from that of its output."""
        net, engine = self.net, self.net.engine
        tied: dict[str, Any] = {}
        if net.tied:
            tied["readout.weight"] = engine.zeros(net.readout.shapes["weight"], net.dtype)
        grads = net.with_encoder_gradients(tied, self._encoder_tape, engine.asarray(dx, net.dtype))
        return {name: engine.to_numpy(gradient) for name, gradient in grads.items()}


def _blocks(d_pre: np.ndarray, slots: tuple[int, ...]) -> np.ndarray:
    """The gradient of each block of a weight matrix's product, end to end."""
    return np.concatenate([d_pre[..., slot, :] for slot in slots], axis=-1)


def zero_gradients(net: "Network") -> dict[str, Array]:
    return {name: net.engine.zeros(shape, net.dtype) for name, shape in net.weight_shapes.items()}


def on_engine(net: "Network", arrays: dict[str, np.ndarray]) -> dict[str, Array]:
    return {name: net.engine.asarray(array, net.dtype) for name, array in arrays.items()}
