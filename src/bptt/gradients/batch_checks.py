"""Checks on what callers pass to a `Network`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bptt.engines import Array
from bptt.nn import checks
from bptt.nn.pooling import real_steps

if TYPE_CHECKING:
    from bptt.gradients.network import Network


def _on_engine(net: "Network", name: str, values: Any) -> Array:
    """Whole numbers as int64, since they may be tokens or classes, and others as floats."""
    if not net.engine.owns(values) and not isinstance(values, np.ndarray):
        checks.real_array(net.engine, name, values, net.dtype)
        values = np.asarray(values)
    whole = checks.holds_integers(values)
    return checks.real_array(net.engine, name, values, "int64" if whole else net.dtype)


def blank_padding(net: "Network", array: Array, lengths: np.ndarray | None) -> Array:
    if lengths is None:
        return array
    real = real_steps(net.engine, lengths, array.shape[1])
    return net.engine.xp.where(real.reshape(*real.shape, *[1] * (array.ndim - 2)), array, 0)


def checked_input(net: "Network", x: Any, lengths: Any) -> tuple[Array, np.ndarray | None]:
    if net.encoder is None:
        x = net.layer.checked_input(x)
        return x, checks.row_lengths(net.engine, lengths, *x.shape[:2])
    x = _on_engine(net, "x", x)
    if x.ndim < 2:
        raise ValueError(
            f"x must have shape (batch, time, ...), not {tuple(x.shape)}. "
            "If this is one sequence, pass x[None]."
        )
    lengths = checks.row_lengths(net.engine, lengths, *x.shape[:2])
    return blank_padding(net, x, lengths), lengths  # An encoder knows nothing of lengths.


def checked_targets(net: "Network", targets: Any, shape: tuple[int, ...], lengths: Any) -> Array:
    targets, classifies = _on_engine(net, "targets", targets), net.loss_name == "cross_entropy"
    if targets.shape == shape and classifies:
        targets = blank_padding(net, targets, lengths)
        return checks.indices(net.engine, "Target classes", targets, net.outputs)
    if targets.shape == shape and net.outputs == 1:
        targets = targets[..., None]
    if targets.shape != (*shape, net.outputs):
        classes = f"{shape} for classes, or " if classifies else ""
        raise ValueError(
            f"targets must have shape {classes}{(*shape, net.outputs)} for a value of each "
            f"output, not {tuple(targets.shape)}."
        )
    return net.engine.asarray(targets, net.dtype)


def checked_weights(net: "Network", weights: Any, shape: tuple[int, ...]) -> Array | None:
    if weights is None:
        return None
    weights = checks.real_array(net.engine, "weights", weights, net.dtype)
    allowed = {shape[:1], shape}
    if net.loss_name != "cross_entropy":
        allowed.add((*shape, net.outputs))
    if tuple(weights.shape) not in allowed:
        shapes = " or ".join(map(str, sorted(allowed)))
        raise ValueError(f"weights must have shape {shapes}, not {tuple(weights.shape)}.")
    by_row = weights.ndim < len(shape)
    return net.engine.xp.broadcast_to(weights[:, None], shape) if by_row else weights
