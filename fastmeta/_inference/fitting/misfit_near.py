"""The misfit test of one data set, against the simulations that are most like it."""

from dataclasses import replace

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.fitting.likelihood import Learned
from fastmeta._inference.fitting.reduction import Near
from fastmeta._inference.regression.location import plan_layers
from fastmeta._inference.regression.location_scale import Regression
from fastmeta._inference.regression.normal_scores import Scores
from fastmeta._inference.statistics.kinds import Statistics, moved_by_rounding
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import stream

_MAX_ROWS = 4000


def fit_p_value(near: Near, statistics: Statistics, learned: Learned, posterior: Array) -> float:
    """Return the smaller of two p-values. Both err high, as the simulations follow the data.

    The first is of the Mahalanobis distance of all the statistics, modelled or not. The second is
    of the best likelihood among the posterior's ``(m, q)`` points, and so sees any shape.
    """
    values = np.ascontiguousarray(near.values[-_MAX_ROWS:])
    to_scores = Scores.fit(values).ignoring_constant(moved_by_rounding(statistics))
    (n, d), scores = values.shape, to_scores(np.vstack([values, near.observed]))
    scores -= scores[:n].mean(axis=0)
    scatter = scores[:n].T @ scores[:n] + (1e-4 * n + (n < 2 * d + 10)) * np.eye(d)
    leverages = np.einsum("nd,dn->n", scores, np.linalg.solve(scatter, scores.T))
    # Each simulation is judged without itself, as the data are.
    further = leverages[:n] / np.maximum(1 - 1 / n - leverages[:n], 1e-12) >= leverages[n]
    worse = (
        learned.scores <= replace(learned.likelihood, success=(), trust=1.0)(posterior).max() + 1e-6
    )
    return float(min((1 + each.sum()) / (1 + len(each)) for each in (further, worse)))


def prior_fit_p_value(
    warped: Array, values: Array, observed: Array, statistics: Statistics, seed: SeedSequence
) -> float:
    """Run the test of `train` for one data set, given ``(n, d)`` statistics from the prior."""
    (n, d), p = values.shape, warped.shape[1]
    own, held_out = np.split(np.ascontiguousarray(values), [n := 3 * n // 4])
    plan = plan_layers(n, d, p, ())
    regression = Regression.fit(
        own, warped[:n], plan._replace(products=plan.products[:2]), stream(seed)
    )
    lenient = replace(
        regression, scores=regression.scores.ignoring_constant(moved_by_rounding(statistics))
    )
    distances = lenient(np.vstack([held_out, observed])).distance
    return float(np.mean(distances >= distances[-1]))
