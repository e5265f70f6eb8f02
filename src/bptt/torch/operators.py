"""The operators `bptt::scan` and `bptt::scan_backward`, and their place in autograd.

To `torch.compile` each is one opaque node, however many steps it runs. Autograd is registered by
hand, since `register_autograd` walks trees of arguments for longer than a small layer runs. For
the same reason an ordinary eager call, which nothing traces, goes round PyTorch's dispatcher.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bptt.torch import passes

LAYER = (
    "Tensor x, Tensor[] state, Tensor[] weights, Tensor? lengths, Tensor? resets, str cell, "
    "int directions, bool batch_first"
)
_library = torch.library.Library("bptt", "DEF")
# The compiler's own CUDA graphs would reuse the memory of a tape, which they cannot see.
TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
_library.define(f"scan({LAYER}, bool keep) -> Tensor[]", tags=TAGS)
_library.define(
    f"scan_backward(Tensor?[] d_outputs, Tensor ticket, {LAYER}) -> Tensor[]", tags=TAGS
)
scan, scan_backward = torch.ops.bptt.scan.default, torch.ops.bptt.scan_backward.default


PLAIN = {Tensor, torch.nn.Parameter}


def run(x: Tensor, state: list, weights: list, *settings: Any) -> list[Tensor]:
    """`scan`, by the shortest way."""
    if _traced(x, *state, *weights):
        return scan(x, state, weights, *settings)
    return _differentiable_scan(x, state, weights, *settings)


def _traced(*tensors: Tensor) -> bool:
    """Whether a compiler, a mode or a subclass of tensor wants to see the operator."""
    return (
        torch.compiler.is_compiling()
        or not PLAIN.issuperset(map(type, tensors))
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    )


def _below_autograd(x: Tensor, state: Any, weights: Any, *settings: Any) -> list[Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        function = scan if _traced(x, *state, *weights) else passes.forward
        return function(x, state, weights, *settings)


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"bptt.torch has a hand-derived first derivative, and does not support {what}. "
        "For that, use the torch.nn layer, which loads the same state_dict."
    )


def _watched() -> bool:
    """Whether anything may be differentiating. Forward mode does so under `no_grad` too."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


class Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple, states: int, x: Tensor, *rest: Tensor) -> tuple:
        outputs = _below_autograd(x, rest[:states], rest[states:], *settings)
        ctx.save_for_backward(outputs[-1], *settings[:2], x, *rest)
        ctx.set_materialize_grads(False)
        ctx.states, ctx.settings = states, settings[2:-1]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple:
        ticket, lengths, resets, x, *rest = ctx.saved_tensors
        layer = x, rest[: ctx.states], rest[ctx.states :], lengths, resets, *ctx.settings
        with torch._C._AutoDispatchBelowAutograd():
            function: Any = scan_backward if _traced(ticket, x, *rest) else passes.backward
            grads = function(d_outputs[:-1], ticket, *layer)
        if _watched():
            grads = FirstDerivative.apply(grads, x, *rest, *d_outputs)
        return None, None, *grads

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        refuse("forward-mode differentiation")


class FirstDerivative(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that their own gradient is never a silent 0."""

    @staticmethod
    def forward(ctx: Any, grads: list[Tensor], *sources: Tensor | None) -> tuple:
        return tuple(grads)

    @staticmethod
    def backward(ctx: Any, *d_grads: Tensor) -> NoReturn:
        refuse("second derivatives")

    jvp = backward


def _differentiable_scan(x: Tensor, state: list, weights: list, *settings: Any) -> list[Tensor]:
    if _watched():
        return list(Forward.apply(settings, len(state), x, *state, *weights))
    return _below_autograd(x, state, weights, *settings)


def _scan_shapes(x: Tensor, state: list, weights: list, *settings: Any) -> list[Tensor]:
    _, _, cell, directions, batch_first, _ = settings
    batch, hidden = x.shape[0 if batch_first else 1], weights[1].shape[1]
    last = [x.new_empty(directions, batch, hidden) for _ in range(passes.CELLS[cell].states)]
    ticket = torch.empty(1, dtype=torch.uint8, device="cpu")
    return [x.new_empty(*x.shape[:2], directions * hidden), *last, ticket]


def _gradient_shapes(
    d_outputs: list, ticket: Tensor, x: Tensor, state: list, weights: list, *settings: Any
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, *state, *weights)]


_library.impl("scan", passes.forward, "CompositeExplicitAutograd")
_library.impl("scan", _differentiable_scan, "Autograd")
_library.impl("scan_backward", passes.backward, "CompositeExplicitAutograd")
torch.library.register_fake(scan, _scan_shapes, lib=_library)
torch.library.register_fake(scan_backward, _gradient_shapes, lib=_library)
