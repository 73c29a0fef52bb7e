"""Elementary functions of vectors, accurate to a few units in the last place. NaN passes through each."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from runner.lowering.cpu.values import Vector

_LN2_HIGH = 0.693359375  # So short that its product with an exponent is exact.
_LN2_LOW = -2.1219444005469058e-4
_ERFC_END = 10.0  # Past this, erfc is under 1e-44.


def _is_double(x: Vector) -> bool:
    return x.code.cpu.dtype.itemsize == 8


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term comes first."""
    total = x.code.vector(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """(2^n, f) such that e^x = 2^n (1 + f), for x <= 0. Below the smallest normal number, 2^n is 0."""
    code, limits = x.code, np.finfo(x.code.cpu.dtype)
    bias = limits.maxexp - 1
    x = x.at_least(-bias * math.log(2))
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    rounder = 1.5 * 2.0**limits.nmant + bias
    rounded = x.fma(1 / math.log(2), rounder)
    words = f"<{code.lanes} x i{limits.bits}>"
    bits = code.assign(f"bitcast {rounded} to {words}")
    bits = code.assign(f"shl {words} {bits}, splat (i{limits.bits} {limits.nmant})")
    n = rounded - rounder
    rest = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(1, 14 if _is_double(x) else 8)])
    return x.made_by(f"bitcast {words} {bits} to {x.type}"), rest * series


def exp(x: Vector) -> Vector:
    """For x <= 0."""
    power, fraction = _split_exp(x)
    return power.fma(fraction, power)


def expm1(x: Vector) -> Vector:
    """For x <= 0."""
    power, fraction = _split_exp(x)
    return power.fma(fraction, power - 1)


def sigmoid(x: Vector) -> Vector:
    tail = exp(-abs(x))
    return x.code.where(x > 0, 1, tail) / (tail + 1)


def tanh(x: Vector) -> Vector:
    below = expm1(abs(x) * -2)
    negative = below / (below + 2)
    return x.code.where(x < 0, negative, 0 - negative)


def softplus(x: Vector) -> Vector:
    """max(x, 0) + log(1 + e^-|x|), the logarithm as the series of 2 atanh."""
    tail = exp(-abs(x))
    ratio = tail / (tail + 2)
    series = polynomial(ratio * ratio, [2 / power for power in range(1, 34 if _is_double(x) else 14, 2)])
    return ratio.fma(series, x.at_least(0))


def mish(x: Vector) -> Vector:
    """x tanh(softplus(x)), which is a ratio of quadratics in e^-|x|."""
    tail, is_positive = exp(-abs(x)), x > 0
    above = x.code.where(is_positive, tail.fma(2, 1), tail * (tail + 2))
    return x * (above / x.code.where(is_positive, tail * tail, 1).fma(2, above))


@cache
def _scaled_erfc(degree: int) -> list[float]:
    """erfc(z) e^(z^2) / t as a polynomial in t - 1/2, where t = 2 / (2 + z). In t it is smooth and nearly flat."""

    def exact(shifted: float) -> float:
        z = 2 / (shifted + 0.5) - 2
        return math.erfc(z) * math.exp(z * z) / (shifted + 0.5)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), degree, (2 / (2 + _ERFC_END) - 0.5, 0.5))
    return list(fit.convert(kind=np.polynomial.Polynomial).coef)


def normal_cdf(x: Vector) -> Vector:
    t = 2 / (abs(x) * math.sqrt(0.5) + 2).at_most(2 + _ERFC_END)
    tail = polynomial(t - 0.5, _scaled_erfc(19 if _is_double(x) else 9)) * (t * 0.5) * exp(x * x * -0.5)
    return x.code.where(x > 0, 1 - tail, tail)
