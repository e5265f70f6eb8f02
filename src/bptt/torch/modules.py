"""The modules. All but the computation is torch.nn's: arguments, names and first weights."""

from typing import Any

import torch
import torch._dynamo.config
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from bptt.cells import Cell
from bptt.nn.initial import initial_biases, weight_shapes
from bptt.torch import operators, passes

# Without this, torch.compile turns away any subclass of torch.nn's recurrent layers unread.
# Assigning to the setting would change it for the present thread alone.
torch._dynamo.config._config["allow_rnn"].default = True  # type: ignore[attr-defined]


class Stack(nn.RNNBase):
    """Layers of the cell that `mode` names, one operator call each."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.proj_size:
            raise ValueError(
                f"bptt.torch does not support proj_size, here {self.proj_size}. "
                "Leave it out, or use torch.nn.LSTM for this layer."
            )

    def flatten_parameters(self) -> None:
        """Nothing to do: weights are packed afresh at each call, so no copy can go stale."""

    def forward(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> tuple[Any, Any]:
        """As torch.nn's, with two more arguments for padded input.

        `lengths` gives each row's real steps; the output is zero past them. Where `resets`, boolean
        and shaped as the input without its last axis, is set, a new sequence starts from zeros.
        """
        if torch._C._are_functorch_transforms_active():
            operators.refuse("vmap or the other transforms of torch.func")
        state = self._state_parts(hx)
        y: Any
        if isinstance(input, PackedSequence):
            if lengths is not None or resets is not None:
                raise ValueError("lengths= and resets= go with padded input, not a PackedSequence.")
            y, last = self._run_packed(input, state)
        else:
            self._check_input(input, (2, 3))
            lengths = None if lengths is None else torch.as_tensor(lengths)
            resets = None if resets is None else self._checked_resets(resets, input)
            if input.dim() == 3:
                y, last = self._run(input, state, lengths, resets, self.batch_first)
            else:
                y, last = self._run_one(input, state, lengths, resets)
        return y, last[0] if len(last) == 1 else tuple(last)

    def _run(
        self, x: Tensor, state: list[Tensor], lengths: Any, resets: Any, batch_first: bool
    ) -> tuple[Tensor, list[Tensor]]:
        directions, layers = 2 if self.bidirectional else 1, self.num_layers
        self._check_state(state, (x.shape[0 if batch_first else 1],))
        # By name, as parametrizations and weight_norm compute a weight when it is read.
        weights = [getattr(self, name) for name in self._flat_weights_names]
        working, returned = _dtypes(x, state, weights[0].dtype)
        x, state, weights = _cast([x], working)[0], _cast(state, working), _cast(weights, working)
        keep = torch.is_grad_enabled() and any(t.requires_grad for t in (*weights, x, *state))
        settings = lengths, resets, self.mode, directions, batch_first, keep
        if layers == 1:
            x, *last, _ = operators.run(x, state, weights, *settings)
        else:
            lasts, each = [], len(weights) // layers
            for i in range(layers):
                x = nn.functional.dropout(x, self.dropout, self.training) if i else x
                own = [part[i * directions : (i + 1) * directions] for part in state]
                x, *last, _ = operators.run(x, own, weights[i * each : (i + 1) * each], *settings)
                lasts.append(last)
            last = [torch.cat(parts) for parts in zip(*lasts, strict=True)]
        x, *last = _cast([x, *last], returned)
        return x, last

    def _run_one(
        self, x: Tensor, state: list[Tensor], lengths: Any, resets: Any
    ) -> tuple[Tensor, list[Tensor]]:
        """Unbatched input, as a batch of one."""
        self._check_state(state, ())
        lengths = None if lengths is None else lengths.reshape(-1)
        y, last = self._run(x[None], [part[:, None] for part in state], lengths, resets, True)
        return y.squeeze(0), [part.squeeze(1) for part in last]

    def _run_packed(
        self, packed: PackedSequence, state: list[Tensor]
    ) -> tuple[PackedSequence, list[Tensor]]:
        """Padded, in the packed order of the rows, which only the host's `sizes` describe."""
        data, sizes, order, back = packed
        self._check_input(data, (2,))
        batch, time = int(sizes[0]), len(sizes)
        self._check_state(state, (batch,))
        real = torch.arange(batch, device="cpu") < sizes[:, None]
        places = real.view(-1).nonzero()[:, 0].to(data.device, non_blocking=True)
        x = data.new_zeros(time * batch, self.input_size).index_copy_(0, places, data)
        y, last = self._run(x.view(time, batch, -1), _rows(state, order), real.sum(0), None, False)
        y = y.flatten(0, 1).index_select(0, places)
        return PackedSequence(y, *packed[1:]), _rows(last, back)

    def _state_parts(self, hx: Any) -> list[Tensor]:
        if hx is None:
            return []
        names = passes.CELLS[self.mode].state_names
        parts = [*hx] if isinstance(hx, tuple | list) else [hx]
        if len(parts) != len(names) or not all(torch.is_tensor(part) for part in parts):
            form = f"a tuple of tensors ({', '.join(names)})" if names[1:] else "one tensor, h"
            raise ValueError(f"hx must be {form}, not {[type(part).__name__ for part in parts]}.")
        return parts

    def _check_input(self, x: Any, ranks: tuple[int, ...]) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(f"input must be a tensor or a PackedSequence, not {type(x).__name__}.")
        if x.dim() not in ranks or x.shape[-1] != self.input_size:
            axes, size = "batch, time" if self.batch_first else "time, batch", self.input_size
            raise ValueError(
                f"input must have shape ({axes}, {size}) or (time, {size}), as input_size is "
                f"{size}, not {tuple(x.shape)}."
            )

    def _check_state(self, state: list[Tensor], batch: tuple[int, ...]) -> None:
        """`batch` is empty for unbatched input."""
        for part in state:
            shape = self.num_layers * (2 if self.bidirectional else 1), *batch, self.hidden_size
            if part.shape != shape:
                axes = "layers * directions, batch" if batch else "layers * directions"
                raise ValueError(
                    f"hx must have shape ({axes}, hidden) = {shape}, not {tuple(part.shape)}."
                )

    def _checked_resets(self, resets: Any, x: Tensor) -> Tensor:
        """As (batch, time)."""
        resets = torch.as_tensor(resets)
        if resets.shape != x.shape[:-1] or resets.dtype != torch.bool:
            raise ValueError(
                f"resets must be boolean, with the input's leading shape {tuple(x.shape[:-1])}, "
                f"not {resets.dtype} of {tuple(resets.shape)}."
            )
        return resets[None] if x.dim() == 2 else resets if self.batch_first else resets.T


def _dtypes(x: Tensor, state: list[Tensor], own: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    """The type to compute in and the type to return. The CPU engine has no 16-bit arithmetic."""
    if not torch._C._is_any_autocast_enabled():
        for tensor in (x, *state):
            if tensor.dtype != own:
                raise ValueError(
                    f"input and hx must have the weights' dtype, {own}, not {tensor.dtype}. "
                    f"Convert them with .to({own})."
                )
    elif x.is_cuda and torch.is_autocast_enabled("cuda"):
        own = torch.get_autocast_dtype("cuda")
    return torch.float32 if x.is_cpu and own.itemsize < 4 else own, own


def _rows(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return state if order is None else [part.index_select(1, order) for part in state]


def _cast(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]


class RNN(Stack, nn.RNN):
    """`torch.nn.RNN`, with its arguments."""


class GRU(Stack, nn.GRU):
    """`torch.nn.GRU`, with its arguments."""


class LSTM(Stack, nn.LSTM):
    """`torch.nn.LSTM`, with its arguments but for `proj_size`."""


class Recurrent(Stack):
    """Layers of your own `bptt.Cell`. After it come `torch.nn.GRU`'s arguments.

    Weights start as torch.nn's do, with the cell's `initial_biases` added.
    """

    def __init__(self, cell: Cell, *arguments: Any, **options: Any) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"cell must be a bptt.Cell, not {cell!r}.")
        super().__init__("RNN_TANH", *arguments, **options)  # Then each weight is resized.
        self.cell, self.mode = cell, passes.register(cell)
        for names in self._all_weights:
            like = getattr(self, names[0])
            shapes = weight_shapes(cell, like.shape[1], self.hidden_size)
            for name, shape in zip(names, shapes, strict=False):
                setattr(self, name, nn.Parameter(like.new_empty(shape)))
        self._init_flat_weights()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias and hasattr(self, "cell"):
            offsets = initial_biases(self.cell, self.hidden_size)
            for weights in self.all_weights:
                for bias, offset in zip(weights[2:], offsets, strict=True):
                    bias.detach().add_(bias.new_tensor(offset))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.mode = passes.register(self.cell)  # Another process knows it by another name.

    def extra_repr(self) -> str:
        return f"{self.cell.name}, {super().extra_repr()}"
