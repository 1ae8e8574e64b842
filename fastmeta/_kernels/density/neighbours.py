"""Regressing each value on its neighbours: the sums of products, and what the fit leaves.

Residuals are ``(n, N + 1)`` in float32. The last column is zero, and stands for no neighbour.
"""

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import REGISTER_BYTES, load, splat
from fastmeta._kernels.machinery.simd_math import aligned, sum_lanes
from fastmeta._typing import Array

_LANES = REGISTER_BYTES // 4
_STRIP = 256  # Positions whose columns stay in the first cache, and whose sums suit float32.


def products_of(residuals: Array, columns: Array) -> Array:
    """Sum the products of ``(k, m)`` columns over their m positions, into ``(n, k, k)``."""
    out = np.zeros((len(residuals), len(columns), len(columns)))
    n_blocks = count_blocks(len(out), columns.size * (8 + len(columns) // 2))
    _sum_products(n_blocks, len(out), residuals, np.ascontiguousarray(columns), out)
    return out


@parallel_kernel
def _sum_products(span: Span, residuals: Array, columns: Array, out: Array) -> None:
    k, m = columns.shape
    strip = aligned(k * _STRIP, np.float32)
    zero = splat(0, load(strip, 0, 1))
    for row in range(span[0], span[1]):
        for first in range(0, m, _STRIP):
            count = _STRIP if first + _STRIP < m else m - first
            padded = (count + _LANES - 1) // _LANES * _LANES
            for a in range(k):
                for i in range(count):
                    place = uint64(columns[a, uint64(first + i)])
                    strip[uint64(a * _STRIP + i)] = residuals[uint64(row), place]
                for i in range(count, padded):
                    strip[uint64(a * _STRIP + i)] = 0
            for a in range(k):
                for b in range(a + 1):
                    sums = zero
                    for i in range(0, padded, _LANES):
                        sums += load(strip, a * _STRIP + i, 1) * load(strip, b * _STRIP + i, 1)
                    out[row, a, b] += sum_lanes(sums)
                    out[row, b, a] = out[row, a, b]


def innovations_of(residuals: Array, neighbours: Array, classes: Array, links: Array) -> Array:
    """Take from each residual its ``(N, k)`` neighbours times ``(n, classes, k)`` links."""
    out = np.empty((len(residuals), len(classes)), np.float32)
    n_blocks = count_blocks(len(out), 4 * neighbours.size + 1)
    _subtract_links(n_blocks, len(out), residuals, neighbours, classes, links, out)
    return out


@parallel_kernel
def _subtract_links(
    span: Span, residuals: Array, neighbours: Array, classes: Array, links: Array, out: Array
) -> None:
    for row in range(span[0], span[1]):
        own, coefficients = residuals[row], links[row]
        for i in range(len(classes)):
            left, kind = own[i], uint64(classes[i])
            for j in range(neighbours.shape[1]):
                left -= coefficients[kind, j] * own[uint64(neighbours[i, j])]
            out[row, i] = left
