"""Products of two tables that lie in the cache, for Gram matrices.

A panel's rows are padded to whole registers. A tile of the result, as high as a register is long
and up to 3 registers wide, stays in registers down the whole panel. Only the lower triangle is
computed, because there the few rows that pass a multiple of the padding cost only their own work.
"""

from typing import Any

import numpy as np

from fastmeta._kernels.machinery.compile import helper, inline
from fastmeta._kernels.machinery.simd import LANES, add_outer, add_to_rows, load, zero_rows
from fastmeta._kernels.machinery.simd_math import aligned
from fastmeta._typing import Array

PADDING = max(LANES, 4)
_MAX_NARROW = 64  # A panel up to this wide lies in the first-level cache. Others go by strips.
_LINE = 8  # float64 values in a cache line


def padded_width(width: int) -> int:
    """Round a row's length up to what `add_panel` needs."""
    if width > _MAX_NARROW:  # An odd number of lines spreads a strip over the cache's sets.
        return (-(-width // _LINE) | 1) * _LINE
    return -(-width // PADDING) * PADDING


def symmetric(padded: Array, width: int) -> Array:
    """Mirror the lower triangles that `add_panel` filled, as ``(..., width, width)``."""
    lower = padded[..., :width, :width]
    return np.where(np.tri(width, dtype=bool), lower, lower.swapaxes(-1, -2))


@inline
def aligned_table(n_rows: int, n_columns: int) -> Array:
    """Allocate float64 zeros that start on a register's boundary."""
    return aligned(n_rows * n_columns).reshape(n_rows, n_columns)


@helper
def add_panel(factors: Array, panel: Array, height: int, width: int, gram: Array) -> None:
    """Add ``factors[:height].T @ panel[:height]`` to the lower triangle's first ``width`` rows."""
    end, like = -(-width // PADDING) * PADDING, load(gram, 0, 1)
    step = end if width <= _MAX_NARROW else 3 * PADDING
    for left in range(0, end, step):
        top, right = left, min(left + step, end)
        while width - top > PADDING // 2:
            last = min(top + PADDING, right)
            _add_band(factors, panel, height, top, left, last, zero_rows(PADDING, like), gram)
            top += PADDING
        while top < width:
            _add_band(factors, panel, height, top, left, right, zero_rows(2, like), gram)
            top += 2


@inline
def _add_band(
    factors: Array,
    panel: Array,
    height: int,
    top: int,
    left: int,
    right: int,
    rows: Any,
    gram: Array,
) -> None:
    while right - left >= 3 * LANES and right - left != 4 * LANES:
        _add_tile(factors, panel, height, top, left, rows, load(gram, left, 3), gram)
        left += 3 * LANES
    while right - left >= 2 * LANES:
        _add_tile(factors, panel, height, top, left, rows, load(gram, left, 2), gram)
        left += 2 * LANES
    if left < right:
        _add_tile(factors, panel, height, top, left, rows, load(gram, left, 1), gram)


@inline
def _add_tile(
    factors: Array,
    panel: Array,
    height: int,
    top: int,
    left: int,
    rows: Any,
    like: Any,
    gram: Array,
) -> None:
    padded, sums = len(gram), zero_rows(rows, like)
    for i in range(height):
        sums = add_outer(sums, factors, i * padded + top, load(panel, i * padded + left, like))
    add_to_rows(gram, top * padded + left, padded, sums, like)
