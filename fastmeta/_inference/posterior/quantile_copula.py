"""The posterior of a regression: a location and a scale, with the shape of held-out errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.posterior.error_shapes import MASSES, Copula, Marginal
from fastmeta._inference.prior.support import Support
from fastmeta._inference.prior.warp import MAX_BENT, Warp
from fastmeta._inference.regression.gate import Cells
from fastmeta._inference.regression.location import LinearLocation
from fastmeta._inference.regression.location_scale import Regression
from fastmeta._kernels.compile import Array
from fastmeta._kernels.posterior import quantile_moments

_REDRAWS = 10
# Errors this far under the prior's sd are the regression's own, and their shape means nothing.
_LOG_SCALE_OF_ROUNDING = np.log(1e-4)
_DRAWS_PER_CHUNK = 1 << 16
_ROWS_PER_INTEGRAL = 64
_EVEN_LEVELS = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class QuantileCopula:
    """A regression, and what its errors were on simulations that it had not seen."""

    regression: Regression
    warp: Warp
    marginals: tuple[Marginal, ...]
    copula: Copula

    def condition(self, summaries: Summaries, support: Support) -> tuple["Located", Array]:
        """Find each data set's posterior, and its distance from the simulations."""
        location, log_scale, distance = self.regression(summaries.values)
        warp = self.warp
        moments = np.empty((*location.shape, 2))
        multimodal = np.empty(location.shape, bool)
        for j, marginal in enumerate(self.marginals):
            cells = marginal.cells(location[:, j], log_scale[:, j])
            low, high = warp.mean[j] + warp.sd[j] * marginal.bounds
            moments[:, j] = quantile_moments(
                warp.mean[j] + warp.sd[j] * location[:, j],
                warp.sd[j] * np.exp(log_scale[:, j]),
                *cells,
                marginal.table,
                MASSES,
                (max(low, -MAX_BENT), min(high, MAX_BENT)) if warp.bent[j] else (low, high),
                bool(warp.bent[j]),
            )
            multimodal[:, j] = marginal.multimodal[cells.unit[:, 0]]
        if isinstance(self.regression.location, LinearLocation):
            mean = warp.inverse(location)  # The paper's estimate is the map's own output.
        else:
            mean = warp.centre + warp.width * moments[..., 0]
        multimodal &= ~support.discrete & (log_scale > _LOG_SCALE_OF_ROUNDING)
        mean, sd = support.project(mean, whole=False), warp.width * moments[..., 1]
        located = Located(self, support, location, log_scale, mean, sd, multimodal)
        for rows, values in located.among_gaps(slice(None)):
            mean[rows], sd[rows] = values.mean(axis=2), values.std(axis=2)
        return located, distance

    def tail_chances(self, summaries: Summaries, n_fitted: int) -> Array:
        """Bound the chance that a simulation has a statistic as far out as each data set's."""
        return self.regression.scores.tail_chances(summaries.values, n_fitted)


@dataclass
class Located:
    """A `QuantileCopula` at the locations and scales of n data sets."""

    posterior: QuantileCopula
    support: Support
    location: Array
    log_scale: Array
    mean: Array
    sd: Array
    multimodal: Array

    def quantile(self, levels: Sequence[float], rows: slice = slice(None)) -> Array:
        """Return each parameter's quantiles for some of the data sets, as ``(n, p, levels)``."""
        ends = self.support.clip(self._at_levels(levels, rows), whole=True).swapaxes(1, 2).copy()
        for places, values in self.among_gaps(rows):
            found = np.quantile(values, levels, axis=2, method="inverted_cdf")
            ends[places] = np.moveaxis(found, 0, 2)
        return ends

    def among_gaps(self, rows: slice) -> Iterator[tuple[tuple[slice, list[int]], Array]]:
        """Yield equally likely values of the parameters that have gaps, a few data sets at a time.

        They are moved out of the gaps as draws are, so that all summaries describe one law.
        """
        columns, chosen = list(self.support.gaps_of), np.arange(len(self.location))[rows]
        for start in range(0, len(chosen) if columns else 0, _ROWS_PER_INTEGRAL):
            some = slice(start, start + _ROWS_PER_INTEGRAL)
            values = self._at_levels(_EVEN_LEVELS, chosen[some])
            moved = self.support.reflect(np.concatenate(values))
            values = self.support.clip(moved, whole=True).reshape(values.shape)
            yield (some, columns), values[..., columns].swapaxes(1, 2)

    def lopsided(self) -> Array:
        """Mark, as ``(n, p)``, the means that a long tail pulls out of their 90% interval."""
        warp = self.posterior.warp
        wide = warp.bent & ~self.support.discrete & (self.sd > np.abs(self.mean - warp.centre))
        if wide.any():
            low, high = np.moveaxis(self.quantile((0.05, 0.95)), 2, 0)
            wide &= (self.mean < low) | (self.mean > high)
        return wide

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        cells, copula = self._cells(slice(None)), self.posterior.copula
        joint = copula.cells(self.location, self.log_scale)

        def draw(rows: Array) -> Array:
            scores = copula.sample(joint.take(rows), rng)
            theta = self._at_scores([own.take(rows) for own in cells], rows, scores)
            return self.support.snap(self.support.reflect(theta), whole=True)

        n_rows, p = self.location.shape
        out = np.empty((n_rows * n, p))
        for start in range(0, len(out), _DRAWS_PER_CHUNK):
            pending = np.arange(start, min(start + _DRAWS_PER_CHUNK, len(out)))
            for _ in range(_REDRAWS):
                out[pending] = draw(pending // n)
                pending = pending[~self.support.allows(out[pending])]
                if len(pending) == 0:
                    break
            out[pending] = self.support.project(out[pending], whole=True)
        return out.reshape(n_rows, n, p)

    def _at_levels(self, levels: Sequence[float] | Array, rows: Array | slice) -> Array:
        """Return ``(n, levels, p)`` quantiles, which may lie outside the support."""
        n, p = self.location[rows].shape
        each = np.arange(n).repeat(len(levels))
        cells = [own.take(each) for own in self._cells(rows)]
        scores = np.tile(ndtri(levels), n)[:, None].repeat(p, axis=1)
        ends = self._at_scores(cells, np.arange(len(self.location))[rows][each], scores)
        return ends.reshape(n, len(levels), p)

    def _cells(self, rows: Array | slice) -> list[Cells]:
        places = self.location[rows].T, self.log_scale[rows].T
        return list(map(Marginal.cells, self.posterior.marginals, *places))

    def _at_scores(self, cells: list[Cells], rows: Array | slice, normal_scores: Array) -> Array:
        errors = list(map(Marginal.quantile, self.posterior.marginals, cells, normal_scores.T))
        spread = np.exp(self.log_scale[rows]) * np.column_stack(errors)
        return self.posterior.warp.inverse(self.location[rows] + spread)
