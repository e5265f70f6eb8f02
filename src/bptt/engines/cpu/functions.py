"""exp and tanh on vectors, to the last few bits. The C library's would take a lane at a time."""

import math
from collections.abc import Sequence

from llvmlite import ir

from bptt.engines.cpu.vectors import Vector

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6

# tanh(x) = x P(x^2) / Q(x^2): a minimax fit on |x| <= 9, beyond which float32 tanh is 1.
TANH_P = (1.0, 0.133839804, 0.00349899624, 2.06612653e-05, 1.34198259e-08)
TANH_Q = (1.0, 0.467173019, 0.025890207, 0.000329103864, 7.80473096e-07)


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.vectors(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """(2^(n - 1), exp(r) - 1), where x = n ln 2 + r and r is small enough for Taylor's series."""
    v = x.vectors
    fraction_bits, bias, terms = (23, 127, 7) if v.itemsize == 4 else (52, 1023, 13)
    # Near this number floats are whole, so the sum rounds n and leaves its low bits n - 1 + bias.
    magic = 1.5 * 2.0**fraction_bits + bias - 1
    rounded = x * (1 / math.log(2)) + magic
    n = rounded - magic
    r = x - n * LN2_HIGH - n * LN2_LOW
    word, b = ir.IntType(8 * v.itemsize), v.builder
    bits = b.bitcast(rounded.value, ir.VectorType(word, v.lanes))
    power = Vector(v, b.bitcast(b.shl(bits, v.spread(word(fraction_bits))), v.type))
    return power, r * polynomial(r, [1 / math.factorial(k) for k in range(1, terms + 1)])


def exp(x: Vector) -> Vector:
    # At the lower bound the power's bits are those of zero; at the upper, the result overflows.
    low, high = (-87.4, 89.0) if x.vectors.itemsize == 4 else (-708.4, 710.0)
    power, rest = _exp_parts(x.at_least(low).at_most(high))
    return power * (2.0 * rest + 2.0)


def tanh(x: Vector) -> Vector:
    if x.vectors.itemsize == 4:
        x = x.at_least(-9.0).at_most(9.0)
        square = x * x
        ratio = x * polynomial(square, TANH_P) / polynomial(square, TANH_Q)
        return ratio.at_least(-1.0).at_most(1.0)  # Or 1 - h^2 could come out negative.
    power, rest = _exp_parts(2.0 * x.at_least(-20.0).at_most(20.0))
    grown = power * rest + (power - 0.5)  # (exp(2x) - 1) / 2, with no cancellation near 0
    return grown / (grown + 1.0)
