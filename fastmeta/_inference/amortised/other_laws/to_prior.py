"""Turning simulations that crowd around one posterior into ones whose posteriors are the prior's.

An estimator takes the law of its simulations for the prior. After rounds that law is under twice as
wide as the posterior, so estimates would be too sure, and pulled to its centre. Thinning alone
cannot make it wider. So the ratio of the prior to that law is split in two. Its Gaussian part is
applied to each simulation's θ, as Bayes' rule would move a draw of a Gaussian posterior. The rest,
such as the weights of modes and of whole numbers, is applied by thinning.
"""

import numpy as np
from numpy.random import Generator

from fastmeta._inference.amortised.other_laws.thinned import thin
from fastmeta._inference.amortised.other_laws.whole_points import number_points
from fastmeta._inference.amortised.regression.location import LocalLocation, plan_layers
from fastmeta._inference.model.cloud import Cloud, spread_of
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._linear.ridge import solve_ridge
from fastmeta._typing import Array

# Of a direction's variance. Where the statistics leave more, the posterior may have any shape.
_MOST_UNEXPLAINED = 0.6
_MOST_CURVED = 0.15  # The share of a direction's variance that products of parameters explain.
_MAX_DIRECTIONS_FOR_PRODUCTS = 20  # A limit on time.
# To give rare values their full weight would cost most of the simulations.
_LEAST_SHARE_KEPT, _SHARE_UNDER_THE_CAP = 0.4, 0.9
_SHARE_IN_THE_BULK = 0.98  # The few far out are left from earlier rounds, and follow a wider law.


def as_if_from_prior(
    simulations: Simulations,
    cloud: Cloud,
    prior: PriorDensity,
    support: Support,
    least: int,
    rng: Generator,
) -> Simulations:
    """Thin and move simulations of the law ``cloud``. Keep ``least`` or more, in random order."""
    points, smooth = support.coordinates(simulations.theta), ~support.discrete[support.free]
    log_ratios = prior(simulations.theta)
    if not smooth.any():
        labels = number_points(points)
        return simulations[_thinned(log_ratios - np.log(np.bincount(labels)[labels]), least, rng)]
    log_ratios -= cloud.log_density(support.coordinates(simulations.theta, rng))
    warp = Warp.fit(points[:, smooth], support.coordinates(support.bounds)[:, smooth])
    warped, values = warp(points[:, smooth]), simulations.statistics
    axes, scores = spread_of(warped), Scores.fit(values).clipped(values)
    white = warped @ np.linalg.inv(axes)
    errors = white - _estimates(scores, white, rng)
    unexplained, directions = np.linalg.eigh(errors.T @ errors / len(errors))
    directions = directions[:, unexplained < _MOST_UNEXPLAINED]
    resolved = white @ directions
    if not directions.size or _is_curved(white, resolved):
        return simulations[_thinned(log_ratios, least, rng)]

    slope, curvature = _gaussian_part(resolved, log_ratios)
    explained = resolved @ slope + np.einsum("ni,ni->n", resolved @ curvature, resolved) / 2
    rows = _thinned(log_ratios - explained, least, rng)
    estimates = _estimates(scores[rows], resolved[rows], rng)
    steps = _steps(estimates, resolved[rows] - estimates, slope, curvature)
    points = points[rows]
    points[:, smooth] = warp.inverse(warped[rows] + steps @ directions.T @ axes)
    moved, kept = support.parameters(points), simulations[rows]
    theta = np.where(support.contains(moved)[:, None], moved, kept.theta)
    return Simulations(theta, kept.statistics)


def _thinned(log_ratios: Array, least: int, rng: Generator) -> Array:
    """Keep rows with chances that follow the ratios, up to a cap that spares enough of them."""
    least = max(least, int(_LEAST_SHARE_KEPT * len(log_ratios)))
    return rng.permutation(thin(log_ratios, least, _SHARE_UNDER_THE_CAP, rng)[0])


def _estimates(scores: Array, targets: Array, rng: Generator) -> Array:
    plan = plan_layers(len(scores), scores.shape[1], targets.shape[1], (), refining=True)
    return LocalLocation.fit(scores, targets, plan.shallow(), rng)[1]


def _pairs(k: int) -> tuple[Array, ...]:
    return np.triu_indices(k) if k <= _MAX_DIRECTIONS_FOR_PRODUCTS else np.diag_indices(k)


def _is_curved(white: Array, resolved: Array) -> bool:
    """Tell whether the points lie along a bent ridge, which a straight move would leave."""
    first, second = _pairs(white.shape[1])
    products = white[:, first] * white[:, second]
    basis, n = np.linalg.qr(products - products.mean(axis=0)).Q, len(white)
    chance = (np.sqrt(len(first)) + np.sqrt(resolved.shape[1])) ** 2 / n
    return bool(np.linalg.norm(basis.T @ resolved, 2) ** 2 / n > _MOST_CURVED + chance)


def _gaussian_part(points: Array, log_ratios: Array) -> tuple[Array, Array]:
    """Fit a quadratic, and return its ``(k,)`` slope at 0 and its ``(k, k)`` second derivatives."""
    k = points.shape[1]
    first, second = _pairs(k)
    terms = np.hstack([points, points[:, first] * points[:, second]])
    table = np.column_stack([terms, log_ratios - log_ratios.mean(), np.ones(len(points))])
    squares = np.square(points).sum(axis=1)
    table = table[squares <= np.quantile(squares, _SHARE_IN_THE_BULK)]
    coef = solve_ridge((table.T @ table)[None], terms.shape[1])[0][0, 0]
    curvature = np.zeros((k, k))
    curvature[first, second] = coef[k:]
    return coef[:k], curvature + curvature.T


def _steps(estimates: Array, errors: Array, slope: Array, curvature: Array) -> Array:
    """Move draws of N(estimate, S) to draws of that law times the exponential of the quadratic.

    With G for the curvature, the new covariance is T = (S⁻¹ − G)⁻¹, and the mean moves by T times
    the slope there. This form needs no inverse of S, which may be next to zero.
    """
    root = spread_of(errors)
    shares, turn = np.linalg.eigh(root @ curvature @ root)
    narrowing, turned = np.sqrt(1 - np.minimum(shares, _MOST_UNEXPLAINED)), root @ turn
    of_mean = (estimates @ curvature + slope) @ turned / narrowing**2
    of_spread = errors @ curvature @ turned / (narrowing * (1 + narrowing))
    return (of_mean + of_spread) @ turned.T
