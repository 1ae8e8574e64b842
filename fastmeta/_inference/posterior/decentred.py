"""Coordinates that open the funnel of a hierarchical prior.

Each parameter whose prior is a function is measured from its own prior's median, in units of that
prior's spread. That suits weak data. Strong data pin it down whatever its prior, so only a
``share`` of the change is made.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit

from fastmeta._inference.prior.dependent import Dependent, Laws
from fastmeta._inference.prior.support import Support
from fastmeta._kernels.compile import Array

_SHARES = 0.0, 0.35, 0.7, 1.0
_POINTS_FOR_A_CHOICE = 500
_LEVELS = 0.16, 0.5, 0.84


@dataclass(frozen=True)
class Decentred:
    """A change of the support's coordinates. Both ways also give log |d points / d new ones|."""

    support: Support
    priors: tuple[Dependent, ...]
    share: float

    @classmethod
    def best(cls, points: Array, support: Support, priors: tuple[Dependent, ...]) -> "Decentred":
        """Choose the share under which one Gaussian fits ``(n, q)`` points best."""

        def entropy(option: Decentred) -> float:
            moved, log_slopes = option.forward(points[:: -(-len(points) // _POINTS_FOR_A_CHOICE)])
            if not np.isfinite(log_slopes).all():
                return np.inf
            return np.linalg.slogdet(np.atleast_2d(np.cov(moved.T)))[1] / 2 + log_slopes.mean()

        smooth = tuple(prior for prior in priors if not prior.discrete)
        options = [cls(support, (), 0), *(cls(support, smooth, share) for share in _SHARES)]
        return min(options, key=entropy)

    @property
    def box(self) -> Support:
        """The support, with no bounds on what is moved."""
        bounds = self.support.bounds
        for prior in self.priors:
            bounds[:, prior.columns] = [[-np.inf], [np.inf]]
        return replace(self.support, low=bounds[0], high=bounds[1])

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Move ``(n, q)`` points."""
        return self._change(points, forward=True)

    def backward(self, moved: Array) -> tuple[Array, Array]:
        """Undo `forward`. What has no place in the support gives NaN."""
        return self._change(moved, forward=False)

    def _change(self, given: Array, *, forward: bool) -> tuple[Array, Array]:
        support, out, log_slopes = self.support, given.copy(), np.zeros(len(given))
        theta = support.parameters(given).clip(support.low, support.high)
        for prior in self.priors:
            places, laws = support.free.cumsum()[prior.columns] - 1, prior.laws(theta)
            with np.errstate(all="ignore"):
                opened, closed = _links(laws)
                levels = (laws.apply("ppf icdf", np.full((1, 1), level)) for level in _LEVELS)
                low, middle, high = map(opened, levels)
                centre, scale = self.share * middle, (high - low) ** self.share
                if forward:
                    free = opened(given[:, places])
                    out[:, places], slopes = (free - centre) / scale, closed(free)[1]
                else:
                    out[:, places], slopes = closed(centre + scale * given[:, places])
                    theta[:, prior.columns] = out[:, places]
                log_slopes += (slopes + np.log(scale)).sum(axis=1)
        return out, log_slopes


def _links(laws: Laws) -> tuple[Callable[[Array], Array], Callable[[Array], tuple[Array, Array]]]:
    """Return a map of the laws' ranges onto the whole line; and its inverse, with a log slope."""
    low, high = laws.bounds()
    below, above = np.isfinite(low).any(), np.isfinite(high).any()
    if below and above:
        return (
            lambda x: np.log((x - low) / (high - x)),
            lambda u: (
                low + (high - low) * expit(u),
                np.log(high - low) + log_expit(u) + log_expit(-u),
            ),
        )
    if below or above:
        end, side = (low, 1) if below else (high, -1)
        return (
            lambda x: side * np.log(side * (x - end)),
            lambda u: (end + side * np.exp(side * u), side * u),
        )
    return lambda x: x, lambda u: (u, np.zeros(u.shape))
