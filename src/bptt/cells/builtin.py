"""Elman, GRU and LSTM, with PyTorch's formulas and gate order. `dv` stands for dLoss/dv."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bptt.cells.contract import Cell, Values

# Each activation, and its slope in terms of its own output.
ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "tanh": (np.tanh, lambda out: 1.0 - out * out),
    "relu": (lambda a: np.maximum(a, 0.0), lambda out: out > 0.0),
}


def sigmoid(a: Any) -> Any:
    """1 / (1 + exp(-a)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * a)


@dataclass(frozen=True)
class ElmanForward:
    """h = (1 - leak) * h_prev + leak * f(a), which at the usual leak of 1 is f(a)."""

    nonlinearity: str
    leak: float

    def __call__(self, pre: Values, previous: Values) -> tuple[Values, Values]:
        activation, _ = ACTIVATIONS[self.nonlinearity]
        candidate = activation(pre[0])
        if self.leak == 1.0:
            return (candidate,), ()
        return ((1.0 - self.leak) * previous[0] + self.leak * candidate,), (candidate,)


@dataclass(frozen=True)
class ElmanBackward:
    """da = dh * leak * f'(a),   dh_prev = dh * (1 - leak).

    Without a leak, all gradient to the past passes through f' and W, so it shrinks or grows
    geometrically.
    """

    nonlinearity: str
    leak: float

    def __call__(
        self, d_state: Values, previous: Values, state: Values, saved: Values
    ) -> tuple[Values, Values]:
        _, slope = ACTIVATIONS[self.nonlinearity]
        dh = d_state[0]
        if self.leak == 1.0:
            return (dh * slope(state[0]),), (0.0,)
        return (dh * self.leak * slope(saved[0]),), (dh * (1.0 - self.leak),)


def gru_forward(pre: Values, previous: Values) -> tuple[Values, Values]:
    """n = tanh(U_n x + r * (W_n h_prev)),   h = (1 - z) * n + z * h_prev.

    The reset gate scales only the recurrent half of n, so the two halves take a slot each.
    """
    from_input, r, z, from_hidden = pre[0], sigmoid(pre[1]), sigmoid(pre[2]), pre[3]
    n = np.tanh(from_input + r * from_hidden)
    return (n + z * (previous[0] - n),), (n, r, z, from_hidden)


def gru_backward(
    d_state: Values, previous: Values, state: Values, saved: Values
) -> tuple[Values, Values]:
    """dh_prev = dh * z: with z near 1 the gradient passes the step untouched."""
    n, r, z, from_hidden = saved
    dh = d_state[0]
    dn = dh * (1.0 - z) * (1.0 - n * n)
    dr = dn * from_hidden * r * (1.0 - r)
    dz = dh * (previous[0] - n) * z * (1.0 - z)
    return (dn, dr, dz, dn * r), (dh * z,)


def lstm_forward(pre: Values, previous: Values) -> tuple[Values, Values]:
    """c = f * c_prev + i * g,   h = o * tanh(c)."""
    i, f, g, o = sigmoid(pre[0]), sigmoid(pre[1]), np.tanh(pre[2]), sigmoid(pre[3])
    c = f * previous[1] + i * g
    return (o * np.tanh(c), c), (i, f, g, o)


def lstm_backward(
    d_state: Values, previous: Values, state: Values, saved: Values
) -> tuple[Values, Values]:
    """dc = dc_next + dh * o * (1 - tanh(c)^2),   dc_prev = dc * f.

    The loss sees c twice, through h and through the next step, so two terms add.
    Along c only f scales the gradient: with f near 1 it survives many steps.
    """
    i, f, g, o = saved
    dh, squashed = d_state[0], np.tanh(state[1])
    dc = d_state[1] + dh * o * (1.0 - squashed * squashed)
    di = dc * g * i * (1.0 - i)
    df = dc * previous[1] * f * (1.0 - f)
    dg = dc * i * (1.0 - g * g)
    do = dh * squashed * o * (1.0 - o)
    return (di, df, dg, do), (0.0, dc * f)


def elman(nonlinearity: str = "tanh", leak: float = 1.0) -> Cell:
    """The plain recurrent cell. A `leak` below 1 replaces only that share of h at each step."""
    if nonlinearity not in ACTIVATIONS:
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
    if not 0.0 < leak <= 1.0:
        raise ValueError(f"leak must be above 0 and at most 1, not {leak}.")
    return Cell(
        ElmanForward(nonlinearity, float(leak)),
        ElmanBackward(nonlinearity, float(leak)),
        input_slots=(0,),
        hidden_slots=(0,),
        states=1,
        name="RNN",
        slot_names=("a",),
        saved_names=() if leak == 1.0 else ("candidate",),
    )


GRU_CELL = Cell(
    gru_forward,
    gru_backward,
    input_slots=(1, 2, 0),
    hidden_slots=(1, 2, 3),
    states=1,
    name="GRU",
    slot_names=("candidate from input", "reset gate", "update gate", "candidate from h"),
    saved_names=("candidate", "reset gate", "update gate", "candidate from h"),
)

LSTM_CELL = Cell(
    lstm_forward,
    lstm_backward,
    input_slots=(0, 1, 2, 3),
    hidden_slots=(0, 1, 2, 3),
    states=2,
    name="LSTM",
    slot_names=("input gate", "forget gate", "candidate", "output gate"),
    state_names=("h", "c"),
    saved_names=("input gate", "forget gate", "candidate", "output gate"),
    initial_biases=(0.0, 1.0, 0.0, 0.0),  # Start by remembering, so that early gradients reach far.
)


def named_cell(name: str) -> Cell:
    """The cell that the jobs and the command line call "rnn", "gru" or "lstm"."""
    cells = {"rnn": elman(), "gru": GRU_CELL, "lstm": LSTM_CELL}
    if str(name).lower() not in cells:
        raise ValueError(f"cell must be 'rnn', 'gru' or 'lstm', not {name!r}.")
    return cells[name.lower()]
