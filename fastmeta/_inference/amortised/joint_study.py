"""Tuning a `QuantileCopula`'s joint draws on held-out simulations, and testing them there."""

from dataclasses import dataclass, replace

import numpy as np

from fastmeta._inference.amortised.quantile_copula import Joint, Located, OnDemand, QuantileCopula
from fastmeta._inference.amortised.regression.location import LinearLocation, plan_layers
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.amortised.ridges import Ridges
from fastmeta._inference.model.support import Support
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_MAX_CLUES, _CLUES_AT_ONCE, _LEAST_ROWS = 120, 24, 400
_LOG_SCALE_OF_ROUNDING = np.log(1e-5)


@dataclass(frozen=True)
class JointStudy:
    """Held-out simulations, with what regressions that had not seen them predicted."""

    posterior: QuantileCopula
    support: Support
    theta: Array
    statistics: Array
    location: Array
    log_scale: Array

    def __call__(self) -> Joint:
        """Choose the copula's memory, find the ridges, and test the draws that result."""
        posterior, support, rng = self.posterior, self.support, stream(root_seed(0, "joint"))
        if len(posterior.marginals) == 1:
            return Joint(0.0)
        with one_blas_thread():
            joint, truth = Joint(posterior.copula.best_memory(rng)), posterior.warp(self.theta)
            scores, draws = (
                posterior.regression.scores.clipped(self.statistics),
                self._draws(joint, rng),
            )
            usable = ~support.discrete & ~support.simplexes.any(axis=0)
            # Algorithm 2 may yet move a linear map's estimate, which the ridges would not follow.
            usable &= not isinstance(posterior.regression.location, LinearLocation)
            if ridges := Ridges.fit(scores, truth, self.location, draws, usable):
                joint = joint._replace(ridges=ridges)
                draws = self._draws(joint, rng)
            clues = scores if scores.shape[1] <= _MAX_CLUES else self.location
            return joint._replace(blur=_told_apart(truth, draws, clues, rng))

    def _draws(self, joint: Joint, rng: np.random.Generator) -> Array:
        """Draw once for each simulation, on the warped scale."""
        posterior, unused = replace(self.posterior, joint=OnDemand(joint)), self.location
        places = self.statistics, self.location, self.log_scale
        located = Located(posterior, self.support, *places, unused, unused, unused)
        return posterior.warp(located.sample(1, rng)[:, 0])


def _told_apart(truth: Array, draws: Array, clues: Array, rng: np.random.Generator) -> float:
    """Return how often the true θ explains a simulation's ``(n, d)`` clues better than a draw does.

    Exact draws explain them as well, so that is half. Coverage would miss blur, since the posterior
    is calibrated on these very errors. The result is lowered by two standard errors.
    """
    (n, p), n_fitted = truth.shape, 3 * len(truth) // 4
    if n < _LEAST_ROWS:
        return 0.5
    plan = plan_layers(n_fitted, p, min(clues.shape[1], _CLUES_AT_ONCE), ())
    heights = np.zeros((2, n - n_fitted))
    for some in np.array_split(clues, -(-clues.shape[1] // _CLUES_AT_ONCE), axis=1):
        some = np.ascontiguousarray(some)
        regression = Regression.fit(truth[:n_fitted], some[:n_fitted], plan, rng)
        for own, theta in zip(heights, (truth, draws), strict=True):
            location, log_scale, _ = regression(theta[n_fitted:])
            log_scale = np.maximum(log_scale, _LOG_SCALE_OF_ROUNDING)
            errors = (some[n_fitted:] - location) / np.exp(log_scale)
            own -= (log_scale + 2.5 * np.log1p(errors**2 / 14)).sum(axis=1)  # Student's, with 4.
    gains = np.round(heights[0] - heights[1], 3)  # Data with no noise differ only by rounding.
    return float((1 + np.sign(gains).mean()) / 2 - 1 / np.sqrt(n - n_fitted))
