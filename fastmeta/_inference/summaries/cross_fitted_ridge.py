"""Ridge predictions that can serve as statistics, since no row's own target went into its own.

Leaving out single rows would not do: it shifts each prediction by the row's own target, which a
later fit can read back. So leave-one-out only picks the penalty, and whole folds are left out.
"""

from functools import partial

import numpy as np

from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

LEAST_EXPLAINED = 0.01  # Of a target's variance. So little would narrow its posterior by 0.5%.
_PENALTIES = np.logspace(-9, 2, 23)
_N_FOLDS = 8
# The mean leverage. A fit that nearly interpolates is unstable, whatever its leave-one-out error.
_MAX_LEVERAGE = 0.35


def cross_fitted_ridge(features: Array, targets: Array, ties: Array) -> tuple[Array, Array, Array]:
    """Predict ``(n, t)`` standardised targets from ``(n + 1, d)`` features, the last the data's.

    ``ties`` gives each row the first that equals it, or -1. Return ``(n + 1, t)`` predictions
    without each row's own fold, those with it, and the ``(t,)`` leave-one-out squared errors.
    """
    n = len(targets)
    features = features - features[:n].mean(axis=0)
    variances, axes = np.linalg.eigh(features[:n].T @ features[:n] / n)
    components = features @ axes
    links = components[:n].T @ targets / n
    precisions = 1 / (np.maximum(variances, 0)[:, None] + _PENALTIES)
    best, errors, factors = _best_penalties(components[:n], targets, links, precisions)

    fits, is_tied = components @ (links * precisions[:, best]), ties >= 0
    fits[is_tied] = fits[ties[is_tied]]
    predictions, useful = fits.copy(), errors < 1 - LEAST_EXPLAINED

    def predict(fold: int) -> None:
        rows = np.arange(fold, n, _N_FOLDS)
        left_out = components[rows]
        gram = left_out.T @ left_out / n if len(rows) > left_out.shape[1] else None
        for penalty in np.unique(best[useful]):
            columns = np.flatnonzero(useful & (best == penalty))
            other_links = links[:, columns] - left_out.T @ targets[rows][:, columns] / n
            predictions[rows[:, None], columns] = _predict_left_out(
                left_out, gram, precisions[:, penalty], other_links, n
            )

    side_by_side(partial(predict, fold) for fold in range(_N_FOLDS))
    predictions[is_tied] = fits[is_tied]  # Equal data get equal statistics.
    return predictions * factors, fits * factors, errors


def _best_penalties(
    components: Array, targets: Array, links: Array, precisions: Array
) -> tuple[Array, Array, Array]:
    """Give each target a penalty's index, its error, and the factor that undoes its shrinkage.

    A statistic's size does not matter, so a penalty is judged with that factor.
    """
    n, t = targets.shape
    leverages = (1 + np.square(components) @ precisions) / n
    allowed = leverages.mean(axis=0) < _MAX_LEVERAGE
    allowed[-1] = True
    precisions = precisions[:, allowed]
    inflation = np.ascontiguousarray(1 / np.maximum(1 - leverages[:, allowed], 1e-9).T)
    by_component = np.ascontiguousarray(components.T)
    squares, slopes = np.empty((2, t, len(inflation)))
    for j, target in enumerate(np.ascontiguousarray(targets.T)):
        held_out = (links[:, j] * precisions.T) @ by_component
        held_out -= target
        held_out *= inflation
        held_out += target
        sizes = np.einsum("ij,ij->i", held_out, held_out)
        slopes[j] = np.maximum(held_out @ target, 0) / (sizes + 1e-300)
        held_out *= slopes[j, :, None]
        held_out -= target
        squares[j] = np.einsum("ij,ij->i", held_out, held_out) / n
    best = np.arange(t), squares.argmin(axis=1)
    return np.flatnonzero(allowed)[best[1]], squares[best], slopes[best]


def _predict_left_out(
    rows: Array, gram: Array | None, precisions: Array, links: Array, n: int
) -> Array:
    """Predict some of n rows by a fit to the others, through the smaller of two systems."""
    if gram is not None:
        return rows @ np.linalg.solve(np.diag(1 / precisions) - gram, links)
    scaled = rows * precisions
    return np.linalg.solve(np.eye(len(rows)) - scaled @ rows.T / n, scaled @ links)
