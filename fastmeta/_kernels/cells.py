"""Work that is shared out over the cells of a competitive net."""

import numpy as np
from numba import prange

from fastmeta._kernels.compile import (
    Array,
    block_range,
    count_blocks,
    kernel,
    parallel_kernel,
    summing_kernel,
)


@kernel
def group_rows(cells: Array, n_cells: int) -> tuple[Array, Array]:
    """Invert ``(n, m)`` cells: cell c holds ``members[starts[c]:starts[c + 1]]``. -1 is no cell."""
    starts = np.zeros(n_cells + 2, np.int64)
    for cell in cells.flat:
        if cell >= 0:
            starts[cell + 2] += 1
    for cell in range(n_cells):
        starts[cell + 2] += starts[cell + 1]
    members = np.empty(starts[-1], np.int64)
    for row in range(len(cells)):
        for cell in cells[row]:
            if cell >= 0:
                members[starts[cell + 1]] = row
                starts[cell + 1] += 1
    return members, starts[:-1]


def blend_experts(
    features: Array, cells: Array, weights: Array, coef: Array, intercept: Array
) -> Array:
    """Average the linear maps of each row's cells.

    ``features`` is ``(n, f)``, ``cells`` and ``weights`` ``(n, m)``, ``coef`` ``(k, t, f)`` and
    ``intercept`` ``(k, t)``. The result is ``(n, t)``.
    """
    out = np.zeros((len(features), coef.shape[1]))
    n_blocks = count_blocks(len(features), 3 * coef.shape[1] * (coef.shape[2] + 20))
    _blend_blocks(n_blocks, features, cells, weights, coef, intercept, out)
    return out


def cell_distances(points: Array, cells: Array, means: Array, whiteners: Array) -> Array:
    """Compute each point's squared Mahalanobis distance in its first cell.

    ``points`` is ``(n, d)``, ``means`` ``(k, d)`` and ``whiteners`` ``(k, d, d)``.
    """
    out = np.empty(len(points))
    n_blocks = count_blocks(len(points), points.shape[1] * (points.shape[1] + 10))
    _distance_blocks(n_blocks, points, cells, means, whiteners, out)
    return out


@parallel_kernel
def _blend_blocks(
    n_blocks: int,
    features: Array,
    cells: Array,
    weights: Array,
    coef: Array,
    intercept: Array,
    out: Array,
) -> None:
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(features))
        _blend_rows(features, cells, weights, coef, intercept, start, stop, out)


@summing_kernel
def _blend_rows(
    features: Array,
    cells: Array,
    weights: Array,
    coef: Array,
    intercept: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    for row in range(start, stop):
        for rank in range(cells.shape[1]):
            cell = cells[row, rank]
            if cell < 0:
                break
            for target in range(coef.shape[1]):
                value = intercept[cell, target]
                for j in range(coef.shape[2]):
                    value += coef[cell, target, j] * features[row, j]
                out[row, target] += weights[row, rank] * value


@parallel_kernel
def _distance_blocks(
    n_blocks: int, points: Array, cells: Array, means: Array, whiteners: Array, out: Array
) -> None:
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(points))
        _distance_rows(points, cells, means, whiteners, start, stop, out)


@summing_kernel
def _distance_rows(
    points: Array, cells: Array, means: Array, whiteners: Array, start: int, stop: int, out: Array
) -> None:
    d = points.shape[1]
    for row in range(start, stop):
        cell, total = cells[row, 0], 0.0
        for i in range(d):
            white = 0.0
            for j in range(d):
                white += whiteners[cell, i, j] * (points[row, j] - means[cell, j])
            total += white * white
        out[row] = total
