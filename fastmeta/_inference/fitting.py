"""Fitting a posterior to simulations, and calibrating it on ones that were held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.copula import Copula
from fastmeta._inference.failures import Simulations
from fastmeta._inference.knowledge import ErrorCurve, Knowledge
from fastmeta._inference.location import Plan, plan_layers
from fastmeta._inference.marginals import Marginal
from fastmeta._inference.misfit import NullDistances
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.regression import Prediction, Regression
from fastmeta._inference.support import Support
from fastmeta._inference.warp import Warp
from fastmeta._kernels.compile import Array
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread

METHODS = ("local", "linear")
HELD_OUT_WANTED = 20_000

_N_FOLDS = 4


class Problem(NamedTuple):
    """What a fit must know besides its simulations."""

    support: Support
    method: str
    sizes: tuple[int, int]  # If they differ, the last statistic is the log of the length.
    lenient: Array  # The statistics that rounding a data set can change, as indices.
    refining: bool = False

    def plan(self, n_rows: int, n_statistics: int) -> Plan:
        """Size the regression."""
        sized = self.sizes[0] < self.sizes[1]
        plan = plan_layers(
            n_rows, n_statistics, len(self.support.low), sized=sized, refining=self.refining
        )
        return plan if self.method == "local" else plan._replace(products=())

    def warp(self, theta: Array) -> Warp:
        """Choose the parameters' scale. The paper's map works on their own."""
        return Warp.fit(theta, self.support, may_bend=self.method == "local")


def minimum_simulations(n_statistics: int) -> int:
    """Return the fewest simulations that can be fitted and calibrated."""
    return max(100, 3 * (n_statistics + 1))


def require_enough(n_simulations: int, n_statistics: int, what: str = "n_simulations") -> None:
    """Raise if there are too few simulations."""
    if n_simulations < (needed := minimum_simulations(n_statistics)):
        raise ValueError(
            f"Too few simulations: {what} is {n_simulations:,}, and {n_statistics:,} statistics "
            f"need at least {needed:,}. Simulate more, or use fewer statistics."
        )


def fit_posterior(
    simulations: Simulations, problem: Problem, seed: SeedSequence, progress: bool | None
) -> Posterior:
    """Fit to simulations that are all in memory, in random order.

    Whole regressions are fitted without a quarter of the rows and tried on that quarter, until
    there are enough honest errors to calibrate with. The regression that is kept sees every row.
    """
    theta, statistics = simulations.theta, simulations.statistics
    n, d = statistics.shape
    require_enough(n, d, "the number that succeeded")
    plan = problem.plan(n, d)
    edges = np.arange(_N_FOLDS + 1) * n // _N_FOLDS
    n_folds = min(_N_FOLDS, int(edges.searchsorted(HELD_OUT_WANTED)))
    with one_blas_thread(), progress_bar(n_folds + 1, "Fitting", progress, "fit") as bar:
        warp = problem.warp(theta)
        targets = warp(theta)
        held_out = []
        for fold in range(n_folds):
            rows = slice(edges[fold], edges[fold + 1])
            others = _without(statistics, rows), _without(targets, rows)
            held_out.append(Regression.fit(*others, plan, stream(seed, fold))(statistics[rows]))
            bar.update()
        regression = Regression.fit(statistics, targets, plan, stream(seed, "all"))
        tried = Simulations(theta[: edges[n_folds]], statistics[: edges[n_folds]], 0)
        return calibrate(regression, warp, problem, tried, Prediction.join(held_out), stream(seed))


def _without(table: Array, rows: slice) -> Array:
    """Leave rows out. The first fold, which is a large run's only one, needs no copy."""
    return np.delete(table, rows, axis=0) if rows.start else table[rows.stop :]


def calibrate(
    regression: Regression,
    warp: Warp,
    problem: Problem,
    held_out: Simulations,
    prediction: Prediction,
    rng: np.random.Generator,
) -> Posterior:
    """Learn the distribution of the errors, from predictions that did not see their own rows."""
    (location, log_scale, distance), support = prediction, problem.support
    targets = warp(held_out.theta)
    errors = (targets - location) / np.exp(log_scale)
    bounds = warp(np.array([support.low, support.high]))
    columns = zip(location.T, log_scale.T, errors.T, bounds.T, strict=True)
    scores = regression.scores.clipped(held_out.statistics[:4000])
    misses = support.clip(warp.inverse(location), whole=False) - held_out.theta
    log_lengths = held_out.statistics[:, -1] if regression.sized else None
    return Posterior(
        replace(regression, scores=regression.scores.ignoring_constant(problem.lenient)),
        warp,
        support,
        tuple(Marginal.fit(*column, rng) for column in columns),
        Copula.fit(location, log_scale, errors, rng),
        NullDistances.fit(distance, log_lengths),
        Knowledge.fit(targets, location, log_scale, scores),
        ErrorCurve.fit(log_lengths, misses, *problem.sizes),
    )
