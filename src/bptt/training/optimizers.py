"""Optimisers. Each rule is element-wise NumPy, which the engine fuses into one pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bptt.engines import Array
from bptt.nn import Module, checks

Schedule = Callable[[int], float]  # From the number of updates so far to a learning rate.


def warmup_cosine(peak: float, steps: int, warmup: float = 0.05) -> Schedule:
    """Rise to `peak` over the first `warmup` of the steps, then fall along a cosine to zero."""
    checks.positive("rate", peak)
    rise = max(1, round(checks.fraction("warmup", warmup) * checks.whole_number("steps", steps)))

    def rate(update: int) -> float:
        if update < rise:
            return peak * (update + 1) / rise
        return peak * (1 + math.cos(math.pi * min(1, (update - rise) / max(1, steps - rise)))) / 2

    return rate


class Optimizer(ABC):
    """Updates a module's weights. `rate` is a number or a schedule, and may be changed at any time.

    With `clip` set, a gradient whose global norm is larger is scaled down to that norm.
    """

    def __init__(self, module: Module, rate: float | Schedule, clip: float | None, moments: int):
        self.module, self.updates = module, 0
        self.rate = rate if callable(rate) else checks.positive("rate", rate)
        self.clip = None if clip is None else checks.positive("clip", clip)
        dtype = "float64" if module.dtype == "float64" else "float32"  # 16 bits would lose g * g.
        self.moments = {
            name: [module.engine.zeros(shape, dtype) for _ in range(moments)]
            for name, shape in module.weight_shapes.items()
        }

    @property
    def current_rate(self) -> float:
        return self.rate(self.updates) if callable(self.rate) else self.rate

    def step(self, grads: Mapping[str, Any], scale: float = 1.0) -> float:
        """Descend along `scale * grads`, and return that gradient's norm before clipping.

        A gradient that is not finite raises FloatingPointError, and changes nothing.
        """
        engine, grads = self.module.engine, self.module.like_weights("gradients", grads)
        norm = abs(scale) * math.sqrt(engine.sum_squares(list(grads.values())))
        if not math.isfinite(norm):
            raise FloatingPointError(f"The gradient's norm is {norm}, so no step was taken.")
        if self.clip is not None and norm > self.clip:
            scale *= self.clip / norm
        rate = self.current_rate
        with self.module.editing() as weights:
            for name, weight in weights.items():
                rule, numbers = self._rule(weight, rate)
                engine.update(rule, [weight, *self.moments[name], grads[name]], [scale, *numbers])
        self.updates += 1
        return norm

    @abstractmethod
    def _rule(self, weight: Array, rate: float) -> tuple[Callable, list[float]]:
        """A function of (weight, *moments, gradient, scale, *numbers), and those numbers."""


def descend(w: Any, g: Any, scale: Any, rate: Any) -> tuple[Any, ...]:
    return (w - rate * (scale * g),)


def descend_with_momentum(
    w: Any, velocity: Any, g: Any, scale: Any, rate: Any, momentum: Any
) -> tuple[Any, ...]:
    velocity = momentum * velocity + scale * g
    return w - rate * velocity, velocity


class SGD(Optimizer):
    """theta <- theta - rate * dL/dtheta, or with `momentum`, minus rate times a decaying sum."""

    def __init__(
        self,
        module: Module,
        rate: float | Schedule,
        momentum: float = 0.0,
        clip: float | None = None,
    ) -> None:
        self.momentum = checks.fraction("momentum", momentum)
        super().__init__(module, rate, clip, moments=1 if momentum else 0)

    def _rule(self, weight: Array, rate: float) -> tuple[Callable, list[float]]:
        return (
            (descend_with_momentum, [rate, self.momentum]) if self.momentum else (descend, [rate])
        )


def adam(w: Any, mean: Any, square: Any, g: Any, scale: Any, *numbers: Any) -> tuple[Any, ...]:
    step, shrink, mean_share, square_share, epsilon = numbers
    g = scale * g
    mean = mean + mean_share * (g - mean)
    square = square + square_share * (g * g - square)
    return shrink * w - step * mean / (np.sqrt(square) + epsilon), mean, square


class AdamW(Optimizer):
    """Adam with decoupled weight decay. The decay shrinks matrices, and leaves biases alone."""

    def __init__(
        self,
        module: Module,
        rate: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        decay: float = 0.01,
        epsilon: float = 1e-8,
        clip: float | None = None,
    ) -> None:
        self.betas = [checks.fraction("betas", beta) for beta in betas]
        self.decay = checks.positive("decay", decay) if decay else 0.0
        self.epsilon = checks.positive("epsilon", epsilon)
        super().__init__(module, rate, clip, moments=2)

    def _rule(self, weight: Array, rate: float) -> tuple[Callable, list[float]]:
        # Both averages start at zero; dividing by these undoes that pull.
        first, second = (1 - beta ** (self.updates + 1) for beta in self.betas)
        shrink = 1 - rate * self.decay if weight.ndim > 1 else 1.0
        shares, root = [1 - beta for beta in self.betas], math.sqrt(second)
        return adam, [rate * root / first, shrink, *shares, self.epsilon * root]
