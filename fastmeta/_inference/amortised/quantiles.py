"""An estimator's map from statistics to a posterior, and the posterior that its tables give."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastmeta._inference.amortised.error_shapes import MASSES, Marginal
from fastmeta._inference.amortised.regression.gate import Cells
from fastmeta._inference.amortised.regression.location import LinearLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import MAX_BENT, Warp
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._kernels.regression.posterior import QuantileTables, quantile_moments
from fastmeta._typing import Array

# Errors this far under the prior's sd are the regression's own, and their shape means nothing.
_LOG_SCALE_OF_ROUNDING = np.log(1e-4)
_ROWS_PER_INTEGRAL = 64
_EVEN_LEVELS = (np.arange(1000) + 0.5) / 1000


class OnDemand:
    """The joint posterior, which is learned at its first use, since most estimators never draw."""

    def __init__(self, joint: Any = None, *, learn: Callable[[], Any] | None = None) -> None:
        self._joint, self._learn = joint, learn

    def __call__(self) -> Any:
        """Return it, and let go of its simulations. Threads that race get equal results."""
        if learn := self._learn:
            self._joint, self._learn = learn(), None
        return self._joint


@dataclass(frozen=True)
class PosteriorMap:
    """A regression, with the shapes of its held-out errors, and a joint posterior.

    With no ``marginals``, as for ``method="density"``, joint nets give the means and intervals too.
    """

    regression: Regression
    warp: Warp  # The scale of the parameters in the regression.
    marginals: tuple[Marginal, ...]
    joint: OnDemand

    def condition(self, statistics: Array, support: Support) -> tuple[Posterior, Array]:
        """Find each data set's posterior, and its distance from the simulations."""
        location, log_scale, distance = self.regression(statistics)
        if not self.marginals:
            return self.joint().at(self.regression, statistics, support), distance
        mean, sd, multimodal = quantile_moments(self._tables, location, log_scale)
        if isinstance(self.regression.location, LinearLocation):
            mean = self.warp.inverse(location)  # The paper's estimate is the map's own output.
        if np.count_nonzero(multimodal):
            multimodal &= ~support.discrete
        mean = support.project(mean, whole=False)
        table = mean, sd, multimodal
        posterior = QuantilePosterior(self, support, statistics, location, log_scale, table)
        if len(support.gaps):
            columns = list(support.gaps_of)
            for own, among_gaps in zip(table, posterior.moments_among_gaps(), strict=False):
                own[:, columns] = among_gaps[:, columns]
        return posterior, distance

    @functools.cached_property
    def _tables(self) -> QuantileTables:
        warp, own = self.warp, self.marginals
        bounds = np.array([each.bounds for each in own])
        ends = warp.mean + warp.sd * bounds.T
        ends = np.where(warp.bent, ends.clip(-MAX_BENT, MAX_BENT), ends)
        valleys = np.concatenate([each.multimodal for each in own])
        return QuantileTables(
            np.cumsum([0, *(len(each.table) for each in own)]),
            np.ascontiguousarray(np.concatenate([each.gate.units for each in own])),
            np.ascontiguousarray(np.concatenate([each.table for each in own])),
            MASSES,
            np.where(valleys, _LOG_SCALE_OF_ROUNDING, np.inf),
            bounds,
            np.column_stack([warp.mean, warp.sd, *ends, warp.bent, warp.centre, warp.width]),
        )


@dataclass(eq=False)
class QuantilePosterior(Posterior):
    """Each parameter is a location, plus a scale times an error whose quantiles are tabulated."""

    learned: PosteriorMap
    support: Support
    statistics: Array
    location: Array
    log_scale: Array
    moments: tuple[Array, Array, Array]  # The means, the sds and the marks of several modes.

    @classmethod
    def of_draws_alone(
        cls, learned: PosteriorMap, support: Support, location: Array, log_scale: Array
    ) -> "QuantilePosterior":
        """Put the tables at ``(n, p)`` locations and scales, with no statistics and no moments."""
        nothing = location[:, :0]
        return cls(learned, support, nothing, location, log_scale, (nothing, nothing, nothing))

    def __len__(self) -> int:
        return len(self.location)

    def take(self, rows: Array | slice) -> "QuantilePosterior":
        """Select data sets."""
        places = self.statistics[rows], self.location[rows], self.log_scale[rows]
        mean, sd, multimodal = (each[rows] for each in self.moments)
        return QuantilePosterior(self.learned, self.support, *places, (mean, sd, multimodal))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw from the joint posterior."""
        return self._joint.sample(n, rng)

    def log_prob(self, theta: Array) -> Array:
        """Evaluate the joint posterior."""
        return self._joint.log_prob(theta)

    def quantile(self, levels: Sequence[float]) -> Array:
        """Read the tables."""
        ends = self.support.clip(self._at_levels(levels), whole=True).swapaxes(1, 2).copy()
        if columns := list(self.support.gaps_of):
            ends[:, columns] = super().quantile(levels)[:, columns]
        return ends

    def moments_among_gaps(self) -> Array:
        """Return ``(2, n, p)`` means and sds of values that have been moved out of the gaps."""
        return np.hstack([(x.mean(axis=2), x.std(axis=2)) for x in self._equally_likely()])

    def cells(self) -> list[Cells]:
        """Place each parameter's estimates among the cells of its table."""
        return list(map(Marginal.cells, self.learned.marginals, self.location.T, self.log_scale.T))

    def at_scores(self, cells: list[Cells], rows: Array, normal_scores: Array) -> Array:
        """Return the parameters at ``(m, p)`` normal scores, each for a data set in ``rows``."""
        errors = list(map(Marginal.quantile, self.learned.marginals, cells, normal_scores.T))
        spread = np.exp(self.log_scale[rows]) * np.column_stack(errors)
        return self.learned.warp.inverse(self.location[rows] + spread)

    @property
    def _table(self) -> tuple[Array, Array, Array]:
        return self.moments

    @functools.cached_property
    def _joint(self) -> Posterior:
        return self.learned.joint().given(self)

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        for start in range(0, max(len(self), 1), _ROWS_PER_INTEGRAL):
            values = self.take(slice(start, start + _ROWS_PER_INTEGRAL))._at_levels(_EVEN_LEVELS)
            moved = self.support.reflect(values.reshape(-1, values.shape[2]))
            yield self.support.clip(moved, whole=True).reshape(values.shape).swapaxes(1, 2)

    def _at_levels(self, levels: Sequence[float] | Array) -> Array:
        """Return ``(n, levels, p)`` quantiles, which may lie outside the support."""
        n, p = self.location.shape
        rows = np.arange(n).repeat(len(levels))
        scores = np.tile(ndtri(levels), n)[:, None].repeat(p, axis=1)
        ends = self.at_scores([own.take(rows) for own in self.cells()], rows, scores)
        return ends.reshape(n, len(levels), p)
