"""Fitting to simulations that are all in memory."""

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.fitting.calibration import HELD_OUT_WANTED, Calibrated, calibrate
from fastmeta._inference.fitting.settings import FitSettings, require_enough
from fastmeta._inference.regression.location_scale import LocationScale, Regression
from fastmeta._kernels.compile import Array
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread

_N_FOLDS = 4


def fit_posterior(
    simulations: Simulations, settings: FitSettings, seed: SeedSequence, progress: bool | None
) -> Calibrated:
    """Fit to simulations that are all in memory, in random order.

    Whole regressions are fitted without a quarter of the rows and tried on that quarter, until
    there are enough honest errors to calibrate with. The regression that is kept sees every row.
    """
    theta, statistics = simulations.theta, simulations.summaries.values
    n, d = statistics.shape
    require_enough(n, d, "the number that succeeded")
    plan = settings.plan(simulations.summaries)
    edges = np.arange(_N_FOLDS + 1) * n // _N_FOLDS
    n_folds = min(_N_FOLDS, int(edges.searchsorted(HELD_OUT_WANTED)))
    with one_blas_thread(), progress_bar(n_folds + 1, "Fitting", progress, "fit") as bar:
        warp = settings.warp(theta)
        targets = warp(theta)
        held_out = []
        for fold in range(n_folds):
            rows = slice(edges[fold], edges[fold + 1])
            others = _without(statistics, rows), _without(targets, rows)
            held_out.append(Regression.fit(*others, plan, stream(seed, fold))(statistics[rows]))
            bar.update()
        regression = Regression.fit(statistics, targets, plan, stream(seed, "all"))
        tried = simulations[: edges[n_folds]]
        return calibrate(
            regression, warp, settings, tried, LocationScale.join(held_out), stream(seed)
        )


def _without(table: Array, rows: slice) -> Array:
    """Leave rows out. The first fold, which is a large run's only one, needs no copy."""
    return np.delete(table, rows, axis=0) if rows.start else table[rows.stop :]
