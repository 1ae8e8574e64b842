"""Combinations of the parameters that least squares tells more sharply than a copula's draws do.

Each parameter has its own regression and its own quantiles, whose small errors are independent.
Across a thin ridge they are not small. So draws take a Kalman step towards the linear estimate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fastmeta._typing import Array

_ROWS_PER_SCORE = 10
_LEVELS = np.array([0.25, 0.5, 0.75, 0.95])
_LEAST_EXCESS = 1.05
_MOST_UNEVEN = 1.35


@dataclass(frozen=True)
class Ridges:
    """k combinations of the warped parameters, whose linear estimates have errors of unit sd."""

    across: Array  # (p, k): the combinations
    coef: Array  # (1 + d, k): their estimates, from a constant and the scores
    back: Array  # (k, p): how the parameters move with each
    variances: Array  # (k,): of the copula's draws around those estimates, all over 1

    @classmethod
    def fit(
        cls, scores: Array, truth: Array, location: Array, draws: Array, usable: Array
    ) -> "Ridges | None":
        """Study held-out ``(n, p)`` parameters, with the estimate of each and a draw for each."""
        (n, d), q = scores.shape, int(usable.sum())
        if q < 2 or n < _ROWS_PER_SCORE * (d + q):
            return None
        terms = np.column_stack([np.ones(n), scores])
        coef = np.linalg.lstsq(terms.T @ terms, terms.T @ truth[:, usable], 1e-14)[0]
        errors, strays = (each[:, usable] - terms @ coef for each in (truth, draws))
        errors *= np.sqrt((n + d) / (n - d))  # As they would be on new rows.
        spectrum, axes = np.linalg.eigh(errors.T @ errors / n)
        white = axes / np.sqrt(np.maximum(spectrum, 1e-14 * spectrum[-1] + 1e-28))
        spreads = (draws - location)[:, usable] @ white
        across = white @ np.linalg.eigh(spreads.T @ spreads)[1]
        own, drawn = (
            np.quantile(np.abs(each @ across), _LEVELS, axis=0)
            for each in (errors, (draws - location)[:, usable])
        )
        # A combination whose errors vary with the data is better left to the local scales.
        unevenness = own / ndtri((1 + _LEVELS[:, None]) / 2)
        even = unevenness.max(axis=0) < _MOST_UNEVEN * unevenness.min(axis=0)
        variances = np.square(strays @ across).mean(axis=0)
        wider = (drawn > own).all(axis=0) & (drawn.sum(axis=0) > _LEAST_EXCESS * own.sum(axis=0))
        if not (kept := even & wider & (variances > 1.01)).any():
            return None
        embed = np.eye(len(usable))[:, usable]
        back = np.linalg.inv(across)[kept] @ embed.T
        return cls(embed @ across[:, kept], coef @ across[:, kept], back, variances[kept])

    def centres(self, scores: Array) -> Array:
        """Estimate the combinations from ``(n, d)`` scores."""
        return self.coef[0] + scores @ self.coef[1:]

    def sharpen(self, draws: Array, centres: Array, rng: np.random.Generator) -> Array:
        """Move ``(n, p)`` warped draws, so that each combination has unit variance."""
        gain = 1 - 1 / self.variances
        aims = centres + rng.standard_normal(centres.shape) / np.sqrt(gain)
        return draws + (gain * (aims - draws @ self.across)) @ self.back

    def log_tilt(self, points: Array, centres: Array, draws: Array) -> Array:
        """Return what `sharpen` adds to the log density of ``(n, m, p)`` points.

        It is normalised as if the copula's ``(n, j, p)`` draws were normal across the ridges.
        """
        root = np.sqrt(1 - 1 / self.variances)
        own, drawn = (root * (each @ self.across - centres[:, None]) for each in (points, draws))
        mean = drawn.mean(axis=1, keepdims=True)
        total = np.eye(len(root)) + (drawn - mean).mT @ (drawn - mean) / drawn.shape[1]
        cost = np.linalg.slogdet(total)[1] + (mean @ np.linalg.solve(total, mean.mT))[:, 0, 0]
        return (cost[:, None] - np.square(own).sum(axis=2)) / 2
