"""Joint draws whose marginals are an estimator's own tables, joined by a copula."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fastmeta._inference.amortised.joint.copula import Copula
from fastmeta._inference.amortised.joint.marginal_density import log_normal, marginal_terms
from fastmeta._inference.amortised.quantiles import QuantilePosterior
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_REDRAWS = 10  # Of a draw that breaks the constraint, before it is moved inside.
_DRAWS_PER_CHUNK = 1 << 16
_DRAWS_TO_NORMALISE = 2000  # They give the share that a constraint allows to within 1%.
_FAR = 1e6  # In normal scores.


@dataclass(frozen=True)
class CopulaJoint:
    """A joint posterior that agrees exactly with the means and the intervals."""

    copula: Copula
    memory: float | None = 0.0

    def given(self, table: QuantilePosterior) -> "CopulaDraws":
        """Join the marginals of some data sets."""
        return CopulaDraws(self, table)


@dataclass(frozen=True)
class CopulaDraws:
    """The draws and the density of the data sets in ``table``."""

    joint: CopulaJoint
    table: QuantilePosterior

    def sample(self, n: int, rng: Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        table, copula, support = self.table, self.joint.copula, self.table.support
        cells, joint_cells = table.cells(), copula.cells(table.location, table.log_scale)
        out = np.empty((len(table) * n, len(support.low)))
        with one_blas_thread():
            for start in range(0, len(out), _DRAWS_PER_CHUNK):
                pending = np.arange(start, min(start + _DRAWS_PER_CHUNK, len(out)))
                for n_left in reversed(range(_REDRAWS)):
                    rows = pending // n
                    scores = copula.sample(joint_cells.take(rows), self.joint.memory, rng)
                    theta = table.at_scores([own.take(rows) for own in cells], rows, scores)
                    out[pending], allowed = self._finish(
                        support.reflect(theta), rows, not n_left, rng
                    )
                    if not len(pending := pending[~allowed]):
                        break
                out[pending] = support.project(out[pending], whole=True)
        return out.reshape(len(table), n, len(support.low))

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""
        support, (n, m, p) = self.table.support, theta.shape
        inside = support.contains(theta.reshape(-1, p)).reshape(n, m)
        theta, out = np.where(inside[..., None], theta, support.anchors[0]), np.empty((n, m))
        step = max(1, _DRAWS_PER_CHUNK // max(m, _DRAWS_TO_NORMALISE))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for rows in (slice(first, first + step) for first in range(0, n, step)):
                some = self if n <= step else replace(self, table=self.table.take(rows))
                out[rows] = some.log_density(theta[rows]) - some._log_share_allowed
        return np.where(inside & ~np.isnan(out), out, -np.inf)

    def log_density(self, theta: Array) -> Array:
        """Do the same inside the support, as if it had no constraint."""
        table, copula, free = self.table, self.joint.copula, self.table.support.free
        scores, out = np.zeros(theta.shape), np.zeros(theta.shape[:2])
        for j in np.flatnonzero(free).tolist():
            marginal, warp = table.learned.marginals[j], table.learned.warp.of(np.array([j]))
            place = table.location[:, j], table.log_scale[:, j]
            scores[..., j], height = marginal_terms(
                marginal, warp, table.support, j, place, theta[..., j]
            )
            out += height - log_normal(scores[..., j].clip(-_FAR, _FAR))
        cells = copula.cells(table.location, table.log_scale)
        return out + copula.log_density(
            cells, scores.clip(-_FAR, _FAR), free, self.joint.memory or 0.0
        )

    def _finish(
        self, theta: Array, rows: Array, is_last: bool, rng: Generator
    ) -> tuple[Array, Array]:
        """Put draws for the data sets ``rows`` on their values, and mark those that are allowed."""
        theta = self.table.support.snap(theta, whole=True)
        return theta, self.table.support.allows(theta)

    @functools.cached_property
    def _free_draws(self) -> Array:
        """Draws from the density with no constraint, at one seed for each data set."""
        support, learned = self.table.support, self.table.learned
        is_whole = support.discrete[support.gaps[:, 0].astype(int)]
        support = replace(support, constraint=None, gaps=support.gaps[is_whole])
        smooth = tuple(replace(each, table=each.smoothed) for each in learned.marginals)
        table = replace(self.table, learned=replace(learned, marginals=smooth), support=support)
        each = (CopulaDraws(self.joint, table.take(row)) for row in np.arange(len(table))[:, None])
        return np.vstack(
            [x.sample(_DRAWS_TO_NORMALISE, stream(root_seed(0, "normalise"))) for x in each]
        )

    @functools.cached_property
    def _log_share_allowed(self) -> Array:
        support = self.table.support
        if not (support.constraint or len(support.gaps)):
            return np.zeros(1)
        allowed = support.contains(np.concatenate(self._free_draws))
        counts = allowed.reshape(-1, _DRAWS_TO_NORMALISE).sum(axis=1, keepdims=True)
        return np.log(np.maximum(counts, 1) / _DRAWS_TO_NORMALISE)
