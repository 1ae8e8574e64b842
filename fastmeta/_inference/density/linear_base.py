"""A sparse Gaussian regression of the statistics on θ, which the nets then correct.

Each statistic is regressed on functions of θ and on the residuals of the statistics before it, so
the residuals are white. Terms that explain next to nothing are left out: where few terms matter,
that is worth many simulations.
"""

import numpy as np

from fastmeta._inference.density.columns import ForwardSelection
from fastmeta._typing import Array

# The squared t statistic that keeps a term. Noise passes the first 8% of the time, and the second
# 0.2% of the time.
_LEAST_T_SQUARED, _SURE_T_SQUARED = 3.0, 10.0
_ROWS_PER_TERM = 5  # No more terms are added past this, lest the fit nearly interpolate.
_ROUNDING = 1e-13


def fit_base(terms: Array, n_linear: int, values: Array) -> tuple[Array, Array]:
    """Whiten ``(n, d)`` statistics given ``(n, f)`` terms, of which the first is constant.

    The first ``n_linear`` terms are in unless they prove useless; the rest only if significant.
    Return the residuals, and ``(f, d)`` coefficients that give those of statistics of zero.
    """
    (n, f), d = terms.shape, values.shape[1]
    # Its rows are the standardised terms, and then each statistic's residuals as they are found.
    table, centre = np.empty((f + d, n)), terms.mean(axis=0)
    table[:f] = terms.T
    table[1:f] -= centre[1:, None]
    scale = np.sqrt(np.einsum("fn,fn->f", table[:f], table[:f]) / n) + 1e-100
    table[:f] /= scale[:, None]
    gram, coef = np.eye(f + d), np.zeros((f, d))
    gram[:f, :f] = table[:f] @ table[:f].T / n + _ROUNDING * np.eye(f)
    for j, column in enumerate(values.T):
        k = f + j
        regressors, centred = table[:k], column - column.mean()
        links, start = regressors @ centred / n, np.r_[:n_linear, f:k]
        chosen, noise = _add_terms(gram[:k, :k], links, centred @ centred / n, start, n)
        chosen = chosen[
            _drop_terms(gram[np.ix_(chosen, chosen)], links[chosen], noise, chosen >= f)
        ]
        block, used = gram[np.ix_(chosen, chosen)], regressors[chosen]
        slopes = np.linalg.solve(block, links[chosen])
        for _ in range(2):  # This recovers residuals that are far under the statistic's spread.
            slopes += np.linalg.solve(block, used @ (column - slopes @ used) / n)
        residuals = column - slopes @ used
        sd = np.sqrt(residuals @ residuals / max(n - len(chosen), 1)) + 1e-300
        table[k] = residuals / sd
        gram[k, :k] = gram[:k, k] = regressors @ table[k] / n
        all_slopes = np.bincount(chosen, slopes, k)
        coef[:, j] = -(all_slopes[:f] + coef[:, :j] @ all_slopes[f:]) / sd
    coef /= scale[:, None]
    coef[0] -= centre[1:] @ coef[1:]
    return table[f:].T, coef


def _add_terms(
    gram: Array, links: Array, variance: float, start: Array, n: int
) -> tuple[Array, float]:
    """Add terms to ``start`` while they help much. Also return what a useless one would explain."""
    selection = ForwardSelection(gram.__getitem__, gram.diagonal(), links, resolution=1e-9)
    selection.start_with(start)
    least_t_squared = 2 * np.log(len(gram)) + 6  # The best of d useless terms reaches 2 log(d).
    while True:
        gains, n_chosen = selection.gains(), len(selection.chosen)
        unexplained = max(variance - selection.explained, _ROUNDING * variance + 1e-300)
        noise = unexplained / max(n - n_chosen, 1)
        if n_chosen >= n // _ROWS_PER_TERM or gains.max() < least_t_squared * noise:
            return np.array(selection.chosen), noise
        selection.add(int(gains.argmax()))


def _drop_terms(gram: Array, links: Array, noise: float, is_statistic: Array) -> Array:
    """Drop the weakest term until all are significant, and mark the rest. The constant stays."""
    inverse = np.linalg.inv(gram)
    slopes, kept = inverse @ links, np.ones(len(links), bool)
    t_squared = slopes**2 / np.maximum(inverse.diagonal() * noise, 1e-300)
    least = _least_t_squared(t_squared, is_statistic)
    while True:
        losses = np.where(kept, slopes**2 / np.maximum(inverse.diagonal() * least, 1e-300), np.inf)
        losses[0] = np.inf
        worst = int(losses.argmin())
        if losses[worst] > noise:
            return kept
        column = inverse[worst] / inverse[worst, worst]
        slopes = slopes - slopes[worst] * column
        inverse = inverse - np.outer(inverse[worst], column)
        kept[worst] = False


def _least_t_squared(t_squared: Array, is_statistic: Array) -> Array:
    """Ask more of links between statistics if the weak ones, taken together, look like chance.

    Among independent statistics a twelfth of all pairs would else be linked, which blurs the mean.
    """
    weak = t_squared[is_statistic & (t_squared < _SURE_T_SQUARED)]
    by_chance = weak.sum() < len(weak) + 2 * np.sqrt(2 * len(weak))
    return np.where(is_statistic & by_chance, _SURE_T_SQUARED, _LEAST_T_SQUARED)
