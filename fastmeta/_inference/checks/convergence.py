"""Whether the rounds have converged.

They have if the posterior lies inside the simulations, and is much the same as in the round before,
and as under each of the likelihood's nets alone.
"""

from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.posterior.normal_guide import MAX_MISMATCH, has_many_parameters
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.posterior.sampler import powers
from fastmeta._typing import Array

# Two posteriors agree within these: a change of mean, in sds, and a ratio of sds.
_MAX_SHIFT, _MAX_STRETCH = 0.4, 1.35
_REACH_OF_WEIGHTS = 3.0  # Times those limits. Reweighted draws cannot show a larger change.
_MAX_GROWTH = 3.0  # Of the simulations in one round. More does not loosen the limits further.
_MAX_SHARE_AT_WALL = 0.02  # Of the draws, beyond the edge of the simulations.
_LEAST_SD_OF_A_COUNT = 0.25  # One that is almost certain has an sd that any stray draw multiplies.
N_DRAWS = 2000  # That are reweighted to try another likelihood.


class Doubt(NamedTuple):
    """What speaks against a posterior, and what to do if more simulations are not the remedy."""

    cause: str
    remedy: str = ""


class Earlier(NamedTuple):
    """The round before."""

    posterior: SampledPosterior
    growth: float  # How many times as many simulations this round learned from.
    alike: Pooled | None  # Its likelihoods with this round's powers, if it had others.


def doubt_of_sampler(posterior: SampledPosterior) -> Doubt | None:
    """Among many parameters, steps mix only if the posterior is much like the cloud they follow."""
    target, points = posterior.target, posterior.points[:N_DRAWS]
    if not has_many_parameters(target.support, target.prior):
        return None
    ratios = target.terms(points) @ powers(1) - posterior.cloud.log_density(points)
    if ratios.var() < MAX_MISMATCH and not target.support.discrete.any():
        return None
    return Doubt(
        "with so many parameters, the sampler is sure only of a posterior that is nearly normal",
        "Fix some of them, or give smooth, narrower priors",
    )


def doubt_of_rounds(
    posterior: SampledPosterior, earlier: Earlier | None, names: tuple[str, ...]
) -> Doubt | None:
    """Say why the rounds may not have settled, if there is a reason."""
    if earlier is None:
        return Doubt("there was no earlier round to compare with")
    target, points = posterior.target, posterior.points[:N_DRAWS]
    if np.mean(target.cloud.height(points) < target.level) > _MAX_SHARE_AT_WALL:
        return Doubt(
            "the posterior lies at the edge of the simulations",
            "The rounds were still on their way, so narrow the prior around this estimate, or "
            "go on with simulations=estimate.simulations",
        )
    # Errors fall with the root of the simulations, so a far larger round moves more than it errs.
    leeway = float(np.clip(earlier.growth - 1, 1, _MAX_GROWTH - 1) ** 0.5)
    change = _change_from(earlier.posterior, posterior, names, leeway)
    # A change to better powers is no sign of noise. But weights cannot carry draws far.
    if (
        change
        and earlier.alike
        and not _change_from(earlier.posterior, posterior, names, _REACH_OF_WEIGHTS)
    ):
        points = target.support.coordinates(posterior.theta[:N_DRAWS])
        log_weights = earlier.alike(points) - target.likelihood(points)
        if not change_under(log_weights, posterior, names, leeway):
            change = ""
    change = change or _change_between_nets(posterior, names, 1.0)
    return Doubt(change) if change else None


def agree(
    earlier: SampledPosterior, posterior: SampledPosterior, names: tuple[str, ...], leeway: float
) -> bool:
    """Tell whether two rounds, and the nets of the second, agree. ``leeway`` scales the limits."""
    change = _change_from(earlier, posterior, names, leeway)
    return not (change or _change_between_nets(posterior, names, leeway))


def _change_from(
    earlier: SampledPosterior, posterior: SampledPosterior, names: tuple[str, ...], leeway: float
) -> str:
    change = _change(posterior, earlier.theta, np.ones(len(earlier.theta)), names, leeway)
    return f"in the last round {change}" if change else ""


def _change_between_nets(posterior: SampledPosterior, names: tuple[str, ...], leeway: float) -> str:
    pooled = posterior.target.likelihood
    assert isinstance(pooled, Pooled)
    points = posterior.target.support.coordinates(posterior.theta[:N_DRAWS])
    for factor in pooled.factors:
        if isinstance(factor, Likelihood) and len(factor.nets) > 1:
            by_net = factor.by_net(points)
            for log_weights in by_net - by_net.mean(axis=0):
                if change := change_under(log_weights, posterior, names, leeway):
                    return f"between two nets {change}"
    return ""


def change_under(
    log_weights: Array, posterior: SampledPosterior, names: tuple[str, ...], leeway: float
) -> str:
    """Describe the change that weights on the first draws would make, if it is large."""
    weights = np.exp(log_weights - log_weights.max())
    return _change(posterior, posterior.theta[: len(weights)], weights, names, leeway)


def _change(
    posterior: SampledPosterior, theta: Array, weights: Array, names: tuple[str, ...], leeway: float
) -> str:
    """Compare a posterior with other weighted draws."""
    origin, views = posterior.theta[0], _views(posterior)
    names = *names, "a combination of the parameters"
    mean, spreads = _summary((posterior.theta - origin) @ views, np.ones(len(posterior.theta)))
    other_mean, other_spreads = _summary((theta - origin) @ views, weights)
    least_sds = _LEAST_SD_OF_A_COUNT * posterior.target.support.discrete + 1e-12 * np.abs(origin)
    floor = least_sds @ np.abs(views) + 1e-300
    ratios = np.hypot(spreads, floor) / np.hypot(other_spreads, floor)
    # A small, far mode rules the sd, so the bulk's width must have changed too.
    of_sd, of_bulk = np.maximum(ratios, 1 / ratios)
    stretches = np.where(of_bulk < _MAX_STRETCH**0.5, np.minimum(of_sd, of_bulk), of_sd)
    shifts = np.abs(mean - other_mean) / np.hypot(spreads[0], floor)
    if not shifts.max() <= _MAX_SHIFT * leeway:
        return f"the mean of {names[shifts.argmax()]} changed by {shifts.max():.2g} sd"
    if not stretches.max() <= _MAX_STRETCH**leeway:
        return f"the sd of {names[stretches.argmax()]} changed {stretches.max():.2g}-fold"
    return ""


def _views(posterior: SampledPosterior) -> Array:
    """Return ``(p, p + 1)`` directions: each parameter, and the posterior's thinnest combination.

    Across a thin ridge a posterior can change much while each parameter's own law does not.
    """
    support, sd = posterior.target.support, posterior.sd[0]
    views, smooth = np.eye(len(sd), len(sd) + 1), support.free & ~support.discrete & (sd > 0)
    if smooth.sum() > 1:
        unit = (posterior.theta - posterior.mean)[:, smooth] / sd[smooth]
        views[smooth, -1] = np.linalg.eigh(unit.T @ unit)[1][:, 0] / sd[smooth]
    return views


def _summary(theta: Array, weights: Array) -> tuple[Array, Array]:
    """Return the ``(p,)`` means, and as ``(2, p)`` the sds and the widths of 90% intervals."""
    mean = np.average(theta, axis=0, weights=weights)
    sd = np.sqrt(np.average((theta - mean) ** 2, axis=0, weights=weights))
    low, high = np.quantile(theta, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    return mean, np.array([sd, high - low])
