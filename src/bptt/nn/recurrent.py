"""The recurrent layer: a stack of scans of one cell, in one direction or both."""

from typing import Any, NamedTuple

import numpy as np

from bptt.cells import GRU_CELL, LSTM_CELL, Cell, elman
from bptt.engines import Array, Scan, Weights
from bptt.nn import checks
from bptt.nn.dropout import Noise, locked_dropout, mask, masked
from bptt.nn.initial import initial_weights, weight_shapes
from bptt.nn.lookup import Folding, Lookup
from bptt.nn.module import Gradients, Module

State = Any  # h, or a tuple such as (h, c); each is (layers * directions, batch, hidden).
MOST_LAYERS = 1000
STATE_AXES = "layers * directions, batch, hidden"


class LayerTape(NamedTuple):
    scan: Scan
    steps: Any  # The engine's own record.
    input_mask: Array | None
    weight_masks: list[Array]
    folding: Folding | None


class Tape(NamedTuple):
    """What `forward` keeps for `backward`. Later changes to x, y or the weights do not reach it."""

    owner: "Recurrent"
    layers: list[LayerTape]
    shape: tuple[int, ...]  # of y

    def values(self, layer: int = -1) -> dict[str, Array]:
        """One layer's states and saved values, such as gates, by the cell's names for them.

        Each is laid out as y is: (batch, time, directions * hidden), zero past a row's length.
        """
        cell, kept, xp = self.owner.cell, self.layers[layer], self.owner.engine.xp
        values = zip(cell.state_names + cell.saved_names, kept.scan.read(kept.steps), strict=True)
        return {name: xp.concat(list(directions), axis=2) for name, directions in values}


class Recurrent(Module):
    """Layers of any `cell`, on x of (batch, time, inputs).

    In training, `dropout` drops the same outputs of each layer but the last at every step of a
    row, and `weight_dropout` drops recurrent weights for a whole batch (DropConnect).

    `lengths` gives each row's real steps; what the padding holds changes nothing, and y is zero
    there. Where `resets`, boolean (batch, time), is set, a new sequence starts from a zero state.
    """

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        dtype: Any = "float32",
        engine: str = "cpu",
        seed: Any = None,
        weight_dropout: float = 0.0,
    ) -> None:
        super().__init__(dtype, engine, seed)
        if not isinstance(cell, Cell):
            raise TypeError(f"cell must be a bptt.Cell, not {cell!r}.")
        self.cell, self.bias, self.bidirectional = cell, bool(bias), bool(bidirectional)
        self.input_size = checks.whole_number("input_size", input_size)
        self.hidden_size = hidden = checks.whole_number("hidden_size", hidden_size)
        self.num_layers = checks.whole_number("num_layers", num_layers, most=MOST_LAYERS)
        self.dropout = checks.fraction("dropout", dropout)
        self.weight_dropout = checks.fraction("weight_dropout", weight_dropout)
        self.directions = 2 if bidirectional else 1
        self.output_size = self.directions * hidden
        self._draws = 0
        self._names = [
            [weight_names(layer, d) for d in range(self.directions)] for layer in range(num_layers)
        ]
        for layer, directions in enumerate(self._names):
            shapes = weight_shapes(cell, self.output_size if layer else self.input_size, hidden)
            for names in directions:
                self.shapes.update(zip(names[: 4 if bias else 2], shapes, strict=False))

    def __repr__(self) -> str:
        sizes = f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"
        kind = f"dtype={self.dtype!r}, engine={self.engine.name!r}"
        return f"{self.cell.name}({sizes}, bidirectional={self.bidirectional}, {kind})"

    def _initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        drawn: dict[str, np.ndarray] = {}
        for names in (names for directions in self._names for names in directions):
            weights = initial_weights(rng, self.cell, self.shapes[names.input][1], self.hidden_size)
            drawn.update(zip(names, weights, strict=True))
        return drawn

    def __call__(
        self,
        x: Any,
        state: State = None,
        lengths: Any = None,
        resets: Any = None,
        noise: Noise | None = None,
    ) -> tuple[Array, State]:
        """y and the last state, with no tape, and no dropout unless there is `noise`."""
        return self._run(x, state, lengths, resets, noise, None)

    def step(self, x_t: Any, state: State = None) -> tuple[Array, State]:
        """One step of a live stream, from x_t of (batch, inputs)."""
        x_t = checks.real_array(self.engine, "x_t", x_t, self.dtype)
        if x_t.ndim != 2 or x_t.shape[1] != self.input_size:
            hint = " If this is one stream, pass x_t[None]." if x_t.ndim == 1 else ""
            expected = f"(batch, {self.input_size})"
            raise ValueError(f"x_t must have shape {expected}, not {tuple(x_t.shape)}.{hint}")
        if self.bidirectional:
            raise ValueError("A bidirectional layer needs the whole sequence: call layer(x).")
        carried, y = self.stacked(state, len(x_t)), x_t[:, None]
        for layer in range(self.num_layers):
            own = carried[:, layer : layer + 1]
            y, _ = self._scan(layer, False).forward(y, own, None, None, False)
        return y[:, 0], self._unstacked(carried)

    def scans(self, state: State, batch: int) -> list[tuple[Scan, Array]]:
        """Each layer's bare scan, with its own copy of the state, for a loop with no checks."""
        carried, layers = self.stacked(state, batch), range(self.num_layers)
        return [(self._scan(layer, False), self._own_rows(carried, layer)) for layer in layers]

    def forward(
        self,
        x: Any,
        state: State = None,
        lengths: Any = None,
        resets: Any = None,
        training: bool = True,
        noise: Noise | None = None,
    ) -> tuple[Array, State, Tape]:
        """y, the last state and a tape. `noise` fixes the dropout masks, which else are new."""
        if training and noise is None and (self.dropout or self.weight_dropout):
            noise = self.next_noise()
        tapes: list[LayerTape] = []
        y, state = self._run(x, state, lengths, resets, noise if training else None, tapes)
        return y, state, Tape(self, tapes, tuple(y.shape))

    def backward(self, tape: Tape, dy: Any, d_state: State = None) -> Gradients:
        """From the gradients of y and the last state, those of the weights, x and the first."""
        if not isinstance(tape, Tape) or tape.owner is not self:
            raise ValueError("tape must be the third result of this layer's own forward().")
        axes = "batch, time, directions * hidden"
        dy = checks.shaped(self.engine, "dy", dy, self.dtype, tape.shape, axes)
        carried = self.stacked(d_state, len(dy), "d_state")
        grads: dict[str, Array] = {}
        for layer in reversed(range(self.num_layers)):
            kept = tape.layers[layer]
            d_weights, dy = kept.scan.backward(kept.steps, dy, self._own_rows(carried, layer))
            if kept.folding:
                d_weights, dy = kept.folding.backward(d_weights)
            for d, weight_mask in enumerate(kept.weight_masks):
                d_weights[d] = d_weights[d]._replace(hidden=d_weights[d].hidden * weight_mask)
            for names, arrays in zip(self._names[layer], d_weights, strict=True):
                grads.update(zip(names, arrays, strict=True))
            dy = masked(dy, kept.input_mask)
        return Gradients({name: grads[name] for name in self.shapes}, dy, self._unstacked(carried))

    def next_noise(self) -> Noise:
        """Fresh masks, from this layer's seed and how often it has been asked."""
        self._draws += 1
        return Noise(self.seed, self._draws)

    def _run(
        self, x: Any, state: State, lengths: Any, resets: Any, noise: Noise | None, tapes: Any
    ) -> tuple[Array, State]:
        """The forward pass. If `tapes` is a list, each layer's tape is added to it."""
        keep, table = tapes is not None, None
        if isinstance(x, Lookup):
            table, x = x.checked(self.engine, self.dtype, self.input_size)
        else:
            x = self.checked_input(x)
        lengths = checks.row_lengths(self.engine, lengths, *x.shape[:2])
        resets = checks.reset_marks(self.engine, resets, *x.shape[:2])
        carried = self.stacked(state, len(x))
        for layer in range(self.num_layers):
            rate = self.dropout if layer else 0.0
            x, input_mask = locked_dropout(self, x, noise, f"layer {layer}", rate)
            scan, weight_masks, folding = self._altered_scan(layer, keep, noise, table)
            x, steps = scan.forward(x, self._own_rows(carried, layer), lengths, resets, keep)
            if keep:
                tapes.append(LayerTape(scan, steps, input_mask, weight_masks, folding))
            table = None
        return x, self._unstacked(carried)

    def layer_weights(self, layer: int) -> list[Weights]:
        """Each direction's weights, with zeros for the biases of a layer that has none."""
        found = [[self._own[n] for n in names if n in self._own] for names in self._names[layer]]
        if not self.bias:
            found = [w + [self.engine.zeros((len(m),), self.dtype) for m in w] for w in found]
        return [Weights(*weights) for weights in found]

    def _scan(self, layer: int, backward: bool) -> Scan:
        key = layer, backward
        return self._prepared.get(key) or self._prepared.setdefault(
            key, self.engine.scan(self.cell, self.layer_weights(layer), backward)
        )

    def _altered_scan(
        self, layer: int, backward: bool, noise: Noise | None, table: Array | None
    ) -> tuple[Scan, list[Array], Folding | None]:
        """A scan for one call: with recurrent weights dropped, or with U folded into a table."""
        if table is None and not (noise and self.weight_dropout):
            return self._scan(layer, backward), [], None
        weights, masks, folding = self.layer_weights(layer), [], None
        if noise and self.weight_dropout:
            whole, shape = noise._replace(first_row=0), tuple(weights[0].hidden.shape)
            masks = [
                mask(self, whole, n.hidden, shape, self.weight_dropout) for n in self._names[layer]
            ]
            weights = [w._replace(hidden=w.hidden * m) for w, m in zip(weights, masks, strict=True)]
        if table is not None:
            folding = Folding(self.engine, table, weights)
            weights = folding.weights
        return self.engine.scan(self.cell, weights, backward), masks, folding

    def checked_input(self, x: Any) -> Array:
        x = checks.real_array(self.engine, "x", x, self.dtype)
        if x.ndim != 3 or x.shape[2] != self.input_size:
            hint = " If this is one sequence, pass x[None]." if x.ndim == 2 else ""
            expected = f"(batch, time, {self.input_size})"
            raise ValueError(f"x must have shape {expected}, not {tuple(x.shape)}.{hint}")
        return x

    def _own_rows(self, carried: Array, layer: int) -> Array:
        return carried[:, layer * self.directions : (layer + 1) * self.directions]

    def stacked(self, state: State, batch: int, name: str = "state") -> Array:
        """A checked copy of the state as one array, h first. None stands for zeros."""
        count, engine, dtype = self.cell.states, self.engine, self.dtype
        shape = self.num_layers * self.directions, batch, self.hidden_size
        if state is None:
            return engine.zeros((count, *shape), dtype)
        several = isinstance(state, tuple) or (count > 1 and isinstance(state, list))
        parts = state if several else [state]
        if len(parts) != count:
            form = f"a tuple ({', '.join(self.cell.state_names)})" if count > 1 else "one array, h"
            raise ValueError(f"{name} must be {form}, of ({STATE_AXES}); {len(parts)} came.")
        checked = [
            engine.zeros(shape, dtype)
            if part is None
            else checks.shaped(engine, name, part, dtype, shape, STATE_AXES)
            for part in parts
        ]
        return engine.stack(checked)

    def _unstacked(self, carried: Array) -> State:
        count = self.cell.states
        return carried[0] if count == 1 else tuple([carried[i] for i in range(count)])


def weight_names(layer: int, direction: int) -> Weights:
    """PyTorch's names for the weights of one direction of one layer."""
    suffix = f"_l{layer}_reverse" if direction else f"_l{layer}"
    return Weights(*(name + suffix for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")))


class RNN(Recurrent):
    """Elman's network. It takes `Recurrent`'s arguments, but for the cell, and `elman`'s."""

    def __init__(
        self, *arguments: Any, nonlinearity: str = "tanh", leak: float = 1.0, **options: Any
    ) -> None:
        super().__init__(elman(nonlinearity, leak), *arguments, **options)


class GRU(Recurrent):
    """Gated recurrent units. It takes `Recurrent`'s arguments, but for the cell."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(GRU_CELL, *arguments, **options)


class LSTM(Recurrent):
    """Long short-term memory. It takes `Recurrent`'s arguments, but for the cell."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(LSTM_CELL, *arguments, **options)
