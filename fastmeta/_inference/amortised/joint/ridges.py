"""Keeping draws on a thin ridge that runs into the bounds.

A net's mixture is cut to the bounds one parameter after another. If the first few are drawn where
the ridge has left the box, the cut pushes the others off the ridge. Training hardly minds that,
since no simulation lies there. But how far from an estimate θ can lie across a ridge is known.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri

from fastmeta._typing import Array

_THIN = 0.1  # The sd of a ridge, over that of the widest direction.
_LEVELS = np.array([0.25, 0.5, 0.75, 0.95, 0.99])
_MOST_UNEVEN = 1.35  # Between those quantiles of the errors, each over that of a normal law.
_ROWS_PER_TERM = 10  # With fewer, least squares would add much error of its own.
_FALSE_STRAYS = 0.005  # The share of right draws that are moved too, which does them no harm.
_MIRRORINGS = 20


@dataclass(frozen=True)
class Ridges:
    """k combinations of the parameters that least squares tells with standard normal errors."""

    across: Array  # (q, k), orthogonal
    coef: Array  # (1 + d, k): their estimates, from a constant and the scores

    @classmethod
    def fit(cls, scores: Array, warped: Array) -> "Ridges | None":
        """Look for them in ``(n, d)`` scores and ``(n, q)`` warped parameters."""
        (n, d), q = scores.shape, warped.shape[1]
        if n < _ROWS_PER_TERM * (d + q):
            return None
        terms = np.column_stack([np.ones(n), scores])
        coef = np.linalg.lstsq(terms.T @ terms, terms.T @ warped, 1e-14)[0]
        errors = (warped - terms @ coef) * np.sqrt((n + d) / (n - d))  # As on new rows.
        variances, axes = np.linalg.eigh(errors.T @ errors / n)
        across = axes / np.sqrt(np.maximum(variances, 1e-30))
        of_normal = ndtri((1 + _LEVELS[:, None]) / 2)
        sds = np.quantile(np.abs(errors @ across), _LEVELS, axis=0) / of_normal
        is_normal = sds.max(axis=0) < _MOST_UNEVEN * sds.min(axis=0)
        kept = is_normal & (variances < _THIN**2 * variances[-1])
        return cls(across[:, kept], coef @ across[:, kept]) if kept.any() else None

    def centres(self, scores: Array) -> Array:
        """Estimate the combinations from ``(n, d)`` scores."""
        return self.coef[0] + np.einsum("nd,dk->nk", scores, self.coef[1:])

    def restore(self, draws: Array, centres: Array, box: Array, normals: Array) -> None:
        """Put the strays among ``(n, m, q)`` draws back on their ridges, in place.

        Each gets new errors from its own ``normals``. It is then mirrored into the box and put back
        on the ridges in turn, until both hold.
        """
        k, back = self.across.shape[1], (self.across / np.square(self.across).sum(axis=0)).T
        errors = np.einsum("nmq,qk->nmk", draws, self.across) - centres[:, None]
        strays = np.nonzero(np.square(errors).sum(axis=2) > chdtri(k, _FALSE_STRAYS))
        points = draws[strays]
        aims = centres[strays[0]] + np.broadcast_to(normals[..., -k:], errors.shape)[strays]
        for _ in range(_MIRRORINGS):
            misses = aims - np.einsum("sq,qk->sk", points, self.across)
            points += np.einsum("sk,kq->sq", misses, back)
            points = 2 * points.clip(*box) - points
        draws[strays] = points.clip(*box)
