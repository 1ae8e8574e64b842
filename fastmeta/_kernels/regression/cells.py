"""Work that is shared out over the cells of a competitive net."""

import numpy as np

from fastmeta._kernels.machinery.compile import kernel, square
from fastmeta._kernels.machinery.parallel import Span, address_for, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import LANES, load_first, splat, total
from fastmeta._typing import Array


def group_rows(cells: Array, n_cells: int) -> tuple[Array, Array]:
    """Invert ``(n, m)`` cells: cell c holds ``members[starts[c]:starts[c + 1]]``. -1 is no cell."""
    members, starts = np.empty(cells.size, np.int64), np.zeros(n_cells + 2, np.int64)
    _group_rows(cells, n_cells, members, starts)
    return members[: starts[-1]], starts[:-1]


@kernel
def _group_rows(cells: Array, n_cells: int, members: Array, starts: Array) -> None:
    for cell in cells.flat:
        if cell >= 0:
            starts[cell + 2] += 1
    for cell in range(n_cells):
        starts[cell + 2] += starts[cell + 1]
    for row in range(len(cells)):
        for cell in cells[row]:
            if cell >= 0:
                members[starts[cell + 1]] = row
                starts[cell + 1] += 1


def blend_experts(
    features: Array, cells: Array, weights: Array, coef: Array, intercept: Array
) -> Array:
    """Average the linear maps of each row's cells.

    ``features`` is ``(n, f)``, ``cells`` and ``weights`` ``(n, 3)``, ``coef`` ``(k, t, f)`` and
    ``intercept`` ``(k, t)``. The result is ``(n, t)``.
    """
    out = np.empty((len(features), coef.shape[1]))
    n_blocks = count_blocks(len(features), 3 * coef.shape[1] * (coef.shape[2] + 20))
    _blend_rows(n_blocks, len(out), features, cells, weights, coef, intercept, out)
    return out


def address_of_blend() -> int:
    """Let a kernel run `blend_experts`, into a last argument."""
    table, coef = np.empty((0, 0)), np.empty((0, 0, 0))
    return address_for(_blend_rows, table, table.astype(np.int64), table, coef, table, table)


def cell_distances(
    points: Array,
    clipped: Array,
    cells: Array,
    weights: Array,
    means: Array,
    whiteners: Array,
    excess_weight: float,
) -> Array:
    """Average each point's squared Mahalanobis distances in its cells, and add a charge.

    ``points`` is ``(n, d)``, ``means`` ``(k, d)``, and the upper triangular ``whiteners``
    ``(k, d, d)``, which multiply a row from the right. The charge is ``excess_weight`` times the
    squared distance from the ``clipped`` point.
    """
    out = np.empty(len(points))
    n_blocks = count_blocks(len(points), 3 * points.shape[1] * (points.shape[1] + 10))
    arguments = points, clipped, cells, weights, means, whiteners, excess_weight
    _distance_rows(n_blocks, len(out), *arguments, out)
    return out


@parallel_kernel
def _blend_rows(
    span: Span,
    features: Array,
    cells: Array,
    weights: Array,
    coef: Array,
    intercept: Array,
    out: Array,
) -> None:
    _, n_targets, f = coef.shape
    for row in range(*span):
        # A spare place has no weight, so any cell will do for it.
        a, b, c = max(cells[row, 0], 0), max(cells[row, 1], 0), max(cells[row, 2], 0)
        wa, wb, wc = weights[row, 0], weights[row, 1], weights[row, 2]
        for t in range(n_targets):
            products = splat(0, load_first(coef, 0, 1))
            for j in range(0, f, LANES):
                slope = splat(wa, products) * load_first(coef, (a * n_targets + t) * f + j, f - j)
                slope += splat(wb, products) * load_first(coef, (b * n_targets + t) * f + j, f - j)
                slope += splat(wc, products) * load_first(coef, (c * n_targets + t) * f + j, f - j)
                products += slope * load_first(features, row * f + j, f - j)
            out[row, t] = (
                total(products) + wa * intercept[a, t] + wb * intercept[b, t] + wc * intercept[c, t]
            )


@parallel_kernel
def _distance_rows(
    span: Span,
    points: Array,
    clipped: Array,
    cells: Array,
    weights: Array,
    means: Array,
    whiteners: Array,
    excess_weight: float,
    out: Array,
) -> None:
    d = points.shape[1]
    for row in range(*span):
        squares = zero = splat(0, load_first(means, 0, 1))
        for rank in range(cells.shape[1]):
            cell = cells[row, rank]
            if cell < 0:
                break
            for i in range(0, d, LANES):
                white = zero
                for j in range(min(i + LANES, d)):
                    gap = splat(points[row, j] - means[cell, j], zero)
                    white += gap * load_first(whiteners, (cell * d + j) * d + i, d - i)
                squares += splat(weights[row, rank], zero) * white * white
        excess = 0.0
        for j in range(d):
            excess += square(points[row, j] - clipped[row, j])
        out[row] = total(squares) + excess_weight * excess
