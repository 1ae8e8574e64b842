"""How far data lie from the simulations that gave a like estimate."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmeta._inference.amortised.regression.gate import Cells
from fastmeta._kernels.regression.cells import cell_distances
from fastmeta._linear.ridge import mean_and_covariance
from fastmeta._typing import Array

# Added to the scores' variances, which are about 1 overall. Constant and duplicated statistics
# then keep a finite distance, and data that break their pattern get a very large one.
_VARIANCE_FLOOR = 1e-4
_ROWS_PER_GROUP = 2000  # They resolve p-values down to 0.0005.
_FAR = 30  # Good data of eight models came to at most 4 of these.


@dataclass(frozen=True)
class Misfit:
    """The mean and the whitening matrix of the scores in each cell."""

    means: Array  # (k, d)
    whiteners: Array  # (k, d, d)
    excess_weight: float

    @classmethod
    def fit(cls, grams: Array, n_rows: int, n_scores: int) -> "Misfit":
        """Read them off a layer's moments, whose first features are the scores."""
        d = n_scores
        counts, means, covariance = mean_and_covariance(grams)
        # One pseudo-observation of unit variance steadies a thin cell.
        floor = _VARIANCE_FLOOR + (counts < 2 * d + 10) / (counts + 1)
        factor = np.linalg.cholesky(covariance[:, :d, :d] + floor[:, None, None] * np.eye(d))
        return cls(
            means[:, :d].copy(),
            np.triu(np.linalg.inv(factor).swapaxes(1, 2)).copy(),
            2 * n_rows / d,
        )

    def __call__(self, scores: Array, clipped: Array, cells: Cells) -> Array:
        """Return the squared Mahalanobis distances of ``(n, d)`` scores, plus their excess.

        Among many statistics, one beyond its simulated range would add little to the distance. So
        it is charged apart, and more heavily the rarer that is: about 2d times in n by chance.
        """
        return cell_distances(
            scores, clipped, *cells, self.means, self.whiteners, self.excess_weight
        )


@dataclass(frozen=True)
class NullDistances:
    """The distances of held-out simulations. Short data stray further, so lengths differ."""

    edges: Array  # (g - 1,): the log lengths between the groups
    distances: Array  # (g, m), each row sorted

    @classmethod
    def fit(cls, distances: Array, log_lengths: Array | None) -> "NullDistances":
        """Sort ``(n,)`` distances into groups of equal size."""
        if log_lengths is None:
            return cls(np.empty(0), np.sort(distances)[None])
        n_groups = max(1, len(distances) // _ROWS_PER_GROUP)
        order = log_lengths.argsort(kind="stable")
        rows = order[len(order) % n_groups :].reshape(n_groups, -1)
        return cls(log_lengths[rows[:-1, -1]] + 1e-9, np.sort(distances[rows]))

    def p_values(self, distances: Array, log_lengths: Array | None) -> Array:
        """Return the share of simulations that lie as far out or further, counting the data too."""
        if log_lengths is None or not len(self.edges):
            return self._levels.take(self.distances[0].searchsorted(distances))
        group, nearer = self.edges.searchsorted(log_lengths), np.empty(len(distances), int)
        for i in set(group.tolist()):
            nearer[group == i] = self.distances[i].searchsorted(distances[group == i])
        return self._levels.take(nearer)

    @functools.cached_property
    def _levels(self) -> Array:
        m = self.distances.shape[1]
        return (1 + m - np.arange(m + 1)) / (1 + m)

    def far_beyond(self, distances: Array, n: int) -> Array:
        """Mark the distances that not even the furthest of ``n`` good data sets would reach."""
        reach = self.distances[:, -1].max() * max(1, n / self.distances.size)
        return distances > _FAR * reach
