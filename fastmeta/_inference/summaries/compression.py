"""Fewer statistics, where there are too many to model: those that matter, or predictions of θ.

The posterior mean is the best single statistic for a parameter (Fearnhead and Prangle, 2012). Ridge
regressions on several sets of features estimate it, and each target takes the best when held out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import chdtri, ndtri

from fastmeta._inference.density.columns import (
    ForwardSelection,
    residuals_from,
    spaced_rows,
    standardised,
)
from fastmeta._inference.summaries.cross_fitted_ridge import LEAST_EXPLAINED, cross_fitted_ridge
from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

_FALSE_ALARMS = 1e-3  # The chance that `screen` passes a statistic that is pure noise.
# θ² is predicted if that leaves under this share of the error. Significance would not do: one more
# statistic costs the density a dimension, which the regression's own error does not show.
_SIGN_IS_LOST = 0.8
_MAX_FOLD_SHARE = 0.5  # Past this, what is new in a prediction is more the folds' noise than data.
_JITTER = 0.1  # In units of a prediction's own error, whose variance it raises by 1%.
_LEAST_TIED = 3  # Equal rows that show the data to be discrete.
_ROWS_PER_FEATURE = 30  # Forward selection stops there, before it fits noise.
_MAX_SDS = 4  # Factors are clipped to this, or a few outliers would rule their products.
# A ridge penalises a feature less if it is larger. Few, pooled features are likelier to matter
# than those of which each statistic has its own.
_FAVOURED, _DISFAVOURED = 3, 0.3
# Limits on time.
_SCREENING_ROWS = 4000
_MAX_WIDTH_TO_EXPAND = 400
_MAX_COLUMNS_FOR_PRODUCTS = 6
_MAX_INTERACTING_FITS = 3

# From the statistics, θ and the ties, it makes a set of features to try.
Expansion = Callable[[Array, Array, Array], Array | None]


def screen(values: Array, theta: Array) -> Array:
    """Mark the statistics whose normal scores, or their sizes, depend on θ or θ² by a χ² test."""
    scores, of_theta = _rank_scores(values), _rank_scores(theta)
    basis = np.linalg.qr(standardised(np.hstack([of_theta, of_theta**2]))).Q
    chi_squared = sum(
        np.square(basis.T @ standardised(part)).sum(axis=0) for part in (scores, abs(scores))
    )
    return chi_squared > chdtri(2 * basis.shape[1], _FALSE_ALARMS)


def distinct(values: Array, tolerance: float = 1e-12) -> Array:
    """Mark the statistics that are neither a sum of earlier ones, nor in the same order as one.

    Such a statistic tells nothing more, and would make the density infinite.
    """
    values = spaced_rows(values, _SCREENING_ROWS)
    scores = standardised(_rank_scores(values))
    same_order = np.abs(scores.T @ scores) > (1 - tolerance) * len(scores)
    kept, basis = np.ones(values.shape[1], bool), np.empty((0, len(values)))
    for j, column in enumerate(standardised(values).T):
        for _ in range(2):  # The second pass removes the rounding of the first.
            column = column - (basis @ column) @ basis
        kept[j] = column.std() > 1e-11 and not (same_order[j, :j] & kept[:j]).any()
        if kept[j]:
            basis = np.vstack([basis, column / np.linalg.norm(column)])
    return kept


def compress(
    values: Array, white: Array, standard: Array, rng: np.random.Generator, curved: bool
) -> Array:
    """Predict θ from ``(n, d)`` statistics that are zero for the observed data.

    ``white`` and ``standard`` are θ, with and without its correlations removed. Return the
    predictions, each made without its own fold, less the observed data's.

    ``curved`` suits statistics of which few matter: it tries those few, with slopes that change
    with the predictions.
    """
    q = white.shape[1]
    features = standardised(np.vstack([values, np.zeros(values.shape[1])]))  # The data come last.
    ties = _first_of_ties(features)
    # The best known combination of θ gets a prediction of its own, unblurred by the others.
    residuals = (
        standardised(white) - cross_fitted_ridge(features, standardised(white), ties)[0][:-1]
    )
    rotation = np.linalg.eigh(residuals.T @ residuals)[1]
    targets = standardised(np.hstack([white @ rotation, standard**2]))

    def fit(expand: Expansion) -> tuple[Array, Array, Array] | None:
        expanded = expand(features, targets[:, :q], ties)
        return None if expanded is None else cross_fitted_ridge(expanded, targets, ties)

    expansions = [_plain, _with_spreads, _with_curves][: 2 + curved]
    wanted = expansions[:1] if features.shape[1] > _MAX_WIDTH_TO_EXPAND else expansions
    # The dearest go first, so that the threads finish together.
    found = side_by_side(partial(fit, expand) for expand in wanted[::-1])
    (predictions, fits, errors), *others = filter(None, found[::-1])
    for new in others:
        better = new[2] < errors
        for best, other in zip((predictions, fits, errors), new, strict=True):
            best[..., better] = other[..., better]

    kept = errors < 1 - LEAST_EXPLAINED
    kept[q:] &= _needs_square(predictions[:-1, :q], errors[q:], standard)
    kept[kept] = _exceeds_fold_noise(predictions[:, kept], fits[:, kept])
    predictions = predictions[:, kept]
    # A little noise fills the gaps between folds and near ties. `transform` spreads true ties.
    noise = _JITTER * np.sqrt(errors[kept]) * rng.standard_normal(predictions.shape)
    predictions[:-1] += noise[:-1] * (ties[:-1, None] < 0)
    return predictions[:-1] - predictions[-1]


def _plain(features: Array, targets: Array, ties: Array) -> Array:
    return features


def _with_spreads(features: Array, targets: Array, ties: Array) -> Array:
    return np.hstack([features, *_spread_terms(features, targets.shape[1])])


def _with_curves(features: Array, targets: Array, ties: Array) -> Array | None:
    # A first fit to all the statistics would bring their noise back in, through its powers.
    if not (selected := _selected(features, targets)).size:
        return None
    fits = cross_fitted_ridge(selected, targets, ties)[1]
    terms = [features, *_curved_terms(selected, fits), _squared_residuals(features, fits)]
    return _selected(np.hstack(terms), targets)


def _spread_terms(features: Array, q: int) -> list[Array]:
    """Return products of the principal components, and the sizes of what those leave.

    The sizes tell of parameters that set a spread. Predictions of θ must not take the place of the
    components: a second fit would read each row's own θ from them.
    """
    axes = np.linalg.eigh(features.T @ features)[1]
    main = axes[:, -max(1, min(2 * q, len(axes) // 3)) :]
    residuals = standardised(features - features @ main @ main.T)
    log_variance = np.log(np.square(residuals).mean(axis=1, keepdims=True) + 1e-12)
    return [
        standardised(_products(standardised(features @ main[:, -q:]))),
        _FAVOURED * standardised(log_variance),
        standardised(np.sqrt(1 + residuals**2)),
    ]


def _curved_terms(features: Array, fits: Array) -> list[Array]:
    """Return powers of a first fit, and its products with the statistics.

    Without them, a linear fit follows a curve by leaning on statistics that are mostly noise.
    """
    fits = standardised(fits).clip(-_MAX_SDS, _MAX_SDS)
    products = (
        features[:, :, None].clip(-_MAX_SDS, _MAX_SDS) * fits[:, None, :_MAX_INTERACTING_FITS]
    )
    return [
        _FAVOURED * standardised(_products(fits)),
        standardised(fits**3),
        _DISFAVOURED * standardised(products.reshape(len(products), -1)),
    ]


def _squared_residuals(features: Array, fits: Array) -> Array:
    """Return the square of each statistic's distance from what a first fit leads one to expect."""
    basis = np.linalg.qr(np.hstack([np.ones((len(fits), 1)), fits, fits**2])).Q
    residuals = standardised(residuals_from(basis, features)).clip(-_MAX_SDS, _MAX_SDS)
    return _DISFAVOURED * standardised(residuals**2)


def _products(columns: Array) -> Array:
    if columns.shape[1] > _MAX_COLUMNS_FOR_PRODUCTS:
        return columns**2
    first, second = np.triu_indices(columns.shape[1])
    return columns[:, first] * columns[:, second]


def _selected(features: Array, targets: Array) -> Array:
    """Keep the features that forward selection takes for any target, each well beyond chance.

    Of features that chance cannot tell apart it takes the first, since the plain ones come first.
    """
    centred = features[:-1] - features[:-1].mean(axis=0)
    n, d = centred.shape
    gram, kept = centred.T @ centred / n, np.zeros(d, bool)
    chance = (2 * np.log(d) + 2) / n  # The best of d useless features explains about 2 log(d) / n.
    for links in (centred.T @ targets / n).T:
        selection = ForwardSelection(gram.__getitem__, gram.diagonal(), links, resolution=1e-6)
        for _ in range(n // _ROWS_PER_FEATURE):
            gains, unexplained = selection.gains(), 1 - selection.explained
            significant = gains > chance * max(unexplained, 1e-12)
            if not significant.any():
                break
            as_good = gains >= gains.max() - chance * max(unexplained - gains.max(), 0)
            selection.add(int((significant & as_good).argmax()))
        kept[selection.chosen] = True
    return features[:, kept]


def _needs_square(predictions: Array, errors_of_squares: Array, theta: Array) -> Array:
    """Mark the parameters whose sign the data cannot tell, so that θ² is predicted as well.

    Its own prediction must beat both that of θ, and what the predictions of θ imply for θ².
    """

    def errors(features: Array, targets: Array) -> Array:
        basis = np.linalg.qr(standardised(features)).Q
        return np.square(residuals_from(basis, standardised(targets))).mean(axis=0)

    implied = errors(np.hstack([predictions, predictions**2]), theta**2)
    return errors_of_squares < _SIGN_IS_LOST * np.minimum(errors(predictions, theta), implied)


def _exceeds_fold_noise(predictions: Array, fits: Array) -> Array:
    """Mark the predictions that add something of the data to those before them.

    Where predictions repeat one another, only the folds set them apart.
    """
    centred, fold_noise = predictions - predictions.mean(axis=0), predictions - fits
    total, of_folds = centred.T @ centred, fold_noise.T @ fold_noise
    kept = np.zeros(len(total), bool)
    for j, contrast in enumerate(np.eye(len(total))):
        contrast[kept] = -np.linalg.lstsq(total[np.ix_(kept, kept)], total[kept, j])[0]
        kept[j] = contrast @ of_folds @ contrast < _MAX_FOLD_SHARE * (contrast @ total @ contrast)
    return kept


def _first_of_ties(features: Array) -> Array:
    """Give each row the first that equals it, or -1 if hardly any do. Discrete data repeat."""
    hashes = (features * np.sqrt(np.arange(2, features.shape[1] + 2))).sum(axis=1).round(9)
    _, first, group, counts = np.unique_all(hashes)
    return np.where(counts[group] >= _LEAST_TIED, first[group], -1)


def _rank_scores(values: Array) -> Array:
    """Return normal scores of some rows' exact ranks, which no monotone map changes."""
    values = spaced_rows(values, _SCREENING_ROWS)
    n, out = len(values), np.empty(values.shape[::-1])
    table = ndtri((np.arange(2 * n + 1) + 0.5) / (2 * n + 1))
    for scores, column in zip(out, values.T, strict=True):
        order = column.argsort()
        ordered = column[order]
        twice_mid_ranks = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
        scores[order] = table[twice_mid_ranks]
    return out.T
