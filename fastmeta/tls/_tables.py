"""Steps 1 and 2 of the paper's procedure, on their own: the ε-table and the sensitivity β."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq

from fastmeta._base.checks import as_floats, as_positive, require_choice, require_finite
from fastmeta._base.memory import require_memory
from fastmeta._kernels.competitive import sensitivity
from fastmeta._kernels.competitive.net_errors import as_columns, tabulate
from fastmeta._runs.blocks import Block, block_size, cut
from fastmeta._runs.threads import iterate_blocks
from fastmeta._typing import Array
from fastmeta.tls._checks import ERRORS, MAX_VALUES, as_nets, as_points

_SOLVE_WORK = 200


def error_table(nets: Any, points: Any, *, error: str = "absolute") -> Array:
    """Tabulate the error of each competitive net at each point.

    Parameters
    ----------
    nets : array of shape (P, k) or (P, k, d)
    points : array of shape (U,) or (U, d)
    error : {"absolute", "squared"}
        The Euclidean distance to the nearest neuron, or its square.

    Returns
    -------
    ndarray of shape (P, U)
        At most 250 million entries. ``predict`` never builds it, and has no such limit.
    """
    require_choice(error, "error", ERRORS)
    nets, points = as_nets(nets, "nets"), as_points(points, "points")
    if nets.shape[2] != points.shape[1]:
        raise ValueError(
            f"The neurons have {nets.shape[2]} dimensions, but the points have {points.shape[1]}."
        )
    require_memory(len(nets) * len(points), "The table", limit=MAX_VALUES)
    table, columns = np.empty((len(nets), len(points))), as_columns(points)

    def fill(block: Block, _stop: Array) -> None:
        tabulate(nets[slice(*block)], columns, error == "squared", table[slice(*block)])

    blocks = cut(len(nets), block_size(len(nets), nets.shape[1] * columns.size))
    list(iterate_blocks(fill, blocks, threaded=True))
    return table


def solve_beta(table: Any, target_error: float, *, pooled: bool = False) -> Array:
    """Solve equation 19 for the sensitivity β at which a net's mean error is the target.

    β is negative where the target is above the plain mean of the net's row.

    Parameters
    ----------
    table : array of shape (P, U)
        Each net's errors at points that are uniform over the domain.
    target_error : float
    pooled : bool
        Give all nets the one β at which their mean errors average to the target.

    Returns
    -------
    ndarray of shape (P,)
        NaN where there is no root: the target is not strictly between the row's extremes.
    """
    target = as_positive(target_error, "target_error")
    table = np.require(as_floats(table, "table"), requirements="W")
    if table.ndim != 2 or table.size == 0:
        raise ValueError(
            f"table must have the shape (P, U) and not be empty, but has {table.shape}."
        )
    require_finite(table, "table")
    score = functools.partial(_score_in_blocks, table, target)
    if pooled:
        return np.full(len(table), pooled_beta(score, target))
    return score(np.nan)[:, sensitivity.BETA].copy()


def score_table(table: Array, target: float, beta: float) -> Array:
    """Give the rows of a ``(P, U)`` table the scores that ``sensitivity`` lists."""
    scores = np.full((len(table), sensitivity.N_SCORES), np.nan)
    sensitivity.score_tables(table, np.empty((len(table), 0)), target, beta, scores)
    return scores


def _score_in_blocks(table: Array, target: float, beta: float) -> Array:
    def score(block: Block, _stop: Array) -> Array:
        return score_table(table[slice(*block)], target, beta)

    blocks = cut(len(table), block_size(len(table), _SOLVE_WORK * table.shape[1]))
    return np.concatenate(list(iterate_blocks(score, blocks, threaded=True)))


def pooled_beta(score: Callable[[float], Array], target: float) -> float:
    """Find the β at which the mean errors in ``score(β)`` average to the target, or NaN."""
    least, most = score(0.0)[:, [sensitivity.LEAST, sensitivity.MOST]].mean(axis=0)
    if not least < target < most:
        return np.nan

    @functools.cache
    def excess(slope: float) -> float:
        return float(score(slope / (most - least))[:, sensitivity.MODEL_ERROR].mean() - target)

    near, far = 0.0, np.copysign(4.0, excess(0.0))
    while excess(far) * far > 0:
        near, far = far, 4 * far
        if abs(far) > 1e100:  # Only rounding keeps the target from an extreme.
            return np.nan
    return brentq(excess, near, far, xtol=1e-12, rtol=1e-12) / (most - least)
