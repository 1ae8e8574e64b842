"""Learning a regression's errors, from predictions that did not see their own rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.copula import Copula
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.error_shapes import Marginal
from fastmeta._inference.amortised.joint_study import JointStudy
from fastmeta._inference.amortised.quantile_copula import Joint, OnDemand, QuantileCopula
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.regression.location_scale import LocationScale, Regression
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.fixed.kinds import log_lengths_of, moved_by_rounding
from fastmeta._typing import Array

HELD_OUT_WANTED = 20_000
_GROSS = 2  # In widths of the central 98% of the errors.
_OUTERMOST = 20
_VALUES_KEPT = 2_000_000  # Of held-out statistics, until the first draws.


class Calibrated(NamedTuple):
    """What every method of fitting returns: the fields of `Fitted` that it learns."""

    posterior: Posterior
    null: NullDistances
    identifiability: Identifiability
    error_curve: ErrorCurve


def calibrate(
    regression: Regression,
    warp: Warp,
    settings: FitSettings,
    held_out: Simulations,
    prediction: LocationScale,
    rng: np.random.Generator,
) -> Calibrated:
    """Turn a regression into a posterior."""
    (location, log_scale, _), support = prediction, settings.support
    targets = warp(held_out.theta)
    errors = (targets - location) / np.exp(log_scale)
    bounds = warp(support.bounds)
    own = ~_from_extrapolating(errors, held_out.statistics)
    columns = zip(location[own].T, log_scale[own].T, errors[own].T, bounds.T, strict=True)
    misses = support.clip(warp.inverse(location), whole=False) - held_out.theta
    marginals = tuple(Marginal.fit(*column, rng) for column in columns)
    copula = Copula.fit(location, log_scale, errors, rng)
    posterior = QuantileCopula(
        lenient(regression, settings), warp, marginals, copula, OnDemand(Joint())
    )
    kept = np.flatnonzero(own)[: min(HELD_OUT_WANTED, _VALUES_KEPT // held_out.statistics.shape[1])]
    tables = held_out.theta, held_out.statistics, location, log_scale
    study = JointStudy(posterior, support, *(table[kept] for table in tables))
    posterior = replace(posterior, joint=OnDemand(study))
    return Calibrated(
        posterior, *study_errors(regression, settings, held_out, targets, prediction, misses)
    )


def study_errors(
    regression: Regression,
    settings: FitSettings,
    held_out: Simulations,
    targets: Array,
    prediction: LocationScale,
    misses: Array,
) -> tuple[NullDistances, Identifiability, ErrorCurve]:
    """Learn what every method reports. ``misses`` are the errors in the parameters' own units."""
    scores = regression.scores.clipped(held_out.statistics[:4000])
    log_lengths = (
        None if settings.refining else log_lengths_of(settings.statistics, held_out.statistics)
    )
    return (
        NullDistances.fit(prediction.distance, log_lengths),
        Identifiability.fit(targets, prediction.location, prediction.log_scale, scores),
        ErrorCurve.fit(log_lengths, misses, *settings.sizes),
    )


def lenient(regression: Regression, settings: FitSettings) -> Regression:
    """Let statistics that only rounding moves pass the test of misfit."""
    scores = regression.scores.ignoring_constant(moved_by_rounding(settings.statistics))
    return replace(regression, scores=scores)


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
