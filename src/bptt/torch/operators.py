"""The operators `bptt::scan` and `bptt::scan_backward`, and their place in autograd.

To `torch.compile` each is one opaque node, however many steps it runs. Autograd is registered by
hand, since `register_autograd` walks trees of arguments for longer than a small layer runs.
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
_library.define(f"scan({LAYER}, bool keep) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
_library.define(
    f"scan_backward(Tensor?[] d_outputs, Tensor ticket, {LAYER}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
scan, scan_backward = torch.ops.bptt.scan.default, torch.ops.bptt.scan_backward.default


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
        with torch._C._AutoDispatchBelowAutograd():
            outputs = scan(x, rest[:states], rest[states:], *settings)
        ctx.save_for_backward(outputs[-1], *settings[:2], x, *rest)
        ctx.set_materialize_grads(False)
        ctx.states, ctx.settings = states, settings[2:-1]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple:
        ticket, lengths, resets, x, *rest = ctx.saved_tensors
        layer = x, rest[: ctx.states], rest[ctx.states :], lengths, resets, *ctx.settings
        with torch._C._AutoDispatchBelowAutograd():
            grads = scan_backward(d_outputs[:-1], ticket, *layer)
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
    with torch._C._AutoDispatchBelowAutograd():
        return scan(x, state, weights, *settings)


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
