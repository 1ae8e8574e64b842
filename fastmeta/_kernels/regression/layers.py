"""A whole layer of local regressions in one call, a few rows at a time."""

import functools
from typing import NamedTuple

import numpy as np

from fastmeta._kernels.competitive.nearest import N_NEIGHBOURS, address_of_neighbours
from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel, run_at
from fastmeta._kernels.regression.cells import address_of_blend
from fastmeta._kernels.regression.quadratic import KINDS, Products, address_of_expand
from fastmeta._typing import Array

_ROWS_AT_ONCE = 128


class PackedLayer(NamedTuple):
    """A layer's arrays, in the order and the types that the kernel takes."""

    plan: Array  # The two kinds of products, the guide's first column, and then the conditions.
    stretch: Array  # (g,)
    units: Array  # (k, g)
    coef: Array  # (k, t, f)
    intercept: Array  # (k, t)
    limits: Array  # (2, t)

    @classmethod
    def of(
        cls,
        products: tuple[Products, Products],
        first_of_guide: int,
        conditions: tuple[int, ...],
        *arrays: Array,
    ) -> "PackedLayer":
        """Take the products of the scores and of the guide, and then the arrays after ``plan``."""
        plan = [*map(KINDS.index, products), first_of_guide, *conditions]
        return cls(np.array(plan, np.int64), *(np.require(x, float, ["C", "W"]) for x in arrays))


def add_layer(
    layer: PackedLayer, scores: Array, estimate: Array, out: Array
) -> tuple[Array, Array]:
    """Add a layer's ``(n, t)`` predictions to ``out``, and hold the sums to its limits.

    Its guide is the ``(n, p)`` estimate, which may be ``out``, and then the conditions among the
    ``(n, d)`` scores. All three are C-contiguous. Return the rows' cells and their weights.
    """
    n, (k, t, f) = len(scores), layer.coef.shape
    cells, weights = np.empty((n, N_NEIGHBOURS), np.int64), np.empty((n, N_NEIGHBOURS))
    n_blocks = count_blocks(n, 4 * k + (3 * t + 4) * (f + 20))
    _layer_rows(n_blocks, n, *_parts(), *layer, scores, estimate, out, cells, weights)
    return cells, weights


@functools.cache
def _parts() -> tuple[int, int, int, Array]:
    unread = np.empty(1, np.bool_)
    return address_of_expand(), address_of_neighbours(), address_of_blend(), unread


@parallel_kernel
def _layer_rows(
    span: Span,
    expand: int,
    neighbours: int,
    blend: int,
    all_finite: Array,
    plan: Array,
    stretch: Array,
    units: Array,
    coef: Array,
    intercept: Array,
    limits: Array,
    scores: Array,
    estimate: Array,
    out: Array,
    cells: Array,
    weights: Array,
) -> None:
    most, p, g = min(_ROWS_AT_ONCE, span[1] - span[0]), estimate.shape[1], len(stretch)
    guide, points = np.empty((most, g)), np.empty((most, g))
    features, change = np.empty((most, coef.shape[2])), np.empty((most, out.shape[1]))
    for first in range(span[0], span[1], _ROWS_AT_ONCE):
        n, own, shares = min(most, span[1] - first), cells[first:], weights[first:]
        for i in range(n):
            for j in range(g):
                value = estimate[first + i, j] if j < p else scores[first + i, plan[3 + j - p]]
                guide[i, j], points[i, j] = value, value * stretch[j]
        run_at(expand, n, (scores[first:], plan[0], np.int64(0), features, all_finite))
        run_at(expand, n, (guide, plan[1], plan[2], features, all_finite))
        run_at(neighbours, n, (points, units, own, shares))
        run_at(blend, n, (features, own, shares, coef, intercept, change))
        for i in range(n):
            for j in range(out.shape[1]):
                value = out[first + i, j] + change[i, j]
                out[first + i, j] = min(max(value, limits[0, j]), limits[1, j])
