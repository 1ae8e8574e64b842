"""Fitting a posterior to simulations, and calibrating it by cross-fitting."""

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.copula import Copula
from fastmeta._inference.location import plan_layers
from fastmeta._inference.marginals import Marginal
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.regression import Prediction, Regression
from fastmeta._inference.support import Support
from fastmeta._inference.warp import Warp
from fastmeta._kernels.compile import Array
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread

METHODS = ("local", "linear")

_N_FOLDS = 4
_HELD_OUT_WANTED = 20_000


def require_enough(n_simulations: int, n_statistics: int, what: str = "n_simulations") -> None:
    """Raise if there are too few simulations to fit and to calibrate."""
    needed = max(100, 3 * (n_statistics + 1))
    if n_simulations < needed:
        raise ValueError(
            f"Too few simulations: {what} is {n_simulations:,}, and {n_statistics:,} statistics "
            f"need at least {needed:,}. Simulate more, or use fewer statistics."
        )


def fit_posterior(
    theta: Array,
    statistics: Array,
    support: Support,
    method: str,
    seed: SeedSequence,
    progress: bool | None,
    *,
    refining: bool = False,
) -> Posterior:
    """Fit to ``(n, p)`` parameters and ``(n, d)`` statistics, whose rows are in random order.

    Whole regressions are fitted without a quarter of the rows and tried on that quarter, until
    there are enough honest errors to calibrate with. The regression that is kept sees every row.
    """
    (n, d), p = statistics.shape, theta.shape[1]
    require_enough(n, d, "the number that succeeded")
    plan = plan_layers(n, d, p, refining=refining) if method == "local" else None
    edges = np.arange(_N_FOLDS + 1) * n // _N_FOLDS
    n_folds = min(_N_FOLDS, int(edges.searchsorted(_HELD_OUT_WANTED)))
    with one_blas_thread(), progress_bar(n_folds + 1, "Fitting", progress, "fit") as bar:
        warp = Warp.fit(theta, support, may_bend=method == "local")
        targets = warp(theta)
        held_out = []
        for fold in range(n_folds):
            rows = slice(edges[fold], edges[fold + 1])
            others = np.delete(statistics, rows, axis=0), np.delete(targets, rows, axis=0)
            held_out.append(Regression.fit(*others, plan, stream(seed, fold))(statistics[rows]))
            bar.update()
        regression = Regression.fit(statistics, targets, plan, stream(seed, "all"))
        tried = Prediction.join(held_out)
        return calibrate(regression, warp, support, tried, targets[: edges[n_folds]], stream(seed))


def calibrate(
    regression: Regression,
    warp: Warp,
    support: Support,
    held_out: Prediction,
    targets: Array,
    rng: np.random.Generator,
) -> Posterior:
    """Learn the distribution of the errors from held-out predictions of ``(n, p)`` targets."""
    location, log_scale, distance = held_out
    errors = (targets - location) / np.exp(log_scale)
    bounds = warp(np.array([support.low, support.high]))
    columns = zip(location.T, log_scale.T, errors.T, bounds.T, strict=True)
    marginals = tuple(Marginal.fit(*column, rng) for column in columns)
    copula = Copula.fit(location, log_scale, errors, rng)
    return Posterior(regression, warp, support, marginals, copula, np.sort(distance))
