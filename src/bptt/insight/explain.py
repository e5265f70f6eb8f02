"""One gradient of a tiny Elman network, worked through with the numbers that the library finds."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bptt.cells import Values, elman
from bptt.gradients import RTRL, Batch, Expanded, Network
from bptt.gradients.checker import finite_differences
from bptt.gradients.jacobians import Jacobians
from bptt.nn import Recurrent, checks, cross_entropy
from bptt.training import SGD

COLUMNS, LABEL_COLUMNS, NUMBER_COLUMNS = 79, 26, 9
LARGEST = 16
LETTERS = {
    "U": "weight_ih_l0",
    "W": "weight_hh_l0",
    "b_h": "bias_ih_l0",
    "V": "readout.weight",
    "b_y": "readout.bias",
}
SECOND_BIAS = "bias_hh_l0"  # A layer has PyTorch's two. Held at zero, it leaves the one b_h.

Lines = Iterator[str]


def explain(
    steps: int = 4, hidden: int = 3, inputs: int = 2, classes: int = 2, seed: int = 0
) -> str:
    """The walk-through, as text of under 80 columns."""
    net, batch = _tiny_problem(steps, hidden, inputs, classes, seed)
    parts = _network, _forward, _backward, _gradients, _three_ways, _descent
    text = "\n".join(line for part in parts for line in part(net, batch))
    return text.strip().replace("\n\n\n", "\n\n")


def _tiny_problem(
    steps: int, hidden: int, inputs: int, classes: int, seed: int
) -> tuple[Network, Batch]:
    """Weights and inputs have one decimal, so that a reader can repeat any line by hand."""
    for name, size in {
        "steps": steps,
        "hidden": hidden,
        "inputs": inputs,
        "classes": classes,
    }.items():
        if checks.whole_number(name, size, least=2 if name == "classes" else 1) > LARGEST:
            raise ValueError(
                f"{name} must be at most {LARGEST}, since every number is printed, not {size}. "
                "For a model of real size, use `bptt inspect`."
            )
    rng, plain = np.random.default_rng(checks.whole_number("seed", seed, least=0)), elman()

    def saving_a(pre: Values, previous: Values) -> tuple[Values, Values]:
        return plain.forward(pre, previous)[0], pre

    cell = replace(plain, forward=saving_a, saved_names=("a",))
    net = Network(Recurrent(cell, inputs, hidden, dtype="float64", engine="reference"), classes)
    weights = {k: rng.uniform(-1, 1, shape).round(1) for k, shape in net.weight_shapes.items()}
    net.load_state_dict(weights | {SECOND_BIAS: np.zeros(hidden)})
    x = rng.uniform(-1, 1, (1, steps, inputs)).round(1)
    return net, net.checked(Batch(x, rng.integers(classes, size=(1, steps))))


def _network(net: Network, batch: Batch) -> Lines:
    yield from _heading("1. The network")
    yield "    a_t = U x_t + W h_{t-1} + b_h     h_t = tanh(a_t)     h_0 = 0"
    yield "    z_t = V h_t + b_y                 o_t = softmax(z_t)"
    yield from _prose("The same five weights serve at every step. They are drawn at random:")
    for letter, name in LETTERS.items():
        yield from _numbers(letter, net.weights[name])


def _forward(net: Network, batch: Batch) -> Lines:
    engine, ones = net.engine, np.ones(batch.x.shape[1])
    values, z = net.layer.forward(batch.x)[2].values(), net(batch.x)[0][0]
    o = z.copy()
    engine.softmax(o, ones)
    yield from _heading("2. Forward, from the first step to the last")
    yield "    L_t = -ln o_t[target]             L = sum_t L_t"
    for t, only_t in enumerate(np.diag(ones)):
        yield from ("", f"  Step {t + 1}: the target is class {batch.targets[0, t] + 1}")
        loss = net.loss(batch.x, batch.targets, weights=only_t[None])
        found = batch.x[0, t], values["a"][0, t], values["h"][0, t], z[t], o[t], loss
        for letter, value in zip("xahzoL", found, strict=True):
            yield from _numbers(f"{letter}_{t + 1}", value)
    yield from _prose(f"The loss, summed over the steps, is L = {_loss(net, batch):.4f}.")


def _backward(net: Network, batch: Batch) -> Lines:
    y, _, tape = net.layer.forward(batch.x)
    jacobians, own_output, steps = Jacobians(tape), net.score(y, batch)[1][0], y.shape[1]
    dz = cross_entropy(net.engine, net.readout(y[0]), batch.targets[0], np.ones(steps))[1]
    yield from _heading("3. Backward, from the last step to the first")
    yield "    d_t = dL/da_t = (1 - h_t^2) * (V^T (o_t - p_t) + W^T d_{t+1})"
    yield from _prose(
        "p_t is the target, one-hot. h_t reaches the loss by two roads, its own output and the "
        "next step. Their gradients add, and then pass through the slope of tanh."
    )
    next_step = np.zeros((1, 1, y.shape[2]))
    for t in range(steps, 0, -1):
        d, earlier = jacobians.pull(t - 1, own_output[t - 1] + next_step)
        yield f"  Step {t}" + (": nothing follows it" if t == steps else "")
        yield from _numbers(f"o_{t} - p_{t}", dz[t - 1])
        yield from _numbers(f"output: V^T (o_{t} - p_{t})", own_output[t - 1])
        yield from _numbers(f"next step: W^T d_{t + 1}", next_step[0])
        yield from _numbers(f"slope: 1 - h_{t}^2", jacobians.by_pre[0, t - 1, 0])
        yield from _numbers(f"d_{t}", d[0])
        yield from [""] * (t > 1)
        next_step = earlier


def _gradients(net: Network, batch: Batch) -> Lines:
    sums = "d_t x_t^T", "d_t h_{t-1}^T", "d_t", "(o_t - p_t) h_t^T", "(o_t - p_t)"
    grads = net.gradients(batch.x, batch.targets)[1]
    yield from _heading("4. The five gradients")
    yield "A weight is used at every step, so its gradient is a sum over the steps."
    for (letter, name), term in zip(LETTERS.items(), sums, strict=True):
        yield from ("", f"  dL/d{letter} = sum_t {term}")
        yield from _numbers("", grads[name])


def _three_ways(net: Network, batch: Batch) -> Lines:
    x, targets, W = batch.x, batch.targets, LETTERS["W"]
    yield from _heading("5. One gradient, three ways")
    yield from _prose(
        "The expanded sum splits dL/dW into terms C[t,k]: what the loss at step t teaches W "
        "through its use at step k. Here they are for W's first entry, with a column for each "
        "k up to t. The first column is zero, because h_0 is."
    )
    for t, row in enumerate(Expanded().terms(net, x, targets)[W][:, :, 0, 0], 1):
        yield from _numbers(f"C[{t},k]", row[:t])
    yield from _prose(
        "RTRL carries dh_t/dW forward in time, so it has each row's sum as soon as step t is over:"
    )
    stream = RTRL().online(net)
    by_step = [stream.step(x[:, t], targets[:, t])[1][W][0, 0] for t in range(x.shape[1])]
    yield from _numbers("dL_t/dW, t = 1, 2, ...", by_step)
    yield from _prose(
        "Finite differences use no derivative at all: they nudge each weight, and watch the loss."
    )
    found = {
        "backward recursion": (full := net.gradients(x, targets)[1]),
        "expanded sum": net.gradients(x, targets, Expanded())[1],
        "RTRL": net.gradients(x, targets, RTRL())[1],
        "finite differences": finite_differences(net, lambda: _loss(net, batch)),
    }
    yield f"{'':22}{'first entry of dL/dW':>22}    largest gap in any gradient"
    for way, grads in found.items():
        gap = max(np.abs(grads[name] - full[name]).max() for name in full)
        yield f"  {way:20}{grads[W][0, 0]:22.8f}" + ("" if grads is full else f"    {gap:.0e}")


def _descent(net: Network, batch: Batch) -> Lines:
    before, grads = net.gradients(batch.x, batch.targets)
    start, rate = net.state_dict(), 0.1
    grads[SECOND_BIAS][:] = 0
    for _ in range(30):  # The gradient holds only nearby, so too long a step may overshoot.
        net.load_state_dict(start)
        SGD(net, rate := rate / 2).step(grads)
        if (after := _loss(net, batch)) < before:
            break
    yield from _heading("6. One step of gradient descent")
    yield from (f"    theta <- theta - {rate:.3g} * dL/dtheta, for each of the five", "")
    for letter, name in LETTERS.items():
        yield from _numbers(letter, net.weights[name])
    yield from ("", f"The loss falls from {before:.4f} to {after:.4f}.")


def _loss(net: Network, batch: Batch) -> float:
    return net.loss(batch.x, batch.targets)


def _heading(title: str) -> list[str]:
    return ["", title, "-" * len(title)]


def _prose(text: str) -> list[str]:
    return ["", *textwrap.wrap(text, COLUMNS), ""]


def _numbers(label: str, values: Any) -> Lines:
    """A number, vector or matrix. A long row goes on after dots on the next line."""
    for row in np.atleast_2d(values):
        shown = [f" {value:z{NUMBER_COLUMNS - 1}.4f}" for value in row]
        line, label = f"  {label:{LABEL_COLUMNS}}", ""
        for number in shown:
            if len(line + number) > COLUMNS:
                yield line
                line = f"{'...':>{2 + LABEL_COLUMNS}}"
            line += number
        yield line
