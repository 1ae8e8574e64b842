"""The highest point of each data set's posterior."""

import numpy as np

from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_N_DRAWS, _N_CLIMBERS, _N_CLIMBS, _ROWS_PER_CHUNK = 1000, 4, 40, 32
_LENGTHS = np.array([0.1, 0.3, 1.0, 3.0])


def find_peaks(posterior: Posterior) -> Array:
    """Climb from the highest draws, and return ``(n, p)`` parameters."""
    out, support = np.empty(posterior.mean.shape), posterior.support
    with one_blas_thread():
        for first in range(0, len(out), _ROWS_PER_CHUNK):
            rows = slice(first, first + _ROWS_PER_CHUNK)
            out[rows] = _climb(posterior.take(rows), support)
    return out


def _climb(posterior: Posterior, support: Support) -> Array:
    """Probe along some axes, and then step up the slope that they show.

    The posterior's own axes, which follow a ridge, take turns with the parameters', which follow
    a bound and reach the next whole number.
    """
    n, p = posterior.mean.shape
    rows, seed = np.arange(n)[:, None], root_seed(0, "mode")
    draws = np.vstack([posterior.take(row).sample(_N_DRAWS, stream(seed)) for row in rows])
    high = draws[rows, np.argsort(-posterior.log_prob(draws))[:, : _N_DRAWS // 2]]
    centred = (high - high.mean(axis=1, keepdims=True)) * ~support.discrete
    principal = np.linalg.qr(centred, "r") / np.sqrt(high.shape[1])
    plain = np.eye(p) * centred.std(axis=1)[:, None]
    best, size = high[:, :_N_CLIMBERS], np.full((n, _N_CLIMBERS, 1, 1), 0.5)

    def heights_at(steps: Array) -> tuple[Array, Array]:
        tried = support.snap((best[:, :, None] + steps).reshape(-1, p), whole=True)
        heights = posterior.log_prob(tried.reshape(n, -1, p))
        return tried.reshape(steps.shape), heights.reshape(steps.shape[:3])

    for climb in range(_N_CLIMBS):
        axes = (plain if climb % 2 else principal)[:, None]
        probes = size * axes + np.diag(support.discrete) * (climb % 2)
        near, heights = heights_at(np.concatenate([0 * probes[:, :, :1], probes, -probes], axis=2))
        finite = np.where(heights > -np.inf, heights, heights[..., :1]).clip(min=-1e100)
        slopes = (finite[..., None, 1 : p + 1] - finite[..., None, p + 1 :]) / (2 * size)
        slopes /= np.maximum(np.linalg.norm(slopes, axis=3, keepdims=True), 1)
        far, more = heights_at(_LENGTHS[:, None] * (slopes @ axes))
        winner = np.concatenate([heights, more], axis=2).argmax(axis=2)[..., None, None]
        best = np.take_along_axis(np.concatenate([near, far], axis=2), winner, axis=2)[:, :, 0]
        size = np.where(winner > 0, size, np.maximum(size / 2, 1e-4))
    return best[rows[:, 0], posterior.log_prob(best).argmax(axis=1)]
