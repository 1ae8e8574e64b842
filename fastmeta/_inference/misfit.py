"""How far data lie from the simulations that gave a like estimate."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.gate import Cells
from fastmeta._inference.ridge import mean_and_covariance
from fastmeta._kernels.cells import cell_distances
from fastmeta._kernels.compile import Array

# Added to the scores' variances, which are about 1 overall. Constant and duplicated statistics
# then keep a finite distance, and data that break their pattern get a very large one.
_VARIANCE_FLOOR = 1e-4


@dataclass(frozen=True)
class Misfit:
    """The mean and the whitening matrix of the scores in each cell."""

    means: Array  # (k, d)
    whiteners: Array  # (k, d, d)

    @classmethod
    def fit(cls, grams: Array, n_scores: int) -> "Misfit":
        """Read them off a layer's moments, whose first features are the scores."""
        d = n_scores
        counts, means, covariance = mean_and_covariance(grams)
        # One pseudo-observation of unit variance steadies a thin cell.
        floor = _VARIANCE_FLOOR + (counts < 2 * d + 10) / (counts + 1)
        factor = np.linalg.cholesky(covariance[:, :d, :d] + floor[:, None, None] * np.eye(d))
        return cls(means[:, :d].copy(), np.triu(np.linalg.inv(factor).swapaxes(1, 2)).copy())

    def __call__(self, scores: Array, cells: Cells) -> Array:
        """Return the squared Mahalanobis distances of ``(n, d)`` scores that are not clipped."""
        return cell_distances(scores, *cells, self.means, self.whiteners)
