"""Losses. Each takes outputs z of (positions, outputs), and returns their summed loss and dL/dz.

`weights` has one number a position, or for an error, one for each output too. Where an error's
weight is zero its target is ignored, whatever it holds.

The loss stays on the engine: to read it now would leave a GPU idle before the backward pass.
"""

from bptt.engines import Array, Engine


def cross_entropy(
    engine: Engine, z: Array, targets: Array, weights: Array, smoothing: float = 0.0
) -> tuple[Array, Array]:
    """L = -sum_i p_i log o_i with o = softmax(z), and dL/dz = o - p. `z` is overwritten.

    A target is a class, or a whole distribution p. As log o_i = z_i - logsumexp(z), no logarithm
    of a probability is ever taken, so one that rounds to zero does no harm. `smoothing` spreads
    that share of p evenly over the classes.
    """
    xp, classes, kept = engine.xp, z.shape[1], 1.0 - smoothing
    if targets.ndim == 1:
        chosen = engine.arange(len(z)), targets
        score, mass = kept * z[chosen], weights
    else:
        score = kept * xp.sum(xp.where(targets > 0, z, 0.0) * targets, axis=1)
        mass = weights * (kept * xp.sum(targets, axis=1) + smoothing)
    if smoothing:
        score = score + smoothing * xp.mean(z, axis=1)
    log_total = engine.softmax(z, mass)
    if targets.ndim == 1:
        z[chosen] -= kept * weights
    else:
        z -= kept * weights[:, None] * targets
    if smoothing:
        z -= (smoothing / classes) * weights[:, None]
    return xp.sum(mass * log_total - weights * score, dtype=xp.float64), z


def _errors(engine: Engine, z: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    weights = weights[:, None] if weights.ndim == 1 else weights
    return engine.xp.where(weights != 0, z - targets, 0.0), weights


def squared_error(engine: Engine, z: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """L = sum_i (z_i - p_i)^2, and dL/dz = 2 (z - p)."""
    errors, weights = _errors(engine, z, targets, weights)
    return engine.xp.sum(weights * errors**2, dtype=engine.xp.float64), 2 * weights * errors


def absolute_error(engine: Engine, z: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """L = sum_i |z_i - p_i|, and dL/dz = sign(z - p)."""
    xp, (errors, weights) = engine.xp, _errors(engine, z, targets, weights)
    return xp.sum(weights * abs(errors), dtype=xp.float64), weights * xp.sign(errors)
