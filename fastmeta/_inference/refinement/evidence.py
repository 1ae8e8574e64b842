"""Whether the rounds have converged."""

import numpy as np

from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._kernels.compile import Array

_MAX_SHIFT = 0.4  # In posterior sds.
_MAX_STRETCH = 1.35
_MAX_SHARE_AT_WALL = 0.02
_DRAWS_FOR_NETS = 2000


def find_doubt(
    posterior: Sampled, earlier: Sampled | None, names: tuple[str, ...], leeway: float = 1.0
) -> str:
    """Say what speaks against this posterior, or nothing if the evidence is for it.

    ``leeway`` scales the changes that are allowed.
    """
    if earlier is None:
        return "there was no earlier round to compare with"
    target, points = posterior.target, posterior.points[:_DRAWS_FOR_NETS]
    if np.mean(target.cloud.height(points) < target.level) > _MAX_SHARE_AT_WALL:
        return "the posterior lies at the edge of the simulations"
    if change := _change(posterior, earlier.theta, np.ones(len(earlier.theta)), names, leeway):
        return f"in the last round {change}"
    theta = posterior.theta[:_DRAWS_FOR_NETS]
    assert isinstance(target.likelihood, Likelihood)
    by_net = target.likelihood.by_net(target.support.coordinates(theta))
    for own in by_net - by_net.mean(axis=0):
        if change := _change(posterior, theta, np.exp(own - own.max()), names, leeway):
            return f"between two nets {change}"
    return ""


def _change(
    posterior: Sampled, theta: Array, weights: Array, names: tuple[str, ...], leeway: float
) -> str:
    """Compare a posterior with other weighted draws."""
    origin, support = posterior.theta[0], posterior.target.support
    # Across a thin ridge a posterior can change much while each parameter's own law does not.
    views, smooth = (
        np.eye(len(origin) + 1)[:-1],
        support.free & ~support.discrete & (posterior.sd[0] > 0),
    )
    if smooth.sum() > 1:
        unit = ((posterior.theta - posterior.mean) / (posterior.sd + 1e-300))[:, smooth]
        views[smooth, -1] = np.linalg.eigh(unit.T @ unit)[1][:, 0] / posterior.sd[0, smooth]
    mean, spreads = _summary((posterior.theta - origin) @ views, np.ones(len(posterior.theta)))
    other_mean, other_spreads = _summary((theta - origin) @ views, weights)
    names = *names, "a combination of the parameters"
    # A whole number that is almost certain has an sd near 0, which any stray draw multiplies.
    floor = (0.25 * support.discrete + 1e-12 * np.abs(origin)) @ np.abs(views) + 1e-300
    ratios = np.hypot(spreads, floor) / np.hypot(other_spreads, floor)
    # A small, far mode rules the sd, so the bulk's width must have changed too.
    stretches = np.maximum(ratios, 1 / ratios)
    stretches = np.where(stretches[1] < _MAX_STRETCH**0.5, stretches.min(axis=0), stretches[0])
    shifts = np.abs(mean - other_mean) / np.hypot(spreads[0], floor)
    if not shifts.max() <= _MAX_SHIFT * leeway:
        return f"the mean of {names[shifts.argmax()]} changed by {shifts.max():.2g} sd"
    if not stretches.max() <= _MAX_STRETCH**leeway:
        return f"the sd of {names[stretches.argmax()]} changed {stretches.max():.2g}-fold"
    return ""


def _summary(theta: Array, weights: Array) -> tuple[Array, Array]:
    """Return the ``(p,)`` means, and as ``(2, p)`` the sds and the widths of 90% intervals."""
    mean = np.average(theta, axis=0, weights=weights)
    sd = np.sqrt(np.average((theta - mean) ** 2, axis=0, weights=weights))
    low, high = np.quantile(theta, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    return mean, np.array([sd, high - low])
