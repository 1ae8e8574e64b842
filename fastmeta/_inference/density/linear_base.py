"""A sparse Gaussian regression of the statistics on θ, which the nets then correct.

Each statistic is regressed on functions of θ and on what was left of the statistics before it, so
the residuals are white. Terms that explain next to nothing are left out: where few terms matter,
that is worth many simulations.
"""

import numpy as np

from fastmeta._typing import Array

_LEAST_T_SQUARED, _SURE_T_SQUARED = 3.0, 10.0
_ROWS_PER_TERM = 5
_ROUNDING = 1e-13


def fit_base(terms: Array, n_linear: int, values: Array) -> tuple[Array, Array]:
    """Whiten ``(n, d)`` statistics given ``(n, f)`` terms, of which the first is constant.

    The first ``n_linear`` terms are in unless they prove useless, and the rest must earn a place.
    Return the residuals, and ``(f, d)`` coefficients that give those of statistics of zero.
    """
    (n, f), d = terms.shape, values.shape[1]
    table = np.empty((f + d, n))
    table[:f], centre = terms.T, terms.mean(axis=0)
    table[1:f] -= centre[1:, None]
    scale = np.sqrt(np.einsum("fn,fn->f", table[:f], table[:f]) / n) + 1e-100
    table[:f] /= scale[:, None]
    gram, coef = np.eye(f + d), np.zeros((f, d))
    gram[:f, :f] = table[:f] @ table[:f].T / n + _ROUNDING * np.eye(f)
    for j, column in enumerate(values.T):
        own, target = table[: f + j], column - column.mean()
        links, start = own @ target / n, np.r_[:n_linear, f : f + j]
        chosen = _choose(gram[: f + j, : f + j], links, target @ target / n, start, f, n)
        block, used = gram[np.ix_(chosen, chosen)], own[chosen]
        slopes = np.linalg.solve(block, links[chosen])
        for _ in range(2):  # This recovers residuals that are far under the statistic's spread.
            slopes += np.linalg.solve(block, used @ (column - slopes @ used) / n)
        left = column - slopes @ used
        sd = np.sqrt(left @ left / max(n - len(chosen), 1)) + 1e-300
        table[f + j] = left / sd
        gram[f + j, : f + j] = gram[: f + j, f + j] = own @ table[f + j] / n
        every = np.bincount(chosen, slopes, f + j)
        coef[:, j] = -(every[:f] + coef[:, :j] @ every[f:]) / sd
    coef /= scale[:, None]
    coef[0] -= centre[1:] @ coef[1:]
    return table[f:].T, coef


def _choose(gram: Array, links: Array, total: float, start: Array, f: int, n: int) -> Array:
    """Add terms to ``start`` while they help much, then drop those that help little.

    Those from ``f`` on are earlier statistics.
    """
    chosen, floor = list(start), _ROUNDING * total + 1e-300
    rows = np.linalg.solve(
        np.linalg.cholesky(gram[np.ix_(start, start)]), np.c_[gram[start], links[start]]
    )
    spare = gram.diagonal() - np.square(rows[:, :-1]).sum(axis=0)
    link, left = links - rows[:, -1] @ rows[:, :-1], total - rows[:, -1] @ rows[:, -1]
    while len(chosen) < n // _ROWS_PER_TERM:
        gains = np.where(spare > 1e-9, link**2 / np.maximum(spare, 1e-9), 0)
        best = int(gains.argmax())
        if gains[best] * (n - len(chosen)) < (2 * np.log(len(gram)) + 6) * max(left, floor):
            break
        row = np.append(gram[best] - rows[:, best] @ rows[:, :-1], link[best]) / np.sqrt(
            spare[best]
        )
        rows, left = np.vstack([rows, row]), left - gains[best]
        spare, link = spare - row[:-1] ** 2, link - row[-1] * row[:-1]
        chosen.append(best)
    inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
    slopes, kept = inverse @ links[chosen], np.ones(len(chosen), bool)
    noise = max(float(left), floor) / max(n - len(chosen), 1)
    t_squared = slopes**2 / np.maximum(inverse.diagonal() * noise, 1e-300)
    least = _least_t_squared(t_squared, np.array(chosen) >= f)
    while True:
        losses = np.where(kept, slopes**2 / np.maximum(inverse.diagonal() * least, 1e-300), np.inf)
        losses[0] = np.inf
        worst = int(losses.argmin())
        if losses[worst] > noise:
            return np.array(chosen)[kept]
        column = inverse[worst] / inverse[worst, worst]
        slopes, inverse = (
            slopes - slopes[worst] * column,
            inverse - np.outer(inverse[worst], column),
        )
        kept[worst] = False


def _least_t_squared(t_squared: Array, is_statistic: Array) -> Array:
    """Ask more of links between statistics if the weak ones, taken together, look like chance.

    Among independent statistics a twelfth of all pairs would else be linked, which blurs the mean.
    """
    weak = t_squared[is_statistic & (t_squared < _SURE_T_SQUARED)]
    by_chance = weak.sum() < len(weak) + 2 * np.sqrt(2 * len(weak))
    return np.where(is_statistic & by_chance, _SURE_T_SQUARED, _LEAST_T_SQUARED)
