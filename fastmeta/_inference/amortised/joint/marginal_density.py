"""The density of one marginal of a copula's draws, mirrored at the bounds as its draws are."""

import numpy as np
from scipy.special import ndtr, ndtri

from fastmeta._inference.amortised.error_shapes import NODES, Marginal
from fastmeta._inference.amortised.regression.gate import Cells
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._typing import Array


def marginal_terms(
    marginal: Marginal,
    warp: Warp,
    support: Support,
    j: int,
    place: tuple[Array, Array],
    values: Array,
) -> tuple[Array, Array]:
    """Return the normal scores and the log densities of parameter j's ``(n, m)`` values.

    ``place`` is its ``(n,)`` locations and log scales, and ``warp`` is its own.
    """
    cells, (location, log_scale) = marginal.cells(*place), (each[:, None] for each in place)

    def at(points: Array) -> tuple[Array, Array]:
        scores, log_slope = _score(marginal, cells, (warp(points) - location) / np.exp(log_scale))
        return scores, log_slope - log_scale + warp.log_slopes(points) + log_normal(scores)

    low, high = support.low[j], support.high[j]
    if support.discrete[j]:
        below, above = _cell_of(values, support, j)
        first = np.where(values > low, at(below)[0], -np.inf)
        last = np.where(values < high, at(above)[0], np.inf)
        side = np.where(first > -last, -1, 1)  # The lower tail keeps its digits.
        ends = ndtr(side * first), ndtr(side * last)
        level = ((ends[0] + ends[1]) / 2).clip(1e-300, 1 - 1e-16)
        return side * ndtri(level), np.log(np.maximum(np.abs(ends[1] - ends[0]), 1e-300))
    scores, height = at(values)
    if not np.isfinite([low, high]).any():
        return scores, height
    under, over = ndtr(scores), ndtr(-scores)
    for bound, sign in (low, 1), (high, -1):
        if np.isfinite(bound):
            mirrored, extra = at(2 * bound - values)
            moved, height = sign * ndtr(sign * mirrored), np.logaddexp(height, extra)
            under, over = under - moved, over + moved
    folded = np.sign(over - under) * ndtri(np.minimum(under, over).clip(1e-300, 0.5))
    # At a bound the score is infinite, and a copula would have no height or no limit there.
    return folded.clip(scores - 1, scores + 1), height


def log_normal(scores: Array) -> Array:
    """Return the standard normal's log density."""
    return -(scores**2 + np.log(2 * np.pi)) / 2


def _cell_of(values: Array, support: Support, j: int) -> tuple[Array, Array]:
    """Return the ends of the stretch that is rounded to each whole number."""
    below, above = values - 0.5, values + 0.5
    for left, right in support.gaps_of.get(j, ()):
        below[values == right] = above[values == left] = (left + right) / 2
    return below, above


def _score(marginal: Marginal, cells: Cells, errors: Array) -> tuple[Array, Array]:
    """Undo `quantile`, smoothly, for n cells and ``(n, m)`` errors. Add the log slope."""
    tables = np.einsum("nc,nck->nk", cells.weight, marginal.smoothed[cells.unit])
    left = np.array([own.searchsorted(e) for own, e in zip(tables, errors, strict=True)], int)
    left = (left.reshape(errors.shape) - 1).clip(0, len(NODES) - 2)
    below, above = (np.take_along_axis(tables, left + i, axis=1) for i in (0, 1))
    slope = (NODES[1] - NODES[0]) / np.maximum(above - below, 1e-100)
    return (NODES[left] + slope * (errors - below)).clip(-1e100, 1e100), np.log(slope)
