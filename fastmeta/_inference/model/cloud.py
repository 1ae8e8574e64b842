"""A mixture of Gaussians fitted to a cloud of points, on the scale where they are most normal."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._kernels.density.gaussians import shares_of
from fastmeta._typing import Array

_MAX_COMPONENTS = 12
_MAX_POINTS = 4000
_EM_STEPS = 6
_LEAST_GAIN = 0.01  # Of a step of EM, in nats for each point.
_ISLAND_GAP = 8.0  # In sds.
# One more component is wider than the whole cloud, so that no tail is left bare.
_WIDE_WEIGHT, _WIDE_SD = 0.02, 1.5


@dataclass(frozen=True)
class Cloud:
    """Points have the q coordinates of `Support.coordinates`. Components live among white ones."""

    warp: Warp
    axes: Array  # (q, q): white points times these are warped ones
    weights: Array  # (k,)
    means: Array  # (k, q)
    factors: Array  # (k, q, q): Cholesky factors of the covariances

    @classmethod
    def fit(cls, points: Array, support: Support, rng: np.random.Generator) -> "Cloud":
        """Fit ``(n, q)`` points by a few steps of EM from a k-means++ start."""
        points = points[rng.permutation(len(points))[:_MAX_POINTS]]
        n, q = points.shape
        k = int(np.clip(n // (3 * (q + 1) * (q + 2) + 60), 1, _MAX_COMPONENTS))
        return cls._shared_out(points, support, lambda white: _partition(white, k, rng))

    @classmethod
    def of(
        cls, points: Array, support: Support, k: int, n_steps: int, rng: np.random.Generator
    ) -> "Cloud":
        """Fit up to k components to points in random order, by so many steps of EM."""
        return cls._shared_out(
            points, support, lambda white: _improve(white, _seed(white, k, rng), n_steps)[0]
        )

    @classmethod
    def _shared_out(
        cls, points: Array, support: Support, shares_for: Callable[[Array], Array]
    ) -> "Cloud":
        """Fit a component to each share of the white points, and add the wide one."""
        warp = _warp_of(points, support.coordinates(support.bounds))
        warped, q = warp(points), points.shape[1]
        axes = spread_of(warped)
        white = np.ascontiguousarray((warped @ np.linalg.inv(axes)).T)
        weights, means, factors = _maximise(white, shares_for(white))
        return cls(
            warp,
            axes,
            np.append(weights * (1 - _WIDE_WEIGHT), _WIDE_WEIGHT),
            np.vstack([means, np.zeros(q)]),
            np.concatenate([factors, _WIDE_SD * np.eye(q)[None]]),
        )

    def bare(self) -> "Cloud":
        """Leave the wide component out."""
        weights = self.weights[:-1] / (1 - _WIDE_WEIGHT)
        return Cloud(self.warp, self.axes, weights, self.means[:-1], self.factors[:-1])

    @functools.cached_property
    def _inverses(self) -> tuple[Array, Array, Array]:
        return np.linalg.inv(self.axes), *_inverted(self.weights, self.factors)

    @property
    def log_constant(self) -> float:
        """What `log_density` lacks of being normalised."""
        scales = np.log(np.sqrt(2 * np.pi) * self.warp.width * self.warp.sd).sum()
        return float(-scales - np.linalg.slogdet(self.axes)[1])

    def whiten(self, points: Array) -> Array:
        """Turn ``(n, q)`` points into ``(q, n)`` white ones."""
        return self._inverses[0].T @ self.warp(points).T

    def restore(self, white: Array) -> Array:
        """Undo `whiten`."""
        return self.warp.inverse(white.T @ self.axes)

    def shares(self, white: Array) -> tuple[Array, Array]:
        """Return the components' ``(k, n)`` shares of each point, and the log density there."""
        return shares_of(white, self.means, *self._inverses[1:])

    def height(self, points: Array) -> Array:
        """Return the log density of ``(n, q)`` points on the warped scale."""
        return self.shares(self.whiten(points))[1]

    def log_density(self, points: Array) -> Array:
        """Return their log density on their own scale."""
        return self.height(points) + self.warp.log_slope(points)

    def mode_labels(self, points: Array) -> Array:
        """Number the groups of components that overlap, and label ``(n, q)`` points with theirs."""
        covariances, gaps = (
            self.factors[:-1] @ self.factors[:-1].mT,
            self.means[:-1, None] - self.means[:-1],
        )
        scaled = np.linalg.solve(covariances[:, None] + covariances, gaps[..., None])[..., 0]
        linked = (gaps * scaled).sum(axis=2) < _ISLAND_GAP**2
        labels = (np.linalg.matrix_power(linked * 1.0, len(linked)) > 0).argmax(axis=1)
        return labels[self.shares(self.whiten(points))[0][:-1].argmax(axis=0)]

    def noise(self, components: Array, rng: np.random.Generator) -> Array:
        """Draw ``(q, n)`` white offsets, each with the covariance of its component."""
        out = rng.standard_normal((len(components), len(self.axes)))
        for k, factor in enumerate(self.factors):
            rows = np.flatnonzero(components == k)
            out[rows] = out[rows] @ factor.T
        return out.T

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw ``(n, q)`` points."""
        components = rng.choice(len(self.weights), n, p=self.weights)
        return self.restore(self.means[components].T + self.noise(components, rng))


def spread_of(centred: Array) -> Array:
    """Return the symmetric root of the covariance. It resolves ridges that squaring would lose."""
    _, spread, axes = np.linalg.svd(np.linalg.qr(centred, "r") / np.sqrt(len(centred)))
    spread = np.pad(spread, (0, len(axes) - len(spread)))
    return axes.T * np.maximum(spread, 1e-14) @ axes


def _warp_of(points: Array, bounds: Array) -> Warp:
    """Far-apart modes look like a heavy tail, but taming it would squash all but one of them."""
    warp = Warp.fit(points, bounds)
    trim = len(points) // 300
    gaps = np.diff(np.sort(warp(points).T)[:, trim : len(points) - trim]).max(axis=1)
    split = warp.bent & (gaps > 1) & (warp.centre != bounds).all(axis=0)
    return Warp.fit(points, bounds, may_bend=~split) if split.any() else warp


def _partition(white: Array, k: int, rng: np.random.Generator) -> Array:
    """Share ``(q, n)`` points among up to k components.

    Whitening shrinks the gaps between modes, so a seed may take in two, which EM is slow to part.
    Then Metropolis steps seldom succeed. So a second start is seeded on the components' own scale,
    where those gaps are wide.
    """
    shares, height = _improve(white, _seed(white, k, rng), _EM_STEPS, _LEAST_GAIN)
    if k == 1:
        return shares
    weights, _, factors = _maximise(white, shares)
    rulers = np.concatenate(np.linalg.inv(factors) * np.sqrt(weights)[:, None, None])
    seeds = _seed(np.linalg.qr(rulers, "r") @ white, k, rng)
    again, new_height = _improve(white, seeds, _EM_STEPS, _LEAST_GAIN)
    return again if new_height > height else shares


def _improve(
    white: Array, shares: Array, n_steps: int, least_gain: float = -np.inf
) -> tuple[Array, float]:
    """Take steps of EM. Return the shares and the mean log density."""
    height = -np.inf
    for _ in range(n_steps if len(shares) > 1 else 0):
        weights, means, factors = _maximise(white, shares)
        shares, heights = shares_of(white, means, *_inverted(weights, factors))
        earlier, height = height, float(heights.mean())
        if height - earlier < least_gain:
            break
    return shares, height


def _inverted(weights: Array, factors: Array) -> tuple[Array, Array]:
    """Return the factors' inverses, and the log density that each component gives its centre."""
    return np.linalg.inv(factors), np.log(weights) - np.log(factors.diagonal(0, 1, 2)).sum(axis=1)


def _seed(white: Array, k: int, rng: np.random.Generator) -> Array:
    distances = np.empty((k, white.shape[1]))
    for i in range(k):
        chances = distances[:i].min(axis=0) + 1e-300 if i else np.ones(white.shape[1])
        chosen = chances.cumsum().searchsorted(rng.random() * chances.sum() * (1 - 1e-9))
        distances[i] = np.square(white - white[:, [chosen]]).sum(axis=0)
    return (distances.argmin(axis=0) == np.arange(k)[:, None]).astype(float)


def _maximise(white: Array, shares: Array) -> tuple[Array, Array, Array]:
    shares = shares[shares.sum(axis=1) > 0.5]
    counts, q = shares.sum(axis=1)[:, None, None], len(white)
    means = shares @ white.T / counts[:, 0]
    gaps = white - means[:, :, None]
    scatter = (gaps * shares[:, None]) @ gaps.mT
    # A component with few points borrows the shape of the others.
    covariances = (scatter + scatter.sum(axis=0) / counts.sum()) / (counts + 1)
    covariances += np.eye(q) * (1e-10 * covariances + 1e-30)
    return counts.ravel() / counts.sum(), means, np.linalg.cholesky(covariances)
