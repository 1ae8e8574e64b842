"""A mixture of Gaussians fitted to a cloud of points, on the scale where they are most normal."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._kernels.density.gaussians import shares_of
from fastmeta._typing import Array

# These three bound the time of a fit, of which the sampler makes one at every step.
_MAX_COMPONENTS = 12
_MAX_POINTS = 4000
_EM_STEPS = 6
# Gains are in nats for each point. One of 0.01 raises the typical density by only 1%.
_LEAST_GAIN_OF_A_STEP = 0.01
# A start has parted modes if it gains as much as halving the width of half of the points does.
_LEAST_GAIN_OF_A_START = np.log(2) / 2
# Components lie in separate modes beyond this many sds of the difference between their draws.
_MODE_GAP_IN_SDS = 8.0
# One more component is wider than the whole cloud, so that no tail is left bare.
_WIDE_WEIGHT = 0.02
_WIDE_SD = 1.5

Components = tuple[Array, Array, Array]  # Weights, means and factors, as a `Cloud` has them.


@dataclass(frozen=True)
class Cloud:
    """Points have the q coordinates of `Support.coordinates`. Components live among white ones."""

    warp: Warp
    axes: Array  # (q, q): white points times these are warped ones
    weights: Array  # (k,)
    means: Array  # (k, q)
    factors: Array  # (k, q, q): Cholesky factors of the covariances

    @classmethod
    def fit(
        cls,
        points: Array,
        support: Support,
        rng: np.random.Generator,
        gain_to_bend: float | None = None,
    ) -> "Cloud":
        """Fit ``(n, q)`` points by a few steps of EM from a k-means++ start."""
        points = points[rng.permutation(len(points))[:_MAX_POINTS]]
        n, q = points.shape
        n_unknowns = (q + 1) * (q + 2) // 2  # A component's weight, mean and covariance.
        k = int(np.clip(n // (6 * n_unknowns + 60), 1, _MAX_COMPONENTS))
        return cls._from_components(
            points, support, lambda white: _best_of_starts(white, k, rng), gain_to_bend
        )

    @classmethod
    def of(
        cls, points: Array, support: Support, k: int, n_steps: int, rng: np.random.Generator
    ) -> "Cloud":
        """Fit up to k components to points in random order, by so many steps of EM."""

        def fit_components(white: Array) -> Components:
            return _maximise(white, _improve(white, _seed(white, k, rng), n_steps)[0])

        return cls._from_components(points, support, fit_components)

    @classmethod
    def _from_components(
        cls,
        points: Array,
        support: Support,
        fit_components: Callable[[Array], Components],
        gain_to_bend: float | None = None,
    ) -> "Cloud":
        """Whiten the points, fit components to them, and add the wide one."""
        warp = _warp_of(points, support.coordinates(support.bounds), gain_to_bend)
        warped = warp(points)
        axes = spread_of(warped)
        white = np.ascontiguousarray((warped @ np.linalg.inv(axes)).T)
        return cls(warp, axes, *fit_components(white)).with_wide_component(np.zeros(len(axes)))

    def with_wide_component(self, centre: Array) -> "Cloud":
        """Add it around a white point."""
        return Cloud(
            self.warp,
            self.axes,
            np.append(self.weights * (1 - _WIDE_WEIGHT), _WIDE_WEIGHT),
            np.vstack([self.means, centre]),
            np.concatenate([self.factors, _WIDE_SD * np.eye(len(centre))[None]]),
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
        covariances = self.factors[:-1] @ self.factors[:-1].mT
        gaps = self.means[:-1, None] - self.means[:-1]
        scaled = np.linalg.solve(covariances[:, None] + covariances, gaps[..., None])[..., 0]
        linked = (gaps * scaled).sum(axis=2) < _MODE_GAP_IN_SDS**2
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


def _warp_of(points: Array, bounds: Array, least_gain: float | None) -> Warp:
    """Far-apart modes look like a heavy tail, but taming it would squash all but one of them."""
    warp = Warp.fit(points, bounds, least_gain=least_gain)
    if not warp.bent.any():
        return warp
    trim = len(points) // 300
    gaps = np.diff(np.sort(warp(points).T)[:, trim : len(points) - trim]).max(axis=1)
    split = warp.bent & (gaps > 1) & (warp.centre != bounds).all(axis=0)
    return Warp.fit(points, bounds, may_bend=~split, least_gain=least_gain) if split.any() else warp


def _best_of_starts(white: Array, k: int, rng: np.random.Generator) -> Components:
    """Fit up to k components to ``(q, n)`` points.

    Whitening shrinks the gaps between modes, so a seed may take in two, which EM is slow to part.
    Then Metropolis steps seldom succeed. So EM starts again from seeds on the components' own
    scale. That widens the gaps, but only along directions in which some modes are already parted.
    A start that parts more of them may reveal a new direction, so another follows it.
    """
    shares, height = _improve(white, _seed(white, k, rng), _EM_STEPS, _LEAST_GAIN_OF_A_STEP)
    best = _maximise(white, shares)
    for _ in range(k - 1):  # k components can be parted along k - 1 directions.
        weights, _, factors = best
        scaled_inverses = np.concatenate(np.linalg.inv(factors) * np.sqrt(weights)[:, None, None])
        root_of_mean_precision = np.linalg.qr(scaled_inverses, "r")
        seeds = _seed(root_of_mean_precision @ white, k, rng)
        shares, new_height = _improve(white, seeds, _EM_STEPS, _LEAST_GAIN_OF_A_STEP)
        gain = new_height - height
        if gain > 0:
            best, height = _maximise(white, shares), new_height
        if gain < _LEAST_GAIN_OF_A_START:
            break
    return best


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
    """Choose k centres by k-means++. Return ``(k, n)`` shares that give a point to the nearest."""
    n = white.shape[1]
    nearest, least_squares = np.zeros(n, int), np.full(n, np.inf)
    for i in range(k):
        chances = least_squares + 1e-300 if i else np.ones(n)
        chosen = chances.cumsum().searchsorted(rng.random() * chances.sum() * (1 - 1e-9))
        gaps = white - white[:, chosen, None]
        squares = np.square(gaps, out=gaps).sum(axis=0)
        nearest[squares < least_squares] = i
        np.minimum(least_squares, squares, out=least_squares)
    return (nearest == np.arange(k)[:, None]).astype(float)


def _maximise(white: Array, shares: Array) -> Components:
    """Fit a component to each of the ``(k, n)`` shares that holds any point."""
    counts = shares.sum(axis=1)
    if counts.min() <= 0.5:
        shares, counts = shares[counts > 0.5], counts[counts > 0.5]
    counts = counts[:, None, None]
    means = shares @ white.T / counts[:, 0]
    gaps = white - means[:, :, None]
    scatter = (gaps * shares[:, None]) @ gaps.mT
    # A component with few points borrows the shape of the others.
    covariances = (scatter + scatter.sum(axis=0) / counts.sum()) / (counts + 1)
    covariances += np.eye(len(white)) * (1e-10 * covariances + 1e-30)
    return counts.ravel() / counts.sum(), means, np.linalg.cholesky(covariances)
