"""Whether the rounds have converged."""

import numpy as np

from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._kernels.compile import Array

_MAX_SHIFT = 0.5  # In posterior sds.
_MAX_STRETCH = 1.4
_MAX_SHARE_AT_WALL = 0.02
_DRAWS_FOR_NETS = 2000


def find_doubt(posterior: Sampled, earlier: Sampled | None, names: tuple[str, ...]) -> str:
    """Say what speaks against this posterior, or nothing if the evidence is for it."""
    if earlier is None:
        return "there was no earlier round to compare with"
    target, points = posterior.target, posterior.points[:_DRAWS_FOR_NETS]
    if np.mean(target.cloud.height(points) < target.level) > _MAX_SHARE_AT_WALL:
        return "the posterior lies at the edge of the simulations"
    if change := _change(posterior, earlier.mean[0], earlier.sd[0], names):
        return f"in the last round {change}"
    theta = posterior.theta[:_DRAWS_FOR_NETS]
    by_net = target.likelihood.by_net(target.support.coordinates(theta))
    for own in by_net - by_net.mean(axis=0):
        weights = np.exp(own - own.max())
        mean = np.average(theta, axis=0, weights=weights)
        sd = np.sqrt(np.average((theta - mean) ** 2, axis=0, weights=weights))
        if change := _change(posterior, mean, sd, names):
            return f"between two nets {change}"
    return ""


def _change(posterior: Sampled, mean: Array, sd: Array, names: tuple[str, ...]) -> str:
    # A whole number that is almost certain has an sd near 0, which any stray draw multiplies.
    floor = 0.25 * posterior.target.support.discrete + 1e-12 * np.abs(mean) + 1e-300
    own, other = np.hypot(posterior.sd[0], floor), np.hypot(sd, floor)
    shifts, stretches = np.abs(posterior.mean[0] - mean) / own, np.maximum(own / other, other / own)
    if not shifts.max() <= _MAX_SHIFT:
        return f"the mean of {names[shifts.argmax()]} changed by {shifts.max():.2g} sd"
    if not stretches.max() <= _MAX_STRETCH:
        return f"the sd of {names[stretches.argmax()]} changed {stretches.max():.2g}-fold"
    return ""
