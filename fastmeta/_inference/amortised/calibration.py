"""From simulations to a posterior: a regression, and its errors on rows that it has not seen."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.amortised.cross_fitting import count_folds, cross_fit
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.error_shapes import Marginal
from fastmeta._inference.amortised.joint.fitting import best_joint, count_held_out, fit_nets
from fastmeta._inference.amortised.quantiles import OnDemand, PosteriorMap, QuantilePosterior
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.regression.location_scale import LocationScale, Regression
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.fixed.kinds import log_lengths_of, moved_by_rounding
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

HELD_OUT_WANTED = 20_000  # They fix the coverage of a 90% interval to within half a point.
_GROSS = 2  # In widths of the central 98% of the errors.
_OUTERMOST = 20  # Simulations at each end of a statistic's range.
# An estimator holds these until its first draws: 128 MB of statistics at most.
_VALUES_KEPT, _ROWS_KEPT = 16_000_000, 100_000
_ROWS_FOR_CARRIERS, _ROWS_FOR_THE_NETS_ERRORS = 4000, 1000


class Calibrated(NamedTuple):
    """What every method of fitting returns: the fields of `Fitted` that it learns."""

    posterior: PosteriorMap
    null: NullDistances
    identifiability: Identifiability
    error_curve: ErrorCurve


def fit_posterior(
    simulations: Simulations, settings: FitSettings, seed: SeedSequence, progress: bool | None
) -> Calibrated:
    """Fit to simulations that are all in memory, in random order."""
    theta, n_folds = simulations.theta, count_folds(len(simulations.theta), HELD_OUT_WANTED)
    with one_blas_thread(), progress_bar(n_folds + 1, "Fitting", progress, "fit") as bar:
        warp = settings.warp(theta)
        regression, prediction = cross_fit(
            simulations.statistics,
            warp(theta),
            settings.plan(simulations.statistics),
            n_folds,
            seed,
            bar.update,
        )
        return calibrate(
            simulations, regression, warp, prediction, settings, stream(seed), progress
        )


def calibrate(
    simulations: Simulations,
    regression: Regression,
    warp: Warp,
    prediction: LocationScale,
    settings: FitSettings,
    rng: Generator,
    progress: bool | None,
) -> Calibrated:
    """Turn a regression into a posterior. ``prediction`` is of the first rows, held out."""
    held_out, support = simulations[: len(prediction.location)], settings.support
    targets = warp(held_out.theta)
    misses = support.clip(warp.inverse(prediction.location), whole=False) - held_out.theta
    # Statistics that only rounding moves must pass the test of misfit.
    scores = regression.scores.ignoring_constant(moved_by_rounding(settings.statistics))
    regression = replace(regression, scores=scores)

    # A regression's errors, moved to the nearest possible value, would misjudge each side of a gap.
    if settings.method == "density" or (settings.method == "local" and len(support.gaps)):
        nets = fit_nets(simulations, regression, settings, root_seed(rng, "joint"), progress)
        posterior = PosteriorMap(regression, warp, (), OnDemand(nets))
        misses *= _gain_of_nets(posterior, simulations, misses, support)
    else:
        location, log_scale, _ = prediction
        errors = (targets - location) / np.exp(log_scale)
        sound = ~_from_extrapolating(errors, held_out.statistics)
        columns = location[sound].T, log_scale[sound].T, errors[sound].T, warp(support.bounds).T
        marginals = tuple(Marginal.fit(*column, rng) for column in zip(*columns, strict=True))
        tables = PosteriorMap(regression, warp, marginals, OnDemand())
        unseen = QuantilePosterior.of_draws_alone(tables, support, location, log_scale)
        arguments = _kept(simulations), unseen, errors, sound, settings, root_seed(rng, "joint")
        posterior = replace(tables, joint=OnDemand(learn=partial(best_joint, *arguments, progress)))

    log_lengths = (
        None if settings.refining else log_lengths_of(settings.statistics, held_out.statistics)
    )
    some_scores = scores.clipped(held_out.statistics[:_ROWS_FOR_CARRIERS])
    return Calibrated(
        posterior,
        NullDistances.fit(prediction.distance, log_lengths),
        Identifiability.fit(targets, prediction.location, prediction.log_scale, some_scores),
        ErrorCurve.fit(log_lengths, misses, *settings.sizes),
    )


def _gain_of_nets(
    posterior: PosteriorMap, simulations: Simulations, misses: Array, support: Support
) -> Array:
    """Return the nets' errors over the regression's ``misses``, on rows that neither has seen.

    The regression has more held-out errors, so it gives the shape of the curve over lengths.
    """
    some = simulations[: min(count_held_out(len(simulations.theta)), _ROWS_FOR_THE_NETS_ERRORS)]
    own = posterior.condition(some.statistics, support)[0].mean - some.theta
    return np.linalg.norm(own, axis=0) / (np.linalg.norm(misses[: len(own)], axis=0) + 1e-300)


def _kept(simulations: Simulations) -> Simulations:
    """Copy the first rows if they are not all, so that the others can be freed."""
    n, d = simulations.statistics.shape
    most = min(_ROWS_KEPT, _VALUES_KEPT // d)
    return simulations if n <= most else simulations[np.arange(most)]


def _from_extrapolating(errors: Array, statistics: Array) -> Array:
    """Mark the gross errors of simulations at the very edge of a statistic's range.

    A regression is held to the range that it has seen. Where data are precise, that misses by
    millions of sds, and one such miss would set the mean and the sd of every estimate near it.
    """
    low, high = np.quantile(errors, [0.01, 0.99], axis=0)
    gross = (np.abs(errors - (low + high) / 2) > _GROSS * (high - low)).any(axis=1)
    if gross.any():
        count = min(_OUTERMOST, len(errors) // 50)
        least, most = np.partition(statistics, [count, -1 - count], axis=0)[[count, -1 - count]]
        gross[gross] = ((statistics[gross] < least) | (statistics[gross] > most)).any(axis=1)
    return np.asarray(gross)
