"""The calibrated posterior of any statistics: its moments, intervals, draws and misfit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fastmeta._inference.copula import Copula
from fastmeta._inference.gate import Cells
from fastmeta._inference.knowledge import ErrorCurve, Knowledge
from fastmeta._inference.location import LinearLocation
from fastmeta._inference.marginals import MASSES, Marginal
from fastmeta._inference.misfit import NullDistances
from fastmeta._inference.regression import Prediction, Regression
from fastmeta._inference.support import Support
from fastmeta._inference.warp import MAX_BENT, Warp
from fastmeta._kernels.compile import Array
from fastmeta._kernels.posterior import quantile_moments

_REDRAWS = 10
# Errors this far under the prior's sd are the regression's own, and their shape means nothing.
_LOG_SCALE_OF_ROUNDING = np.log(1e-4)
_DRAWS_PER_CHUNK = 1 << 16


class Summary(NamedTuple):
    """What every estimate reports."""

    prediction: Prediction
    mean: Array  # (n, p)
    sd: Array  # (n, p)
    fit_p_value: Array  # (n,)
    multimodal: Array  # (n, p)


@dataclass(frozen=True)
class Posterior:
    """A regression, and what its errors were on simulations that it had not seen."""

    regression: Regression
    warp: Warp
    support: Support
    marginals: tuple[Marginal, ...]
    copula: Copula
    null: NullDistances
    knowledge: Knowledge
    curve: ErrorCurve

    def summarise(self, statistics: Array) -> Summary:
        """Estimate from ``(n, d)`` statistics."""
        prediction = self.regression(statistics)
        location, log_scale, distance = prediction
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
        return Summary(
            prediction,
            self.support.project(mean, whole=False),
            warp.width * moments[..., 1],
            self.null.p_values(distance, statistics[:, -1]),
            multimodal & ~self.support.discrete & (log_scale > _LOG_SCALE_OF_ROUNDING),
        )

    def interval(self, prediction: Prediction, level: float) -> Array:
        """Return ``(n, p, 2)`` equal-tailed intervals."""
        rows, cells = np.arange(len(prediction.location)), self._cells(prediction)
        ends = [
            self._quantiles(
                prediction, cells, rows, np.full(prediction.location.shape, ndtri(tail))
            )
            for tail in ((1 - level) / 2, min((1 + level) / 2, 1 - 1e-16))
        ]
        support = self.support
        return np.stack([support.clip(end, whole=True) for end in ends], axis=-1)

    def sample(self, prediction: Prediction, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        cells = self._cells(prediction)
        joint = self.copula.cells(prediction.location, prediction.log_scale)

        def draw(rows: Array) -> Array:
            theta = self._quantiles(
                prediction, cells, rows, self.copula.sample(joint.take(rows), rng)
            )
            return self.support.snap(self.support.reflect(theta), whole=True)

        n_rows, p = prediction.location.shape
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

    def _cells(self, prediction: Prediction) -> list[Cells]:
        columns = zip(self.marginals, prediction.location.T, prediction.log_scale.T, strict=True)
        return [marginal.cells(location, log_scale) for marginal, location, log_scale in columns]

    def _quantiles(
        self, prediction: Prediction, cells: list[Cells], rows: Array, normal_scores: Array
    ) -> Array:
        columns = zip(self.marginals, cells, normal_scores.T, strict=True)
        errors = [marginal.quantile(own.take(rows), scores) for marginal, own, scores in columns]
        scale = np.exp(prediction.log_scale[rows])
        return self.warp.inverse(prediction.location[rows] + scale * np.column_stack(errors))
