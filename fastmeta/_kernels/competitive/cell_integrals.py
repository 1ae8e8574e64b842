"""Exact integrals of εⁿ exp(-βε) over the cells of a one-dimensional net.

Each unit has a half-cell on either side, in which the distance runs from 0 to a length L. Every
integral then reduces to F(a, x) = ∫₀¹ sᵃ⁻¹ exp(-xs) ds, with a = n + 1 for the absolute error and
n + ½ for the squared one, and x F(a + 1, x) = a F(a, x) - exp(-x) links the orders.
"""

import math

from fastmeta._kernels.machinery.compile import inline, kernel, square
from fastmeta._typing import Array

_SMALL = 0.125  # Under this |x| the upward recurrence cancels, so it runs downward from a series.
_SERIES_TERMS = 10
_ASYMPTOTIC = 40.0


@kernel
def half_cells(net: Array, low: float, high: float, out: Array) -> None:
    """Fill ``out``, of shape (2k,), with the half-cells' lengths for a ``(k, 1)`` net."""
    k = len(net)
    # Ranking by counting has no branch to mispredict, and beats sorting at a net's size.
    for unit in range(k):
        rank, weight = 0, net[unit, 0]
        for other in range(unit):
            rank += net[other, 0] <= weight
        for other in range(unit + 1, k):
            rank += net[other, 0] < weight
        out[k + rank] = weight
    previous = out[k]
    out[0] = previous - low
    for rank in range(1, k):
        weight = out[k + rank]
        out[2 * rank - 1] = out[2 * rank] = (weight - previous) / 2
        previous = weight
    out[2 * k - 1] = high - previous


@kernel
def cell_moments(
    lengths: Array, squared: bool, span: float, slope: float
) -> tuple[float, float, float, float]:
    """Average tⁿ exp(-slope × t) over the domain for n = 0 to 3, where t = ε / span ≤ 1.

    If the slope is negative, all four are divided by exp(-slope).
    """
    a, shift = 0.5 if squared else 1.0, max(-slope, 0.0)
    unit = math.exp(-shift)
    sum0 = sum1 = sum2 = sum3 = volume = 0.0
    last = len(lengths) - 1
    for half in range(len(lengths)):
        if half % 2 == 0 and half > 0:  # It mirrors the half-cell before it.
            continue
        length = lengths[half]
        reach = (length * length if squared else length) / span
        f0, f1, f2, f3 = _integrals(a, slope * reach, unit, math.exp(-slope * reach - shift))
        weight = 2 * length if 0 < half < last else length
        volume += weight
        sum0 += weight * f0
        sum1 += weight * f1 * reach
        sum2 += weight * f2 * square(reach)
        sum3 += weight * f3 * (reach * square(reach))
    return a * sum0 / volume, a * sum1 / volume, a * sum2 / volume, a * sum3 / volume


@inline
def _integrals(a: float, x: float, unit: float, edge: float) -> tuple[float, float, float, float]:
    """Give ``unit`` times F(a, x) to F(a + 3, x). ``edge`` is ``unit`` times exp(-x)."""
    if abs(x) < _SMALL:
        f3, term = 0.0, unit
        for j in range(_SERIES_TERMS):
            f3 += term / (a + 3 + j)
            term *= -x * (1 / (j + 1))
        f2 = (x * f3 + edge) / (a + 2)
        f1 = (x * f2 + edge) / (a + 1)
        return (x * f1 + edge) / a, f1, f2, f3
    inverse = 1 / x
    if a == 1:
        f0 = (unit - edge) * inverse
    elif x > 0:
        f0 = unit * math.sqrt(math.pi * inverse) * math.erf(math.sqrt(x))
    else:
        f0 = edge * _damped_growth(-x)
    f1 = (a * f0 - edge) * inverse
    f2 = ((a + 1) * f1 - edge) * inverse
    return f0, f1, f2, ((a + 2) * f2 - edge) * inverse


@inline
def _damped_growth(y: float) -> float:
    """Give exp(-y) F(½, -y), which is 2 D(√y) / √y with Dawson's integral D."""
    series, term, j = 0.0, 1.0, 0
    if y < _ASYMPTOTIC:
        while term > 1e-17 * series:
            series += term / (j + 0.5)
            j += 1
            term *= y / j
        return series * math.exp(-y)
    for j in range(30):
        series += term
        term *= (j + 0.5) / y
    return series / y
