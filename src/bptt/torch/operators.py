"""The operators `bptt::scan` and `bptt::scan_backward`, and their place in autograd.

To `torch.compile` each is one opaque node, however many steps it runs. Autograd is registered by
hand, since `register_autograd` walks trees of arguments for longer than a small layer runs. For
the same reason an ordinary eager call, which nothing traces, goes round PyTorch's dispatcher.
"""

from functools import partial, reduce
from operator import or_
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


# A tensor with any other key is more than its memory: lazily zero or negated, batched, or fake.
_ORDINARY = ["CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutocastCPU", "AutocastCUDA"]
UNUSUAL_KEYS = ~reduce(
    or_, (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, k)).raw_repr() for k in _ORDINARY)
)


def run(x: Tensor, state: list, weights: list, *settings: Any) -> list[Tensor]:
    """`scan`, by the shortest way."""
    if _traced(x, *state, *weights):
        return scan(x, state, weights, *settings)
    return _differentiably(passes.forward, x, state, weights, *settings)


def _traced(*tensors: Tensor | None) -> bool:
    """Whether a compiler, a mode, a profiler or an unusual tensor needs the dispatcher."""
    if (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function(tensors)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    ):
        return True
    keys = 0
    for tensor in tensors:
        if tensor is not None:
            keys |= torch._C._dispatch_keys(tensor).raw_repr()
    return bool(keys & UNUSUAL_KEYS)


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
    def forward(
        ctx: Any, function: Any, settings: tuple, states: int, x: Tensor, *rest: Tensor
    ) -> tuple:
        with torch._C._AutoDispatchBelowAutograd():
            outputs = function(x, rest[:states], rest[states:], *settings)
        ctx.save_for_backward(outputs[-1], *settings[:2], x, *rest)
        ctx.set_materialize_grads(False)
        ctx.states, ctx.settings = states, settings[2:-1]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple:
        ticket, lengths, resets, x, *rest = ctx.saved_tensors
        layer = x, rest[: ctx.states], rest[ctx.states :], lengths, resets, *ctx.settings
        with torch._C._AutoDispatchBelowAutograd():
            function: Any = scan_backward if _traced(x, *d_outputs) else passes.backward
            grads = function(d_outputs[:-1], ticket, *layer)
        if _watched():
            grads = FirstDerivative.apply(grads, x, *rest, *d_outputs)
        return None, None, None, *grads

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


def _differentiably(function: Any, x: Tensor, state: list, weights: list, *settings: Any) -> Any:
    """`function` is the operator, or what it comes to."""
    if _watched() and not torch.is_inference_mode_enabled():
        return list(Forward.apply(function, settings, len(state), x, *state, *weights))
    with torch._C._AutoDispatchBelowAutograd():
        return function(x, state, weights, *settings)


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
_library.impl("scan", partial(_differentiably, scan), "Autograd")
_library.impl("scan_backward", passes.backward, "CompositeExplicitAutograd")
torch.library.register_fake(scan, _scan_shapes, lib=_library)
torch.library.register_fake(scan_backward, _gradient_shapes, lib=_library)
