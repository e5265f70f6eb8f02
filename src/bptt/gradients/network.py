"""Encoder, recurrent layer, pooling, readout and loss, as one differentiable whole."""

import math
from functools import partial
from typing import Any

import numpy as np

from bptt.engines import Array
from bptt.gradients import batch_checks
from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.methods import Full, Method
from bptt.nn import Embedding, Linear, Module, Noise, Pooling, Recurrent, checks, losses
from bptt.nn.dropout import locked_dropout, masked

LOSSES: dict[str, Any] = {
    "cross_entropy": losses.cross_entropy,
    "mse": losses.squared_error,
    "mae": losses.absolute_error,
}


class Network(Module):
    """x -> encoder -> layer -> pooling -> readout -> loss. The encoder and pooling are optional.

    An encoder is a `Module` with an `output_size`, `forward(x, noise) -> (encoded, tape)` and
    `backward(tape, d_encoded) -> Gradients`, which treats each step on its own: an `Embedding` or
    a `Linear`, say. With `tied` set, x holds tokens and the readout's weight embeds them.
    `pooling` names one or more of "last", "mean" and "max"; there is then one target a row.
    `input_dropout` and `dropout` act before and after the layer, with one mask for all steps.
    """

    def __init__(
        self,
        layer: Recurrent,
        outputs: int,
        loss: str = "cross_entropy",
        *,
        encoder: Any = None,
        pooling: str | tuple[str, ...] | None = None,
        tied: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        if not isinstance(layer, Recurrent):
            raise TypeError(f"layer must be a recurrent layer, such as bptt.LSTM, not {layer!r}.")
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}, not {loss!r}.")
        super().__init__(layer.dtype, layer.engine.name, layer.seed)
        self.layer, self.loss_name, self.tied = layer, loss, tied
        self.outputs = checks.whole_number("outputs", outputs)
        self.input_dropout = checks.fraction("input_dropout", input_dropout)
        self.dropout = checks.fraction("dropout", dropout)
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)
        kinds = (pooling,) if isinstance(pooling, str) else pooling
        self.pooling = None if kinds is None else Pooling(*kinds)
        features = layer.output_size * len(kinds or "1")
        self.readout = Linear(features, outputs, self.dtype, self.engine.name, self.seed)
        if tied:
            if encoder is not None:
                raise ValueError("A tied network makes its own embedding: pass no encoder.")
            encoder = Embedding(outputs, features, self.dtype, self.engine.name, 0, self.readout)
        self.encoder, self.parts = encoder, {"": layer, "readout.": self.readout}
        if encoder is not None:
            self.parts["encoder."] = encoder
            gives = encoder.output_size, encoder.dtype, encoder.engine.name
            takes = layer.input_size, layer.dtype, layer.engine.name
            if gives != takes:
                raise ValueError(
                    f"The layer takes (size, dtype, engine) {takes}, but the encoder gives {gives}."
                )

    def __call__(
        self, x: Any, state: Any = None, lengths: Any = None, resets: Any = None
    ) -> tuple[Array, Any]:
        """The readout's outputs z, before any softmax, and the last state."""
        x, lengths = batch_checks.checked_input(self, x, lengths)
        y, state = self.layer(self.encode(x, None)[0], state, lengths, resets)
        if self.pooling:
            y, _ = self.pooling.forward(self.layer, y, lengths)
        return self.readout(y), state

    def gradients(
        self,
        x: Any,
        targets: Any,
        method: Method | None = None,
        *,
        state: Any = None,
        lengths: Any = None,
        resets: Any = None,
        weights: Any = None,
        training: bool = True,
        noise: Noise | None = None,
        return_state: bool = False,
    ) -> tuple[Any, ...]:
        """The loss, summed over rows and steps, and its gradient by `method`, `Full()` by default.

        With `return_state`, the last state comes third. See `Batch` for the other arguments.
        """
        if not isinstance(method := Full() if method is None else method, Method):
            raise TypeError(f"method must be an object such as bptt.Full(), not {method!r}.")
        noise = (noise or self.layer.next_noise()) if training else None
        batch = self.checked(Batch(x, targets, state, lengths, resets, weights, noise))
        loss, grads, state, _ = method.run(self, batch)
        return (float(loss), grads, state) if return_state else (float(loss), grads)

    def loss(self, x: Any, targets: Any, *, return_state: bool = False, **options: Any) -> Any:
        """The summed loss alone, with no dropout. The options are the fields of `Batch`."""
        batch = self.checked(Batch(x, targets, **options))
        y, state = self.sweep(batch)
        loss = float(self.score(y, batch, backward=False)[0])
        return (loss, state) if return_state else loss

    def sweep(self, batch: Batch) -> tuple[Array, Any]:
        """The layer's outputs and last state for a checked batch, with no tape."""
        x = self.encode(batch.x, batch.noise)[0]
        return self.layer(x, batch.state, batch.lengths, batch.resets, batch.noise)

    def backpropagate(self, batch: Batch, d_state: Any = None, score: Any = None) -> Outcome:
        """Forward, then backward, through a checked batch. `d_state` comes from later steps.

        A function given as `score` stands in for the method of that name.
        """
        x, encoder_tape = self.encode(batch.x, batch.noise)
        y, state, tape = self.layer.forward(
            x, batch.state, batch.lengths, batch.resets, batch.noise is not None, batch.noise
        )
        loss, dy, readout_grads = (score or self.score)(y, batch)
        back = self.layer.backward(tape, dy, d_state)
        grads = self.with_encoder_gradients({**back.weights, **readout_grads}, encoder_tape, back.x)
        return Outcome(loss, grads, state, back.state)

    def encode(self, x: Array, noise: Noise | None, lazy: bool = True) -> tuple[Any, Any]:
        """The layer's input, and a tape. If `lazy`, tokens may come as a `Lookup`, not an array."""
        tape = None
        if isinstance(self.encoder, Embedding):
            x, tape = self.encoder.forward(x, noise, lazy and not (noise and self.input_dropout))
        elif self.encoder is not None:
            x, tape = self.encoder.forward(x, noise)
        x, mask = locked_dropout(self, x, noise, "input", self.input_dropout)
        return x, (tape, mask)

    def with_encoder_gradients(self, grads: dict[str, Array], tape: Any, dx: Array) -> dict:
        """The backward of `encode`, added to the gradients of the layer and the readout."""
        if self.encoder is None:
            return grads
        own = self.encoder.backward(tape[0], masked(dx, tape[1])).weights
        if self.tied:
            grads["readout.weight"] += own["weight"]
            return grads
        return {**grads, **{f"encoder.{name}": gradient for name, gradient in own.items()}}

    def score(self, y: Array, batch: Batch, backward: bool = True) -> tuple[Any, Any, Any]:
        """The loss of the layer's outputs, and if `backward`, dL/dy and the readout's gradient."""
        if not self.pooling:
            return self.read_out(y, batch, backward)
        features, tape = self.pooling.forward(self.layer, y, batch.lengths)
        loss, d_features, grads = self.read_out(features, batch, backward)
        dy = self.pooling.backward(self.layer, tape, d_features) if backward else None
        return loss, dy, grads

    def read_out(
        self, features: Array, batch: Batch, backward: bool = True
    ) -> tuple[Any, Any, Any]:
        """As `score`, but from what the readout sees: the outputs after any pooling."""
        counted, targets, weights = None, batch.targets, batch.weights
        if not self.pooling and batch.lengths is not None:
            # Found on the host: a mask would make a GPU stop and count, at each use.
            real = np.nonzero(np.arange(features.shape[1]) < batch.lengths[:, None])
            counted = tuple(self.engine.asarray(real, "int64"))
        features, mask = locked_dropout(self, features, batch.noise, "output", self.dropout)
        shape, axes = tuple(features.shape), features.ndim - 1

        def positions(array: Array) -> Array:
            return array.reshape(-1, *array.shape[axes:]) if counted is None else array[counted]

        z, readout_tape = self.readout.forward(positions(features))
        weights = (
            self.engine.zeros((len(z),), self.dtype) + 1 if weights is None else positions(weights)
        )
        measure = LOSSES[self.loss_name]
        if self.loss_name == "cross_entropy":
            measure = partial(measure, smoothing=self.label_smoothing)
        loss, dz = measure(self.engine, z, positions(targets), weights)
        if not backward:
            return loss, None, None

        back = self.readout.backward(readout_tape, dz)
        if counted is None:
            dy = back.x.reshape(shape)
        else:
            dy = self.engine.zeros(shape, self.dtype)
            dy[counted] = back.x
        if mask is not None:
            dy *= mask
        return loss, dy, {f"readout.{name}": gradient for name, gradient in back.weights.items()}

    def checked(self, batch: Batch) -> Batch:
        """The batch as the engine's arrays, with a weight for each position, or a clear error."""
        x, lengths = batch_checks.checked_input(self, batch.x, batch.lengths)
        resets = checks.reset_marks(self.engine, batch.resets, *x.shape[:2])
        shape = tuple(x.shape[: 1 if self.pooling else 2])
        weights = batch_checks.checked_weights(self, batch.weights, shape)
        targets = batch_checks.checked_targets(
            self, batch.targets, shape, None if self.pooling else lengths
        )
        return Batch(x, targets, batch.state, lengths, resets, weights, batch.noise)

    def count(self, batch: Batch) -> float:
        """The total weight of a checked batch's targets: the summed loss over this is the mean."""
        shape, weights = batch.x.shape[: 1 if self.pooling else 2], batch.weights
        lengths = None if self.pooling else batch.lengths
        each = 1 if self.loss_name == "cross_entropy" else self.outputs
        if weights is None:
            return float(each * (math.prod(shape) if lengths is None else lengths.sum()))
        total = float(batch_checks.blank_padding(self, weights, lengths).sum())
        return total * each if weights.ndim == len(shape) else total
