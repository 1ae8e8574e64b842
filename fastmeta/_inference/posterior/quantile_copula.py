"""The posterior of a regression: a location and a scale, with the shape of held-out errors."""

from collections.abc import Sequence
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
        return Located(self, support, location, log_scale, mean, sd, multimodal), distance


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
        cells, shape = self._cells(rows), self.location[rows].shape
        ends = [self._at_scores(cells, rows, np.full(shape, ndtri(level))) for level in levels]
        return np.stack([self.support.clip(end, whole=True) for end in ends], axis=-1)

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

    def _cells(self, rows: slice) -> list[Cells]:
        places = self.location[rows].T, self.log_scale[rows].T
        return list(map(Marginal.cells, self.posterior.marginals, *places))

    def _at_scores(self, cells: list[Cells], rows: Array | slice, normal_scores: Array) -> Array:
        errors = list(map(Marginal.quantile, self.posterior.marginals, cells, normal_scores.T))
        spread = np.exp(self.log_scale[rows]) * np.column_stack(errors)
        return self.posterior.warp.inverse(self.location[rows] + spread)
