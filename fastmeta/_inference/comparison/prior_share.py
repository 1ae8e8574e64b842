"""How much of a prior could have made data like the observed ones."""

from dataclasses import replace

import numpy as np
from numpy.random import SeedSequence
from scipy.special import ndtr

from fastmeta._inference.amortised.regression.location import LocalLocation, plan_layers
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.density.columns import whitener
from fastmeta._inference.summaries.fixed.kinds import Statistics, moved_by_rounding
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_HALF_WIDTH = 2.0  # In sds of the estimate.
_SD_OVER_MEDIAN_ERROR = 1.48  # As for a normal law.
_MAX_ROWS = 3000  # A limit on time.
_RESOLUTION = 1e-9  # A direction with less variance is fixed, as a sum of shares is.


def share_near(warped: Array, values: Array, observed: Array, seed: SeedSequence) -> float:
    """Estimate roughly what share of ``(n, p)`` draws lie within two sds of the data's estimate.

    The simulations have ``(n, d)`` statistics. The share is found along the axes of a regression's
    errors, so it may be far under 1 / n, and is small too if only a sum of parameters is known.
    """
    warped, values = warped[:_MAX_ROWS], values[:_MAX_ROWS]
    centred = warped - warped.mean(axis=0)
    white, n = centred @ whitener(centred, _RESOLUTION), 3 * len(values) // 4
    if not white.size:
        return 1.0
    table = np.vstack([values, observed])
    scores = Scores.fit(table[:n]).clipped(table)
    plan = plan_layers(n, table.shape[1], white.shape[1], ()).shallow()
    location = LocalLocation.fit(scores[:n], white[:n], plan, stream(seed))[0]
    estimates = location(table[n:], scores[n:])
    errors = estimates[:-1] - white[n:]
    turn = np.linalg.eigh(errors.T @ errors)[1]
    reach = _HALF_WIDTH * _SD_OVER_MEDIAN_ERROR * np.median(np.abs(errors @ turn), axis=0)
    centre = np.abs(estimates[-1] @ turn)
    shares = (ndtr(reach - centre) - ndtr(-reach - centre)) / (2 * ndtr(_HALF_WIDTH) - 1)
    return float(np.minimum(shares, 1).prod())


def prior_fit_p_value(
    warped: Array, values: Array, observed: Array, statistics: Statistics, seed: SeedSequence
) -> float:
    """Run the test of `train` for one data set, given ``(n, d)`` statistics from the prior."""
    n = 3 * len(values) // 4
    known, held_out = np.split(np.ascontiguousarray(values), [n])
    plan = plan_layers(n, values.shape[1], warped.shape[1], ()).shallow()
    regression = Regression.fit(known, warped[:n], plan, stream(seed))
    scores = regression.scores.ignoring_constant(moved_by_rounding(statistics))
    lenient = replace(regression, scores=scores)
    distances = lenient(np.vstack([held_out, observed])).distance
    return float(np.mean(distances >= distances[-1]))
