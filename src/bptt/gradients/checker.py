"""Judge a hand-derived gradient by finite differences, which use the forward pass alone."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bptt.cells import Cell
from bptt.engines import get_engine
from bptt.gradients.batch import Batch
from bptt.gradients.methods import Method
from bptt.gradients.network import Network
from bptt.nn import Embedding, Module, Noise, Recurrent

ROWS, TIME = 2, 7
STEPS = (1e-5, 1e-7)  # The second is tried if the first fails, as it may have crossed a kink.
TOLERANCE = 1e-6
ROUNDING = 1e-14  # How well float64 knows a loss, as a share of its size.
MOST_ENTRIES, DIRECTIONS = 64, 8
JITTER = 1e-3  # Moves zero biases and states off a ReLU's kink, where no derivative exists.


@dataclass(frozen=True, repr=False)
class GradientReport:
    """Each gradient's largest error, as a share of its largest entry by finite differences."""

    subject: str
    errors: dict[str, float]

    @property
    def wrong(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= TOLERANCE]

    def __repr__(self) -> str:
        verdict = "disagrees with" if self.wrong else "agrees with"
        shown = self.wrong or list(self.errors)
        width = max(map(len, shown))
        lines = [f"  {n:{width}}  relative error {self.errors[n]:.0e}" for n in shown]
        return "\n".join([f"The gradient of {self.subject} {verdict} finite differences:", *lines])


class WrongGradient(AssertionError):
    """A gradient disagrees with finite differences. `report.wrong` names each one that does."""

    def __init__(self, report: GradientReport) -> None:
        super().__init__(report)
        self.report = report


def check_gradients(
    thing: Cell | Recurrent | Network,
    x: Any = None,
    targets: Any = None,
    method: Method | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> GradientReport:
    """Compare a cell's, a layer's or a network's gradients with central differences.

    It returns a report, or raises `WrongGradient`, which names the slots and weights at fault.
    The work is done on a float64 copy, with random data unless `x` and `targets` are given.
    The options are `lengths` and `resets`, and for a network, `state` and `weights`.
    """
    if not isinstance(thing, Cell | Recurrent | Network):
        raise TypeError(
            f"thing must be a bptt.Cell, a recurrent layer or a Network, not {thing!r}."
        )
    if not isinstance(thing, Network) and (targets is not None or method is not None):
        raise ValueError("targets and method need a loss: check bptt.Network(layer, outputs).")
    rng = np.random.default_rng(seed)
    if isinstance(thing, Cell):
        if x is not None or options:
            raise ValueError("A cell takes no sequences: check bptt.Recurrent(cell, ...) on them.")
        subject, found = thing.name, _check_cell(thing, rng)
    elif isinstance(thing, Recurrent):
        subject, found = repr(thing), _check_cell(thing.cell, rng)
        found |= _check_layer(_float64_copy(thing, rng), x, options, rng)
    else:
        subject = f"the {thing.layer.cell.name} network" + (f" by {method}" if method else "")
        found = _check_cell(thing.layer.cell, rng)
        found |= _check_network(_float64_copy(thing, rng), x, targets, method, options, rng)
    report = GradientReport(subject, found)
    if report.wrong:
        raise WrongGradient(report)
    return report


def finite_differences(module: Module, loss: Callable[[], float]) -> dict[str, np.ndarray]:
    """The gradient of `loss()` by each weight of a float64 module, one entry at a time."""
    start, found = module.state_dict(), {}

    def nudged(name: str, value: np.ndarray) -> float:
        module.load_state_dict({**start, name: value})
        return loss()

    for name, at in start.items():
        slopes = [_slope(partial(nudged, name), at, unit, STEPS[0]) for unit in _units(at)]
        found[name] = np.reshape(slopes, at.shape)
    module.load_state_dict(start)
    return found


def _units(like: np.ndarray) -> np.ndarray:
    return np.eye(like.size).reshape(like.size, *like.shape)


def _slope(loss: Callable[[Any], float], at: Any, along: Any, step: float) -> float:
    return (loss(at + step * along) - loss(at - step * along)) / (2 * step)


def _compare(
    loss: Callable[[dict], float], point: dict, gradients: dict, rng: np.random.Generator
) -> dict[str, float]:
    """Nudge each array of `point` in turn, and see whether `loss` moves as its gradient says."""
    size = abs(loss(point))
    if not np.isfinite(size):
        raise ValueError("The forward pass gives NaN or infinity, so it has no gradient to check.")

    def nudged(name: str, value: np.ndarray) -> float:
        return loss({**point, name: value})

    return {
        name: _compare_one(partial(nudged, name), at, gradients.get(name), max(size, 1.0), rng)
        for name, at in point.items()
    }


def _compare_one(
    loss: Callable, at: np.ndarray, gradient: Any, size: float, rng: np.random.Generator
) -> float:
    if gradient is None or np.shape(gradient) != at.shape:
        return np.inf
    if at.size <= MOST_ENTRIES:
        directions = _units(at)
    else:  # Each of these moves every entry, so a few of them miss none.
        directions = rng.normal(size=(DIRECTIONS, *at.shape)) / np.sqrt(at.size)
    claimed = np.array([np.vdot(gradient, along) for along in directions])
    errors = []
    for step in STEPS:
        measured = np.array([_slope(loss, at, along, step) for along in directions])
        difference, scale = (np.abs(v).max(initial=0) for v in (claimed - measured, measured))
        unresolved = ROUNDING * size / step  # A difference this small may be only rounding.
        errors.append(float(difference / max(scale, unresolved / TOLERANCE)))
        if errors[-1] <= TOLERANCE:
            return errors[-1]
    return errors[0]


def _check_cell(cell: Cell, rng: np.random.Generator) -> dict[str, float]:
    shape = 4, 8

    def filled(values: Any) -> tuple[np.ndarray, ...]:
        return tuple(value + np.zeros(shape) for value in values)

    # A few steps from zero reach states that the cell can really be in.
    previous = filled([0.0] * cell.states)
    for pre in 2 * rng.normal(size=(3, cell.slots, *shape)):
        previous = filled(cell.forward(tuple(pre), previous)[0])
    previous = tuple(value + JITTER * rng.random(shape) for value in previous)
    pre = tuple(2 * rng.normal(size=(cell.slots, *shape)))
    d_state = tuple(rng.normal(size=(cell.states, *shape)))
    names = [f"d_pre[{i}] ({name})" for i, name in enumerate(cell.slot_names)]
    names += [f"d_previous[{i}] ({name})" for i, name in enumerate(cell.state_names)]

    def loss(point: dict[str, np.ndarray]) -> float:
        values = filled(point.values())
        state, _ = cell.forward(values[: cell.slots], values[cell.slots :])
        return float(np.vdot(filled(state), d_state))

    state, saved = cell.forward(filled(pre), filled(previous))
    d_pre, d_previous = cell.backward(filled(d_state), filled(previous), state, saved)
    point = dict(zip(names, (*pre, *previous), strict=True))
    return _compare(loss, point, dict(zip(names, filled((*d_pre, *d_previous)), strict=True)), rng)


def _check_layer(
    layer: Recurrent, x: Any, options: dict, rng: np.random.Generator
) -> dict[str, float]:
    x = layer.checked_input(rng.normal(size=(ROWS, TIME, layer.input_size)) if x is None else x)
    shape = layer.cell.states, layer.num_layers * layer.directions, len(x), layer.hidden_size
    names, noise = [f"initial {name}" for name in layer.cell.state_names], Noise(0)
    reached = layer(rng.normal(size=(len(x), TIME, layer.input_size)))[1]
    first = np.reshape(reached, shape) + JITTER * rng.random(shape)
    dy, d_last = rng.normal(size=(*x.shape[:2], layer.output_size)), rng.normal(size=shape)

    def loss(point: dict[str, np.ndarray]) -> float:
        layer.load_state_dict({name: point[name] for name in layer.shapes})
        y, last = layer(point["x"], tuple(point[name] for name in names), noise=noise, **options)
        return float(np.vdot(y, dy) + np.vdot(last, d_last))

    tape = layer.forward(x, tuple(first), noise=noise, **options)[2]
    back = layer.backward(tape, dy, tuple(d_last))
    point = {**layer.state_dict(), "x": x, **dict(zip(names, first, strict=True))}
    d_first = dict(zip(names, np.reshape(back.state, shape), strict=True))
    return _compare(loss, point, {**back.weights, "x": back.x, **d_first}, rng)


def _check_network(
    net: Network, x: Any, targets: Any, method: Any, options: dict, rng: np.random.Generator
) -> dict[str, float]:
    x = _random_input(net, rng) if x is None else x
    if targets is None:
        shape = np.shape(x)[: 1 if net.pooling else 2]
        if net.loss_name == "cross_entropy":
            targets = rng.integers(net.outputs, size=shape)
        else:
            targets = rng.normal(size=(*shape, net.outputs))
    batch = net.checked(Batch(x, targets, noise=Noise(0), **options))

    def loss(weights: dict[str, np.ndarray]) -> float:
        net.load_state_dict(weights)
        return float(net.score(net.sweep(batch)[0], batch, backward=False)[0])

    grads = net.gradients(x, targets, method, noise=batch.noise, **options)[1]
    return _compare(loss, net.state_dict(), grads, rng)


def _random_input(net: Network, rng: np.random.Generator) -> np.ndarray:
    first = net.encoder or net.layer
    if isinstance(first, Embedding):
        return rng.integers(first.tokens, size=(ROWS, TIME))
    if not hasattr(first, "input_size"):
        raise ValueError(f"The input of a {type(first).__name__} cannot be made up: pass x.")
    return rng.normal(size=(ROWS, TIME, first.input_size))


def _float64_copy(module: Module, rng: np.random.Generator) -> Any:
    weights, copy = module.state_dict(), deepcopy(module)
    engine = get_engine("cpu") if module.engine.name == "gpu" else module.engine
    for _, part in copy._modules():
        vars(part).update(dtype="float64", engine=engine)  # Safe, as every weight is replaced next.
    copy.load_state_dict({k: w + JITTER * rng.normal(size=w.shape) for k, w in weights.items()})
    return copy
