"""Filling the gaps in raw values with what the others suggest, so that a regression is smooth.

The values' normal scores are taken as Gaussian, with a few factors. If that is wrong the estimate
is less sharp, but no less calibrated: simulations and data are filled alike.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.regression.normal_scores import Scores
from fastmeta._inference.statistics.gapped import GappedValues
from fastmeta._inference.statistics.kinds import Joined, Statistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.threads import one_blas_thread

_MAX_FACTORS = 24
_MAX_ROWS, _LEAST_ROWS = 3000, 50
_EM_STEPS = 12
_LEAST_NOISE = 1e-6


@dataclass(frozen=True)
class Imputed:
    """The scores of k values with their gaps filled, and then the marks of the gaps."""

    inner: Statistics
    scores: Scores
    mean: Array  # (k,)
    loadings: Array  # (k, r), in units of the noise
    noise: float

    @classmethod
    def fit(cls, inner: Statistics, table: Array) -> "Imputed":
        """Learn from ``(n, 2k)`` statistics by stochastic EM."""
        values, marks = np.hsplit(table[:_MAX_ROWS], 2)
        values, gaps, rng = values.copy(), marks == 1, np.random.default_rng(0)
        for column, hidden in zip(values.T, gaps.T, strict=True):
            if not hidden.all():
                column[hidden] = rng.choice(column[~hidden], hidden.sum())
        scores = Scores.fit(values)
        filled, r = scores.clipped(values), min(values.shape[1] - 1, _MAX_FACTORS)
        for _ in range(_EM_STEPS):
            spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(filled.T)))
            rest = len(spectrum) - r
            variance = max(spectrum[:rest].mean(), _LEAST_NOISE)
            loadings = axes[:, rest:] * np.sqrt(np.maximum(spectrum[rest:] / variance - 1, 0))
            own = cls(inner, scores, filled.mean(axis=0), loadings, float(variance**0.5))
            # A draw given the rest is a free draw, corrected by what it fails to match.
            free = rng.normal(size=(len(gaps), r)) @ loadings.T + rng.normal(size=gaps.shape)
            filled = own._filled(filled - own.noise * free, gaps) + own.noise * free
        return own

    @property
    def name(self) -> str:
        """What to call it."""
        return self.inner.name

    @property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        return self.inner.names

    @property
    def width(self) -> int:
        """The number of statistics."""
        return self.inner.width

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Flatten each data set, and fill it."""
        return self.fill(self.inner(batch))

    def fill(self, table: Array) -> Array:
        """Fill ``(n, 2k)`` statistics."""
        values, marks = np.hsplit(table, 2)
        scores = self.scores(np.ascontiguousarray(values))
        with one_blas_thread():
            filled = self._filled(self.scores.clip(scores), marks == 1)
        return np.hstack([np.where(marks == 1, filled, scores), marks])

    def _filled(self, scores: Array, gaps: Array) -> Array:
        (k, r), seen = self.loadings.shape, 1.0 - gaps
        products = (self.loadings[:, :, None] * self.loadings[:, None]).reshape(k, r * r)
        precisions = (seen @ products).reshape(len(seen), r, r) + np.eye(r)
        pulls = (seen * (scores - self.mean)) @ self.loadings
        factors = np.linalg.solve(precisions, pulls[..., None])[..., 0]
        return np.where(gaps, self.mean + factors @ self.loadings.T, scores)


def with_imputation(statistics: Statistics, table: Array) -> tuple[Statistics, Array]:
    """Have all raw values with gaps filled, as ``(n, d)`` simulations suggest. Fill those too."""
    members = list(statistics.members if isinstance(statistics, Joined) else [statistics])
    if not any(map(_has_gaps, members)):
        return statistics, table
    good, table, start = np.isfinite(table).all(axis=1), table.copy(), 0
    for i, member in enumerate(members):
        own = table[:, start : (start := start + member.width)]
        if _has_gaps(member) and good.sum() >= _LEAST_ROWS:
            with one_blas_thread():
                members[i] = imputed = Imputed.fit(member, own[good])
            for rows in np.array_split(np.flatnonzero(good), len(own) // _MAX_ROWS + 1):
                own[rows] = imputed.fill(own[rows])
    if isinstance(statistics, Joined):
        return replace(statistics, members=tuple(members)), table
    return members[0], table


def _has_gaps(member: Statistics) -> bool:
    own = member if isinstance(member, GappedValues) else getattr(member, "inner", None)
    return isinstance(own, GappedValues) and not own.layout.missing.places
