"""Fitting ``method="density"``: a regression, the frames that it suggests, and their nets."""

from dataclasses import replace

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.amortised.calibration import (
    HELD_OUT_WANTED,
    Calibrated,
    lenient,
    study_errors,
)
from fastmeta._inference.amortised.cross_fitting import count_folds, cross_fit
from fastmeta._inference.amortised.joint.frame import Frame, continuous
from fastmeta._inference.amortised.joint.mixture import MixturePosterior
from fastmeta._inference.amortised.joint.net_contest import contest, count_held_out
from fastmeta._inference.amortised.regression.location import LocalLocation, Plan
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.model.gaps import close_up
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_GAIN_FOR_CELLS = 1.0  # In nats of error for each parameter, over a linear guide.
_WIDENINGS = 1.025 ** np.r_[-6:8, 8:50:3]
_ROWS_FOR_ERRORS = 1000


def fit_density(
    simulations: Simulations, settings: FitSettings, seed: SeedSequence, progress: bool | None
) -> Calibrated:
    """Fit to simulations that are all in memory, in random order."""
    n, support, rng = len(simulations.theta), settings.support, stream(seed, "blur")
    statistics, n_folds = simulations.statistics, count_folds(n, HELD_OUT_WANTED)
    with one_blas_thread(), progress_bar(n_folds + 2, "Fitting", progress, "fit") as bar:
        theta = continuous(simulations.theta, support, rng)
        warp = settings.warp(theta)
        warped = warp(theta)
        regression, prediction = cross_fit(statistics, warped, settings, n_folds, seed, bar.update)
        scores = regression.scores.clipped(statistics)
        frames = _frames(
            scores, warped, prediction.location, settings.plan(statistics), warp, support, rng
        )
        frame, nets = contest(frames, scores, warped, seed, bar.update)
        posterior = MixturePosterior(lenient(regression, settings), warp, frame, nets)
        held_out, tried = simulations[: count_held_out(n)], simulations[: len(prediction.location)]
        posterior = widened_to_fit([posterior], held_out, warped[: len(held_out.theta)])
        # The regression has more held-out errors, which give the shape of the curve over lengths.
        misses = _unwarped(prediction.location, warp, support) - tried.theta
        some = held_out[:_ROWS_FOR_ERRORS]
        own = posterior.condition(some.statistics, support)[0].mean - some.theta
        misses *= np.linalg.norm(own, axis=0) / (
            np.linalg.norm(misses[: len(own)], axis=0) + 1e-300
        )
        found = study_errors(regression, settings, tried, warped[: len(misses)], prediction, misses)
        return Calibrated(posterior, *found)


def widened_to_fit(
    posteriors: list[MixturePosterior], held_out: Simulations, warped: Array
) -> MixturePosterior:
    """Pick among posteriors with one frame, and scale their spread, to suit held-out parameters."""
    anchor = posteriors[0].frame(posteriors[0].regression.scores.clipped(held_out.statistics))
    options = (
        replace(each, nets=tuple(net.widened(anchor.inputs.shape[1], factor) for net in each.nets))
        for each in posteriors
        for factor in _WIDENINGS
    )
    return max(options, key=lambda option: option.log_density(anchor, warped).mean())


def _unwarped(location: Array, warp: Warp, support: Support) -> Array:
    return support.clip(close_up(warp.inverse(location), support.closings, undo=True), whole=False)


def _frames(
    scores: Array,
    warped: Array,
    local: Array,
    plan: Plan,
    warp: Warp,
    support: Support,
    rng: np.random.Generator,
) -> list[Frame]:
    """List the frames to try. ``local`` is the local regression's estimate for the first rows."""
    n_held = count_held_out(len(scores))
    own = scores[n_held:], warped[n_held:]
    linear, estimate = LocalLocation.fit(*own, plan._replace(products=("none",)), rng)
    options = [(linear, False), (linear, True)]
    errors = own[1] - estimate, warped[: len(local)] - local
    before, after = (np.log(np.median(np.abs(each), axis=0) + 1e-300).mean() for each in errors)
    if before - after > _GAIN_FOR_CELLS:
        options.append((LocalLocation.fit(*own, plan, rng)[0], True))
    return [Frame.fit(*option, *own, warp, support) for option in options]
