"""Ridge regression from Gram matrices, with penalties weighed by generalised cross-validation."""

import numpy as np

from fastmeta._typing import Array

_PENALTIES = np.logspace(-10, 3, 27)
# Plain GCV underpenalises now and then. Counting each degree of freedom a little more cures it.
_DOF_COST = 1.4
_EM_STEPS = 4
# Features arrive with a spread of about 1. One that hardly varies in a cell must not get a huge
# coefficient there, so it is not scaled all the way up.
_VARIANCE_FLOOR = 1e-2


def mean_and_covariance(grams: Array) -> tuple[Array, Array, Array]:
    """Split ``(k, w + 1, w + 1)`` Gram matrices into counts, means and covariances."""
    counts = grams[:, -1, -1]
    divisor = np.maximum(counts, 1)[:, None]
    means = grams[:, -1, :-1] / divisor
    return counts, means, grams[:, :-1, :-1] / divisor[:, None] - means[:, :, None] * means[:, None]


def solve_ridge(grams: Array, n_features: int) -> tuple[Array, Array]:
    """Regress the later columns on the first ``n_features``, with penalties per cell and target.

    Returns coefficients of shape ``(k, t, f)`` and intercepts of shape ``(k, t)``. Both are zero
    for a cell with too few rows to learn from.
    """
    counts, means, covariance = mean_and_covariance(grams)
    f = n_features
    variances = np.maximum(np.einsum("kii->ki", covariance), 0)  # Rounding may take one below 0.
    scale = np.sqrt(variances[:, :f] + _VARIANCE_FLOOR)[:, :, None]
    spectrum, axes = np.linalg.eigh(covariance[:, :f, :f] / scale / scale.swapaxes(1, 2))
    spectrum = np.maximum(spectrum, 0)[:, :, None]
    projected = axes.swapaxes(1, 2) @ (covariance[:, :f, f:] / scale)

    inverse = 1 / (spectrum + _PENALTIES)
    explained = (projected**2).swapaxes(1, 2) @ (inverse * (1 + _PENALTIES * inverse))
    residual = np.maximum(variances[:, f:, None] - explained, 1e-15 * variances[:, f:, None])
    dof = 1 + (spectrum * inverse).sum(axis=1, keepdims=True)
    spare = 1 - _DOF_COST * dof / np.maximum(counts, 1)[:, None, None]
    score = np.log(residual + 1e-300) - 2 * np.log(np.maximum(spare, 0.1))
    weights = _weigh_penalties(counts[:, None, None] / 2 * score + 1e9 * (spare <= 0.1))

    coef = (axes @ (projected * (inverse @ weights.swapaxes(1, 2))) / scale).swapaxes(1, 2)
    intercept = (
        _shrunk(means[:, f:], variances[:, f:], counts) - (coef @ means[:, :f, None])[..., 0]
    )
    thin = counts < 10
    coef[thin], intercept[thin] = 0, 0
    return np.ascontiguousarray(coef), intercept


def _weigh_penalties(cost: Array) -> Array:
    """Turn ``(k, t, m)`` costs, in nats, into each cell's weights over the m penalties.

    Among hundreds of cells, some would fit noise by chance if each chose alone. So a few EM steps
    learn which penalties suit the cells as a whole, and a cell needs evidence to depart from them.
    """
    likelihood = np.exp(np.maximum(cost.min(axis=2, keepdims=True) - cost, -200))
    weights = likelihood / likelihood.sum(axis=2, keepdims=True)
    for _ in range(_EM_STEPS):
        weights = likelihood * (weights.mean(axis=0) + 1e-30)
        weights /= weights.sum(axis=2, keepdims=True)
    return weights


def _shrunk(means: Array, variances: Array, counts: Array) -> Array:
    """Pull the cells' ``(k, t)`` mean targets towards zero, by as much as looks like noise.

    The targets are what earlier layers left, so zero is the fallback. A cell keeps its mean if
    the means stand out across all cells, or if its own does.
    """
    evidence = means**2 * counts[:, None] / np.maximum(variances, 1e-100) + 1e-100
    return means * np.maximum(np.maximum(1 - 1 / evidence.mean(axis=0), 1 - 4 / evidence), 0)
