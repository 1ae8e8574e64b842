"""Speed cases of the moments and of nearest-unit search. Each returns ``(ours, peers, check)``."""

from collections.abc import Callable
from typing import Any

import faiss
import jax
import numpy as np
from sklearn.cluster import KMeans

import fastmeta as fm
from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.regression.moments import shifted_gram

Case = tuple[Callable[[], Any], dict[str, Callable[[], Any]], Callable[[Any, Any], None]]


def _close(ours: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-7)


def moments(n: int, d: int, t: int) -> Case:
    """XᵀX and TᵀX. Ours also shifts the rows and sums them, which the peer is spared."""
    rng = np.random.default_rng(0)
    X, T, shift = rng.standard_normal((n, d)), rng.standard_normal((n, t)), np.zeros(d + t)
    return (
        lambda: shifted_gram(X, T, shift)[:-1, :d],
        {"NumPy": lambda: np.vstack([X.T @ X, T.T @ X])},
        _close,
    )


def moments_update(n: int = 1_000_000, d: int = 8) -> Case:
    """A linear map with an intercept, through the public class. The peer checks no input."""
    rng = np.random.default_rng(0)
    X, T, ones = rng.standard_normal((n, d)), rng.standard_normal((n, 1)), np.ones(n)

    def with_numpy() -> np.ndarray:
        sums = ones @ X
        return np.linalg.solve(X.T @ X - np.outer(sums, sums) / n, (T.T @ X - T.mean() * sums)[0])

    return lambda: fm.Moments(d, 1).update(X, T).solve()[0][0], {"NumPy": with_numpy}, _close


def nearest(d: int, k: int, n: int) -> Case:
    """Label points, in float32 on every side."""
    rng = np.random.default_rng(0)
    points, units = rng.standard_normal((n, d), np.float32), rng.standard_normal((k, d), np.float32)
    slopes, norms = np.ascontiguousarray(-2 * units.T), (units**2).sum(axis=1)
    kmeans, index = KMeans(k, init=units, n_init=1, max_iter=1).fit(units), faiss.IndexFlatL2(d)
    kmeans.cluster_centers_ = units
    index.add(units)

    def with_numpy() -> np.ndarray:
        labels, step = np.empty(n, np.int64), 65_536 // k  # These blocks stay in the cache.
        for start in range(0, n, step):
            scores = points[start : start + step] @ slopes
            scores += norms
            scores.argmin(axis=1, out=labels[start : start + step])
        return labels

    label = jax.jit(
        lambda blocks: jax.lax.map(lambda x: (x @ slopes + norms).argmin(axis=1), blocks)
    )
    blocks = jax.device_put(points.reshape(-1, 1000, d))

    def check(ours: np.ndarray, theirs: np.ndarray) -> None:
        distances = (((points - units[labels]) ** 2).sum(axis=1) for labels in (ours, theirs))
        np.testing.assert_allclose(*distances, rtol=1e-5, atol=1e-4)  # Near ties may go either way.

    peers = {
        "NumPy": with_numpy,
        "KMeans": lambda: kmeans.predict(points),
        "faiss": lambda: index.search(points, 1)[1][:, 0],
        "JAX": lambda: np.asarray(label(blocks)).ravel(),
    }
    return lambda: nearest_unit(points, units), peers, check
