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

from fastmeta._inference.density.columns import spaced_rows
from fastmeta._inference.model.dependent import Dependent, Laws
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array

Link = Callable[[Array], Array]
InverseLink = Callable[[Array], tuple[Array, Array]]  # It also gives its log slope.

_POINTS_FOR_A_FIT = 1000  # A limit on time.
_ONE_SD_LEVELS = 0.16, 0.5, 0.84
# A likelihood's precision, in units of one over the squared spread of the particles.
_PRECISIONS = np.append(np.linspace(0, 1.2, 25) ** 2, [1.7, 2, 3, 5])
_REFINEMENTS = np.linspace(0.9, 1.1, 11)  # Factors that are then tried on the best of those.


class NormalLikelihood(NamedTuple):
    """The log likelihoods ``slope * u - precision * u**2 / 2`` of k parameters."""

    slope: Array
    precision: Array

    @classmethod
    def fit(cls, values: Array, middle: Array, spread: Array) -> "NormalLikelihood":
        """Explain ``(n, k)`` values, given their priors' medians and spreads."""
        low, _, high = np.quantile(values, _ONE_SD_LEVELS, axis=0)
        rough = cls._best_of(_PRECISIONS[:, None] * (2 / (high - low)) ** 2, values, middle, spread)
        return cls._best_of(_REFINEMENTS[:, None] * rough.precision, values, middle, spread)

    @classmethod
    def _best_of(
        cls, precisions: Array, values: Array, middle: Array, spread: Array
    ) -> "NormalLikelihood":
        options, costs = [], []
        for precision in precisions:
            centre, scale = cls(np.zeros(1), precision).posterior(middle, spread)
            slope = (values - centre).sum(axis=0) / np.square(scale).sum(axis=0)
            residuals = (values - centre) / scale - slope * scale
            options.append((slope, precision))
            costs.append((residuals**2 / 2 + np.log(scale)).sum(axis=0))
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
    likelihoods: tuple[NormalLikelihood, ...]

    @classmethod
    def best(cls, points: Array, support: Support, priors: tuple[Dependent, ...]) -> "Decentred":
        """Fit the change to ``(n, q)`` points. Make none, if one Gaussian then fits them better."""
        points = spaced_rows(points, _POINTS_FOR_A_FIT)
        theta = support.parameters(points).clip(support.low, support.high)

        def likelihood(prior: Dependent) -> NormalLikelihood:
            link, _, *law = on_the_line(prior.laws(theta))
            return NormalLikelihood.fit(*np.broadcast_arrays(link(theta[:, prior.columns]), *law))

        def entropy(option: Decentred) -> float:
            moved, log_slopes = option.forward(points)
            if not (np.isfinite(log_slopes).all() and np.isfinite(moved).all()):
                return np.inf
            return np.linalg.slogdet(np.atleast_2d(np.cov(moved.T)))[1] / 2 + log_slopes.mean()

        smooth = tuple(prior for prior in priors if not prior.discrete)
        with np.errstate(all="ignore"):
            fitted = cls(support, smooth, tuple(map(likelihood, smooth)))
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
        for prior, likelihood in zip(self.priors, self.likelihoods, strict=True):
            places, laws = support.free.cumsum()[prior.columns] - 1, prior.laws(theta)
            with np.errstate(all="ignore"):
                link, inverse, middle, spread = on_the_line(laws)
                centre, scale = likelihood.posterior(middle, spread)
                if forward:
                    free = link(given[:, places])
                    out[:, places], slopes = (free - centre) / scale, inverse(free)[1]
                else:
                    out[:, places], slopes = inverse(centre + scale * given[:, places])
                    theta[:, prior.columns] = out[:, places]
                log_slopes += (slopes + np.log(scale)).sum(axis=1)
        return out, log_slopes


def on_the_line(laws: Laws) -> tuple[Link, InverseLink, Array, Array]:
    """Return `_links`, and the laws' medians and spreads on the whole line."""
    link, inverse = _links(laws)
    low, middle, high = (link(laws.apply("ppf icdf", np.full((1, 1), at))) for at in _ONE_SD_LEVELS)
    return link, inverse, middle, (high - low) / 2


def _links(laws: Laws) -> tuple[Link, InverseLink]:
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
