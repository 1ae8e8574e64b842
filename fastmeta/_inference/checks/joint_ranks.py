"""Where the true parameters fall among joint draws: the test of Lemos et al. (2023), TARP."""

import numpy as np

from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_N_DRAWS = 100  # They resolve a rank to 1%.
_VALUES_PER_CHUNK = 1 << 20  # A limit on memory.


def joint_ranks(posterior: Posterior, theta: Array, rng: np.random.Generator) -> Array:
    """Return the posterior mass of the least region that holds each of ``(n, p)`` parameters.

    The regions are ellipsoids with the posterior's shape, around one more draw. The truth counts
    as one of the draws and ties are broken at random, so an exact posterior gives uniform ranks.
    """
    (n, p), out = theta.shape, np.empty(len(theta))
    step = max(1, _VALUES_PER_CHUNK // (_N_DRAWS * p))
    for rows in (slice(first, first + step) for first in range(0, n, step)):
        draws = posterior.take(rows).sample(_N_DRAWS + 1, rng)
        points = np.concatenate([theta[rows, None], draws[:, 1:]], axis=1) - draws[:, :1]
        rounding = 1e-9 * np.abs(points).max(axis=1, keepdims=True)
        points /= points.std(axis=1, keepdims=True) + rounding + 1e-300
        centred = points - points.mean(axis=1, keepdims=True)
        with one_blas_thread():
            inverse = np.linalg.inv(centred.mT @ centred / _N_DRAWS + 1e-8 * np.eye(p))
            distances = np.einsum("nmp,nmp->nm", points @ inverse, points)
        distances += 1e-6 * rng.random(distances.shape)
        nearer = (distances[:, 1:] < distances[:, :1]).sum(axis=1)
        out[rows] = (nearer + rng.random(len(nearer))) / (_N_DRAWS + 1)
    return out
