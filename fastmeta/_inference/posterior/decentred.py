"""Coordinates that open the funnel of a hierarchical prior.

Each parameter whose prior is a function is measured against the posterior that it would have, given
its parents, if that prior and its likelihood were normal. Without data that is the prior itself,
and with strong data it no longer depends on the parents. The likelihood is fitted to the particles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from fastmeta._inference.model.dependent import Dependent, Laws
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array

Opening = Callable[[Array], Array]
Closing = Callable[[Array], tuple[Array, Array]]

_POINTS_FOR_A_FIT = 1000
_LEVELS = 0.16, 0.5, 0.84
# A likelihood's precision, in units of one over the squared spread of the particles.
_PRECISIONS = np.append(np.linspace(0, 1.2, 25) ** 2, [1.7, 2, 3, 5])
_NEARBY = np.linspace(0.9, 1.1, 11)


class Pull(NamedTuple):
    """The log likelihoods ``slope * u - precision * u**2 / 2`` of k parameters."""

    slope: Array
    precision: Array

    @classmethod
    def fit(cls, values: Array, middle: Array, spread: Array) -> "Pull":
        """Explain ``(n, k)`` values, given their priors' medians and spreads."""
        low, _, high = np.quantile(values, _LEVELS, axis=0)
        rough = cls._best_of(_PRECISIONS[:, None] * (2 / (high - low)) ** 2, values, middle, spread)
        return cls._best_of(_NEARBY[:, None] * rough.precision, values, middle, spread)

    @classmethod
    def _best_of(cls, precisions: Array, values: Array, middle: Array, spread: Array) -> "Pull":
        options, costs = [], []
        for precision in precisions:
            centre, scale = cls(np.zeros(1), precision).posterior(middle, spread)
            slope = (values - centre).sum(axis=0) / np.square(scale).sum(axis=0)
            misses = (values - centre) / scale - slope * scale
            options.append((slope, precision))
            costs.append((misses**2 / 2 + np.log(scale)).sum(axis=0))
        best = np.nan_to_num(costs, nan=np.inf).argmin(axis=0)
        return cls(*np.array(options)[best, :, np.arange(len(best))].T)

    def posterior(self, middle: Array, spread: Array) -> tuple[Array, Array]:
        """Return the means and sds that follow from normal priors."""
        kept = 1 / (1 + self.precision * spread**2)
        return kept * (middle + self.slope * spread**2), spread * np.sqrt(kept)


@dataclass(frozen=True)
class Decentred:
    """A change of the support's coordinates. Both ways also give log |d points / d new ones|."""

    support: Support
    priors: tuple[Dependent, ...]
    pulls: tuple[Pull, ...]

    @classmethod
    def best(cls, points: Array, support: Support, priors: tuple[Dependent, ...]) -> "Decentred":
        """Fit the change to ``(n, q)`` points. Make none, if one Gaussian then fits them better."""
        points = points[:: -(-len(points) // _POINTS_FOR_A_FIT)]
        theta = support.parameters(points).clip(support.low, support.high)

        def pull(prior: Dependent) -> Pull:
            opened, _, *law = _opened(prior.laws(theta))
            return Pull.fit(*np.broadcast_arrays(opened(theta[:, prior.columns]), *law))

        def entropy(option: Decentred) -> float:
            moved, log_slopes = option.forward(points)
            if not (np.isfinite(log_slopes).all() and np.isfinite(moved).all()):
                return np.inf
            return np.linalg.slogdet(np.atleast_2d(np.cov(moved.T)))[1] / 2 + log_slopes.mean()

        smooth = tuple(prior for prior in priors if not prior.discrete)
        with np.errstate(all="ignore"):
            fitted = cls(support, smooth, tuple(map(pull, smooth)))
        return min(cls(support, (), ()), fitted, key=entropy)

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
        for prior, pull in zip(self.priors, self.pulls, strict=True):
            places, laws = support.free.cumsum()[prior.columns] - 1, prior.laws(theta)
            with np.errstate(all="ignore"):
                opened, closed, middle, spread = _opened(laws)
                centre, scale = pull.posterior(middle, spread)
                if forward:
                    free = opened(given[:, places])
                    out[:, places], slopes = (free - centre) / scale, closed(free)[1]
                else:
                    out[:, places], slopes = closed(centre + scale * given[:, places])
                    theta[:, prior.columns] = out[:, places]
                log_slopes += (slopes + np.log(scale)).sum(axis=1)
        return out, log_slopes


def _opened(laws: Laws) -> tuple[Opening, Closing, Array, Array]:
    """Return `_links`, and the laws' medians and spreads on the whole line."""
    opened, closed = _links(laws)
    low, middle, high = (opened(laws.apply("ppf icdf", np.full((1, 1), at))) for at in _LEVELS)
    return opened, closed, middle, (high - low) / 2


def _links(laws: Laws) -> tuple[Opening, Closing]:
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
