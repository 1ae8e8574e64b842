"""Drawing in many dimensions, where particles are too few to learn a covariance.

A normal law is fitted to the target's own slopes and curvature, by finite differences, and guides
the Metropolis steps. Its mean climbs the target's average over a few typical draws, as in
variational inference. The mode would not do: there, many coefficients overfit and hide the noise.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.model.cloud import Cloud, spread_of
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.sampler import ROUGH, Particles, Target, move, powers
from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

# A covariance from n particles is off by q² / 4n nats, and the errors add up over the temperatures.
_MANY_PARAMETERS = 40
# Variances of the log ratio of the target to its guide. At the first, half of all fresh draws are
# accepted. Past the second, steps must be so short that the sampler's sweeps do not mix.
_CLOSE, MAX_MISMATCH = 1.0, 15.0
_N_PAIRS, _N_TRIED, _MAX_CLIMBS, _MAX_RESHAPES = 2, 100, 12, 6  # Limits on time.
_MAX_CORRECTIONS, _MAX_TRIES = 8, 100
_BEYOND_NOISE = 4.5  # Standard errors of a mean or of a log sd, among hundreds.
_SIZES = np.append(0, 2.0 ** np.arange(-8, 2))  # Of a step, as shares of Newton's.
_LEAST_RISE = 0.1  # Nats.
_CURVATURES = 1 / 4, 1e4  # So one step widens a direction at most twice.
_SOFTNESS = 0.5  # In sds: how far past a bound the guide may reach.
_VALUES_AT_ONCE = 1 << 17

LogDensity = Callable[[Array], Array]
Proposal = Callable[[int, Generator], Array]


def has_many_parameters(support: Support, prior: PriorDensity) -> bool:
    """Tell whether it needs a guide. A prior with functions has coordinates of its own instead."""
    return bool(support.free.sum() > _MANY_PARAMETERS and not prior.functions)


def first_guide(points: Array, support: Support) -> Cloud:
    """Fit a normal law to ``(n, q)`` draws of the prior. All later guides keep its warp.

    A positive parameter is often a scale, so it gets a logarithm. A parabola in its place would
    turn back at one end, and leave a false peak there.
    """
    bounds = support.coordinates(support.bounds)
    own, is_positive = Warp.fit(points, bounds), (bounds[0] >= 0) & (points.min(axis=0) > 0)
    centre = np.where(is_positive, 0, own.centre)
    width = np.where(is_positive, np.quantile(points, 0.002, axis=0) + 1e-100, own.width)
    bent, ones = own.bent | is_positive, np.ones(len(centre))
    scaled = Warp(bent, centre, width, 0 * ones, ones)(points)
    warp = Warp(bent, centre, width, scaled.mean(axis=0), scaled.std(axis=0))
    return Normal(0 * ones, spread_of(warp(points))).as_cloud(warp)


class Normal(NamedTuple):
    """A normal law of warped points, which are ``mean + white @ axes``."""

    mean: Array
    axes: Array

    def as_cloud(self, warp: Warp) -> Cloud:
        """Return it with the wide component that every cloud has."""
        white = np.linalg.solve(self.axes.T, self.mean)
        bare = Cloud(warp, self.axes, np.ones(1), white[None], np.eye(len(white))[None])
        return bare.with_wide_component(white)


class _Impossible(ValueError):
    """The guide has left the prior, and no mirror brings it back."""

    def __str__(self) -> str:
        return "The simulations lie almost wholly outside the prior's support."


def draw_with_guide(target: Target, n: int, rng: Generator) -> tuple[Particles, Cloud] | None:
    """Return n draws and their guide, or None if the target has no slopes to follow."""
    if target.support.discrete.any():
        return None
    try:
        normal, warp = _fitted(target, rng), target.cloud.warp
        points = _allowed_draws(normal.as_cloud(warp), target, n, rng)
    except _Impossible:
        return None
    drawn = Particles(points, target.terms(points))
    if target.is_at_wall(points):  # Then these only show where to simulate, as the verdict says.
        return drawn, normal.as_cloud(warp)
    # Steps from a guide that is a little off leave the draws part of the way there, so it follows.
    for _ in range(_MAX_CORRECTIONS):
        drawn = move(drawn, target.terms, powers(1), normal.as_cloud(warp), ROUGH, rng)
        white = (warp(drawn.points) - normal.mean) @ np.linalg.inv(normal.axes)
        shifts, sds = white.mean(axis=0), white.std(axis=0)
        # Correcting every axis would add their noise up.
        is_off = np.hypot(shifts, np.sqrt(2) * np.log(sds)) > _BEYOND_NOISE / np.sqrt(n)
        if not is_off.any():
            break
        axes = normal.axes * np.where(is_off, sds, 1)[:, None]
        normal = Normal(normal.mean + shifts * is_off @ normal.axes, axes)
    return drawn, normal.as_cloud(warp)


def widened(guide: Cloud, target: Target, factor: float) -> tuple[Cloud, Proposal]:
    """Return a wider guide, and a function that draws points from it where the prior allows.

    It takes the place of a tempered posterior, in which many coefficients would inflate the noise.
    """
    wider = Normal(guide.means[0] @ guide.axes, factor * guide.axes).as_cloud(guide.warp)
    return wider, partial(_allowed_draws, wider, target)


def _allowed_draws(guide: Cloud, target: Target, n: int, rng: Generator) -> Array:
    kept = np.empty((0, len(guide.axes)))
    for _ in range(_MAX_TRIES):
        points = _mirrored(guide.bare().sample(n, rng), target.support)
        kept = np.vstack([kept, points[target.allows(target.support.parameters(points))]])
        if len(kept) >= n:
            break
    if not len(kept):
        raise _Impossible
    return np.resize(kept, (n, kept.shape[1]))


def _fitted(target: Target, rng: Generator) -> Normal:
    """Start from the target's cloud. Climb, and take in the correlations, until it is close."""
    support, start, warp = target.support, target.cloud, target.cloud.warp
    normal, mismatch = Normal(start.means[0] @ start.axes, start.factors[0].T @ start.axes), np.inf

    def log_density(warped: Array) -> Array:
        # The likelihood goes on smoothly past the bounds and the wall. A kink would spoil the fit.
        inside = _mirrored(points := warp.inverse(warped), support)
        logs = target.prior(support.parameters(inside)) + target.likelihood(points)
        logs -= warp.log_slope(points)
        if not (logs > -1e90).all():
            raise _Impossible
        overshoots = (warp(points) - warp(inside)) / 2 / np.linalg.norm(normal.axes, axis=0)
        return logs - np.square(overshoots / _SOFTNESS).sum(axis=1) / 2

    tried = rng.standard_normal((_N_TRIED, len(normal.mean)))
    typical = tried[:_N_PAIRS] / np.sqrt(np.square(tried[:_N_PAIRS]).mean(axis=1, keepdims=True))
    for attempt in range(_MAX_RESHAPES + 1):
        normal = _reshaped(normal, log_density) if attempt else normal
        for _ in range(_MAX_CLIMBS):
            normal, rise = _climbed(normal, log_density, np.vstack([typical, -typical]))
            if rise < _LEAST_RISE:
                break
        ratios = log_density(normal.mean + tried @ normal.axes) + np.square(tried).sum(axis=1) / 2
        earlier, mismatch = mismatch, ratios.var()
        is_at_its_best = rise < _LEAST_RISE and earlier / 2 < mismatch < MAX_MISMATCH
        if mismatch < _CLOSE or is_at_its_best:
            break
    return normal


def _mirrored(points: Array, support: Support) -> Array:
    theta = support.reflect(support.parameters(points))
    return support.coordinates(support.clip(theta, whole=True))


def _climbed(normal: Normal, log_density: LogDensity, noise: Array) -> tuple[Normal, float]:
    """Step up, and rescale each axis. Also return about how many nats that gained."""
    draws, axes = normal.mean + noise @ normal.axes, normal.axes

    def differences(draw: Array) -> Array:
        logs = log_density(np.vstack([draw + axes, draw - axes, draw]))
        return logs[:-1].reshape(2, -1) - logs[-1]

    up, down = np.mean(side_by_side(partial(differences, x) for x in draws), axis=0)
    curvatures = np.clip(-up - down, *_CURVATURES)
    steps = np.outer(_SIZES, (up - down) / 2 / curvatures @ axes)
    heights = log_density(np.concatenate(draws[:, None] + steps)).reshape(len(draws), -1).mean(0)
    rise = heights.max() - heights[0] + np.square(np.log(curvatures)).sum() / 4
    return Normal(normal.mean + steps[heights.argmax()], axes / np.sqrt(curvatures)[:, None]), rise


def _reshaped(normal: Normal, log_density: LogDensity) -> Normal:
    """Take in the curvature across each pair of axes. That along each is 1 already."""
    (mean, axes), q = normal, len(normal.mean)
    singles, pairs = log_density(np.vstack([mean + axes, mean])), np.triu_indices(q, 1)
    parts = np.array_split(np.array(pairs), len(pairs[0]) * q // _VALUES_AT_ONCE + 1, axis=1)
    both = side_by_side(partial(log_density, mean + axes[i] + axes[j]) for i, j in parts)
    precision = np.eye(q)
    across = singles[pairs[0]] + singles[pairs[1]] - singles[-1] - np.concatenate(both)
    precision[pairs] = precision[pairs[::-1]] = across
    spectrum, turns = np.linalg.eigh(precision)
    # The symmetric root keeps each axis near its own parameter.
    return Normal(mean, turns / np.sqrt(np.maximum(abs(spectrum), 1e-4)) @ turns.T @ axes)
