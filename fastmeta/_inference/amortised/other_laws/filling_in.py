"""Filling in between few points of the parameters, by moving their simulations to new ones.

Taken as they are, 100 points teach an estimator that θ is always one of them. But the statistics
change smoothly with θ, which is why `fit` learns well from the same table. So their mean and their
spread are regressed on θ, and a fresh draw of the prior borrows the residuals of a simulation near
it. The result is used only if real simulations, at points that it did not see, show that it helps.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from fastmeta._inference.amortised.other_laws.whole_points import holding_out_whole, number_points
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.fixed.kinds import Statistics, conditions_of
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

MOST_POINTS = 1500  # With more that follow the prior, there is little to gain.
LEAST_POINTS = 12  # Three for each fold of the trial.
_N_FOLDS = 4
_LENGTHS = 1.0, 2.0, 4.0  # Of the kernel, in sds of the points times the root of their dimension.
_PENALTIES = np.logspace(-9, 1, 11)
_LEAST_DONORS, _ROWS_TO_BORROW_FROM = 3, 200  # Nearby points, and their rows, for each new draw.
# Limits on time.
_LEAST_DRAWS, _DRAWS_FOR_A_TRIAL, _POINTS_TO_TRY = 10_000, 5_000, 200
_MAX_CENTRES = 150
_MOST_OPTIMISM = 1.15  # The error on real simulations, over that on moved ones.
_TIE = 0.02  # Of the log error. In a tie, filling in still smooths the shape of the posterior.


def best_filling(
    theta: Array,
    options: list[tuple[Statistics, Array]],
    prior: Prior,
    settings: FitSettings,
    seed: SeedSequence,
) -> tuple[Statistics, Simulations, Simulations] | None:
    """Fill in with the statistics that do best, if any gain by it.

    Return those, the real simulations, and the ones that were moved to draws of the prior.
    """
    with one_blas_thread():
        errors = [
            error_when_filled(
                theta, values, prior, settings._replace(statistics=kind), stream(seed, "trial")
            )
            for kind, values in options
        ]
        if min(errors) == np.inf:
            return None
        kind, values = options[int(np.argmin(errors))]
        return (
            kind,
            Simulations.of_finite(theta, values),
            filled_in(theta, values, kind, prior, stream(seed, "fill")),
        )


def error_when_filled(
    theta: Array, values: Array, prior: Prior, settings: FitSettings, rng: Generator
) -> float:
    """Return the log error that filling in leads to, on real simulations at held-out points.

    It is infinite if that is no gain, or if the moved simulations would promise a smaller one.
    """
    good, points = _succeeded(values), number_points(theta)
    if len(np.unique(points[good])) < LEAST_POINTS:
        return np.inf
    draws = prior.sample(_DRAWS_FOR_A_TRIAL, rng)
    warp, n = settings.warp(draws), len(draws)
    folds_needed = -(-_N_FOLDS * _POINTS_TO_TRY // (points.max() + 1))
    errors = []
    for fold in range(min(_N_FOLDS, folds_needed)):
        is_test = (points % _N_FOLDS == fold) & good
        known, tests = np.flatnonzero(points % _N_FOLDS != fold), np.flatnonzero(is_test)[:n]
        if not (good[known].any() and len(tests)):
            return np.inf
        new = np.vstack([draws, theta[tests]])
        moved = _moved(theta[known], values[known], settings.statistics, new, rng)[0]
        real, imitations = values[tests], moved[n:]
        by_moved = _estimates(warp(draws), moved[:n], np.vstack([real, imitations]), settings, rng)
        by_real = _estimates(warp(theta[known[:n]]), values[known[:n]], real, settings, rng)
        errors.append(np.stack([*np.split(by_moved, 2), by_real]) - warp(theta[tests]))
    on_real, on_moved, unmoved = np.nanmean(np.abs(np.hstack(errors)), axis=1) + 1e-300
    is_honest = (on_real <= _MOST_OPTIMISM * on_moved).all()
    helps = np.log(on_real / unmoved).mean() < _TIE
    return float(np.log(on_real).mean()) if is_honest and helps else np.inf


def filled_in(
    theta: Array, values: Array, statistics: Statistics, prior: Prior, rng: Generator
) -> Simulations:
    """Move a table's simulations to draws of the prior. A draw that borrows a failure is dropped.

    The table is in random order, and may follow any law that covers the prior.
    """
    draws = prior.sample(max(_LEAST_DRAWS, len(theta)), rng)
    moved, donors = _moved(theta, values, statistics, draws, rng)
    rows = np.flatnonzero(_succeeded(moved))
    rows = rows[holding_out_whole(donors[rows])]  # Rows that share residuals stay together.
    return Simulations(draws[rows], moved[rows])


def _moved(
    theta: Array, values: Array, statistics: Statistics, draws: Array, rng: Generator
) -> tuple[Array, Array]:
    """Return statistics for each of the ``draws``, and the row whose residuals it borrowed."""
    good = _succeeded(values)
    to_unit = _scale_for(theta)
    old, new = to_unit(theta), to_unit(draws)
    donors = _donors(old, new, number_points(theta), rng)
    varies = np.ptp(values[good], axis=0) > 0
    varies[list(conditions_of(statistics).values())] = False
    out = values[donors]
    if varies.any():
        varying = values[good][:, varies]
        scale, borrowed = _scale_for(varying), good[donors]
        sources = (good.cumsum() - 1)[donors[borrowed]]
        shifted = _shifted(old[good], scale(varying), sources, new[borrowed])
        out[np.ix_(borrowed, varies)] = scale.inverse(shifted)
    return out, donors


def _succeeded(values: Array) -> Array:
    return np.asarray(np.isfinite(values).all(axis=1))


def _scale_for(table: Array) -> Warp:
    """Standardise each column, through a logarithm or the like if its tails are long."""
    low = np.where(table.min(axis=0) >= 0, 0, -np.inf)
    return Warp.fit(table, np.array([low, np.full(len(low), np.inf)]))


def _shifted(old: Array, values: Array, sources: Array, new: Array) -> Array:
    """Give the ``new`` points the residuals of the rows ``sources``, at their own mean and spread.

    A residual is taken from the mean that the other points predict, so it holds the error of that.
    """
    points = number_points(old)
    counts, firsts = np.bincount(points), np.unique(points, return_index=True)[1]

    def by_point(table: Array) -> Array:
        return np.column_stack([np.bincount(points, column) / counts for column in table.T])

    mean, left_out = _kernel_ridge(old[firsts], by_point(values))
    residuals = values - left_out[points]
    sizes = by_point(np.abs(residuals))
    log_size = _kernel_ridge(old[firsts], np.log(sizes + 0.1 * sizes.mean(axis=0) + 1e-300))[0]
    growth = (log_size(new) - log_size(old[firsts])[points[sources]]).clip(-1, 1)
    return mean(new) + np.exp(growth) * residuals[sources]


def _kernel_ridge(points: Array, targets: Array) -> tuple[Callable[[Array], Array], Array]:
    """Regress ``(m, d)`` targets on a trend and Gaussian bumps. Also predict each from the others.

    One length and one penalty serve all the columns, so that linear links among them last.
    """

    def terms(at: Array, factor: float) -> Array:
        length = factor * np.sqrt(points.shape[1] / 2)
        bumps = np.exp(-cdist(at, points[:_MAX_CENTRES], "sqeuclidean") / (2 * length**2))
        # The trend is enlarged, so that the penalty leaves it alone.
        return np.hstack([100 * np.ones((len(at), 1)), 100 * at, bumps])

    def options() -> Iterator[tuple[float, float, Array, Array]]:
        for factor in _LENGTHS:
            left, sizes, right = np.linalg.svd(terms(points, factor), full_matrices=False)
            links = left.T @ targets
            for penalty in _PENALTIES:
                kept = sizes**2 / (sizes**2 + penalty)
                leverages = np.square(left) @ kept
                errors = (targets - left * kept @ links) / np.maximum(1 - leverages, 1e-12)[:, None]
                loss = np.log(np.square(errors).mean(axis=0) + 1e-300).sum()
                yield loss, factor, right.T * (sizes / (sizes**2 + penalty)) @ links, errors

    _, factor, coef, errors = min(options(), key=lambda option: option[0])
    return lambda at: terms(at, factor) @ coef, targets - errors


def _donors(old: Array, new: Array, points: Array, rng: Generator) -> Array:
    """Pick for each new point a row at one of the nearest old ones."""
    counts, order = np.bincount(points), points.argsort(kind="stable")
    starts = counts.cumsum() - counts
    k = max(_LEAST_DONORS, min(_ROWS_TO_BORROW_FROM * len(counts) // len(old), len(counts) // 4))
    nearest = KDTree(old[order[starts]]).query(new, k)[1]
    chosen = nearest[np.arange(len(new)), rng.integers(k, size=len(new))]
    return order[starts[chosen] + rng.integers(counts[chosen])]


def _estimates(
    targets: Array, values: Array, tried: Array, settings: FitSettings, rng: Generator
) -> Array:
    """Regress on the simulations that succeeded, and try other statistics. A failure gets NaN."""
    good, known = _succeeded(values), _succeeded(tried)
    values, out = values[good], np.full((len(tried), targets.shape[1]), np.nan)
    to_scores, plan = Scores.fit(values), settings.plan(values)
    location = LocalLocation.fit(to_scores.clipped(values), targets[good], plan, rng)[0]
    out[known] = location(tried[known], to_scores.clipped(tried[known]))
    return out
