"""A mixture of Gaussians in q dimensions: its density, and a sampler's steps within it."""

import math

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.compile import kernel
from fastmeta._kernels.machinery.simd import LANES, load, splat, store, where_less
from fastmeta._kernels.machinery.simd_math import exp
from fastmeta._typing import Array

_TILE = 2 * LANES


def shares_of(points: Array, means: Array, whiteners: Array, heights: Array) -> tuple[Array, Array]:
    """Return the components' ``(k, n)`` shares of ``(q, n)`` points, and the log density there.

    ``whiteners`` is ``(k, q, q)`` and lower triangular, and ``heights`` the log densities' peaks.
    """
    (q, n), k = points.shape, len(means)
    padded = np.zeros((q, -(-n // _TILE) * _TILE))
    padded[:, :n], out = points, np.empty((k + 2, padded.shape[1]))
    _shares(padded, *(np.array(each, order="C") for each in (means, whiteners, heights)), out)
    return out[:k, :n], out[k, :n] + np.log(out[k + 1, :n])


@kernel
def _shares(points: Array, means: Array, whiteners: Array, heights: Array, out: Array) -> None:
    (q, n), k = points.shape, len(means)
    for first in range(0, n, _TILE):
        zero = splat(0, load(points, first, 2))
        top = splat(-np.inf, zero)
        for c in range(k):
            squares = zero
            for i in range(q):
                white = zero
                for j in range(i + 1):
                    gap = load(points, j * n + first, zero) - splat(means[c, j], zero)
                    white += splat(whiteners[c, i, j], zero) * gap
                squares += white * white
            height = splat(heights[c], zero) - splat(0.5, zero) * squares
            store(out, c * n + first, height)
            top = where_less(height, top, top, height)  # In this order, NaN stays NaN.
        total = zero
        for at in range(first, k * n, n):
            share = exp(load(out, at, zero) - top)
            store(out, at, share)
            total += share
        inverse = splat(1, zero) / total
        for at in range(first, k * n, n):
            store(out, at, load(out, at, zero) * inverse)
        store(out, k * n + first, top)
        store(out, (k + 1) * n + first, total)


def propose_steps(
    points: Array,
    shares: Array,
    mixture: tuple[Array, Array, Array],
    fresh: Array,
    sizes: Array,
    picks: Array,
    noise: Array,
) -> Array:
    """Move ``(q, n)`` points part of the way to new draws, each within one component.

    ``mixture`` has the weights, means and Cholesky factors. The ``(n,)`` uniform ``picks`` choose
    components by their weights where ``fresh``, and else by the points' ``(k, n)`` shares. A size
    of 1 forgets the point. ``noise`` is ``(n, q)`` and standard normal.
    """
    out, tables = np.empty(points.shape), (np.array(each, order="C") for each in mixture)
    points, shares = np.ascontiguousarray(points), np.ascontiguousarray(shares)
    _propose(points, shares, *tables, fresh, sizes, picks, noise, out)
    return out


@kernel
def _propose(
    points: Array,
    shares: Array,
    weights: Array,
    means: Array,
    factors: Array,
    fresh: Array,
    sizes: Array,
    picks: Array,
    noise: Array,
    out: Array,
) -> None:
    for row in range(len(noise)):
        passed, mass = 0, 0.0
        for k in range(len(weights) - 1):
            mass += weights[k] if fresh[row] else shares[k, row]
            passed += mass < picks[row]
        c, size = uint64(passed), sizes[row]
        kept = math.sqrt(1 - size * size)
        for i in range(len(points)):
            offset = 0.0
            for j in range(i + 1):
                offset += factors[c, i, j] * noise[row, j]
            out[i, row] = means[c, i] + kept * (points[i, row] - means[c, i]) + size * offset
