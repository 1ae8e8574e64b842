"""Fitting to simulations that are all in memory."""

from numpy.random import SeedSequence

from fastmeta._inference.amortised.calibration import HELD_OUT_WANTED, Calibrated, calibrate
from fastmeta._inference.amortised.cross_fitting import count_folds, cross_fit
from fastmeta._inference.amortised.joint.fitting import fit_density
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread


def fit_posterior(
    simulations: Simulations, settings: FitSettings, seed: SeedSequence, progress: bool | None
) -> Calibrated:
    """Fit by the settings' method, to simulations in random order."""
    if settings.method == "density":
        return fit_density(simulations, settings, seed, progress)
    theta, n_folds = simulations.theta, count_folds(len(simulations.theta), HELD_OUT_WANTED)
    with one_blas_thread(), progress_bar(n_folds + 1, "Fitting", progress, "fit") as bar:
        warp = settings.warp(theta)
        regression, prediction = cross_fit(
            simulations.statistics, warp(theta), settings, n_folds, seed, bar.update
        )
        tried = simulations[: len(prediction.location)]
        return calibrate(regression, warp, settings, tried, prediction, stream(seed))
