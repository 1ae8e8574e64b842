"""Fewer statistics, where there are too many to model: those that matter, or predictions of θ."""

import numpy as np
from scipy.special import chdtri, ndtri

from fastmeta._kernels.compile import Array

_PENALTIES = np.logspace(-9, 2, 23)
_SCREENING_ROWS = 4000
_FALSE_ALARMS = 1e-3
_MAX_WIDTH_FOR_SPREADS = 400
_MAX_PARAMETERS_FOR_PRODUCTS = 6
_LEAST_EXPLAINED = 0.01
_MAX_LEAK = 0.5
_MAX_LEVERAGE = 0.35
_SHARE_OF_A_TREND = 0.4


def screen(values: Array, theta: Array) -> Array:
    """Mark the statistics whose normal scores, or those scores' sizes, depend on θ or on θ²."""
    step = -(-len(values) // _SCREENING_ROWS)
    scores, ranks = _normal_scores(values[::step]), _normal_scores(theta[::step])
    basis = np.linalg.qr(_unit(np.hstack([ranks, ranks**2]))).Q
    evidence = sum(np.square(basis.T @ _unit(part)).sum(axis=0) for part in (scores, abs(scores)))
    return evidence > chdtri(2 * basis.shape[1], _FALSE_ALARMS)


def distinct(values: Array) -> Array:
    """Mark the statistics that are neither a sum of earlier ones, nor in the same order as one.

    Such a statistic tells nothing more, and would make the density infinite.
    """
    values = values[:: -(-len(values) // _SCREENING_ROWS)]
    scores, kept = _unit(_normal_scores(values)), np.ones(values.shape[1], bool)
    twins = np.abs(scores.T @ scores) > (1 - 1e-12) * len(scores)
    basis = np.empty((0, len(values)))
    for j, column in enumerate(_unit(values).T):
        for _ in range(2):
            column = column - (basis @ column) @ basis
        kept[j] = column.std() > 1e-11 and not (twins[j, :j] & kept[:j]).any()
        if kept[j]:
            basis = np.vstack([basis, column / np.linalg.norm(column)])
    return kept


def compress(values: Array, white: Array, standard: Array) -> tuple[Array, Array]:
    """Predict θ from ``(n, d)`` statistics that are zero for the observed data.

    ``white`` and ``standard`` are θ, with and without its correlations removed. Return the
    predictions, each made without its own row, less the observed data's; and the share of each
    parameter's variance, or of its square's, that they leave.
    """
    q = white.shape[1]
    # The last row is the observed data.
    features = _unit(np.vstack([values, np.zeros(values.shape[1])]))
    # The combination of θ that is best told gets a prediction of its own, unblurred by the others.
    misses = _unit(white) - _ridge(features, _unit(white))[0][:-1]
    turn = np.linalg.eigh(misses.T @ misses)[1]
    targets = _unit(np.hstack([white @ turn, standard**2]))
    predictions, fits, errors = _ridge(features, targets)
    if values.shape[1] <= _MAX_WIDTH_FOR_SPREADS:
        # What the first predictions leave of each statistic tells of parameters that set a spread.
        # The statistics themselves stay out: beside those predictions they would reveal each θ.
        guide = _unit(predictions[:, :q])
        known = np.linalg.qr(np.hstack([guide[:, errors[:q] < 0.5], np.ones((len(guide), 1))])).Q
        left = _unit(features - known @ (known.T @ features))
        pooled = _unit(np.log(np.square(left).mean(axis=1, keepdims=True) + 1e-12))
        sizes = _unit(np.sqrt(1 + left**2))
        second = _ridge(
            np.hstack([10 * guide, _unit(_products(guide)), 3 * pooled, sizes]), targets
        )
        better = second[2] < 0.95 * errors
        for own, other in zip((predictions, fits, errors), second, strict=True):
            own[..., better] = other[..., better]
    # A square earns its place where the sign is lost, so that the mean tells little.
    signed = _errors_of(predictions[:-1, :q], standard)
    unsigned = errors[q:] < 0.9 * signed
    kept = (errors < 1 - _LEAST_EXPLAINED) & np.concatenate([np.ones(q, bool), unsigned])
    kept[kept] = _tell_of_data(predictions[:, kept], fits[:, kept])
    out = np.hstack([_main_trends(features, predictions[:, kept]), predictions[:, kept]])
    return out[:-1] - out[-1], np.minimum(signed, errors[q:])


def _main_trends(features: Array, predictions: Array) -> Array:
    """Return the dominant principal components, unless the predictions hold them to within noise.

    Where statistics saturate, the best linear guess of θ is a noisy one, and their common trend
    is what leads the next round to the data.
    """
    spectrum, axes = np.linalg.eigh(features.T @ features / len(features))
    dominant = spectrum > _SHARE_OF_A_TREND * spectrum.sum()
    trends = features @ axes[:, dominant]
    left = _errors_of(predictions, trends) * spectrum[dominant]
    return trends[:, left > 4 * np.median(spectrum)]


def _tell_of_data(predictions: Array, fits: Array) -> Array:
    """Mark the predictions that add something of the data to those before them.

    Leaving a row out shifts its prediction by its own θ. Where predictions repeat one another,
    that shift is all that sets them apart, and a likelihood would read θ from it.
    """
    centred, shifts = predictions - predictions.mean(axis=0), predictions - fits
    spread, leak, kept = centred.T @ centred, shifts.T @ shifts, np.zeros(fits.shape[1], bool)
    for j in range(len(kept)):
        new = np.eye(len(kept))[j]
        new[kept] = -np.linalg.lstsq(spread[np.ix_(kept, kept)], spread[kept, j])[0]
        kept[j] = new @ leak @ new < _MAX_LEAK * (new @ spread @ new)
    return kept


def _errors_of(predictions: Array, targets: Array) -> Array:
    basis, targets = np.linalg.qr(_unit(predictions)).Q, _unit(targets)
    return np.square(targets - basis @ (basis.T @ targets)).mean(axis=0)


def _products(columns: Array) -> Array:
    if columns.shape[1] > _MAX_PARAMETERS_FOR_PRODUCTS:
        return columns**2
    first, second = np.triu_indices(columns.shape[1])
    return columns[:, first] * columns[:, second]


def _ridge(features: Array, targets: Array) -> tuple[Array, Array, Array]:
    """Return predictions without and with each row's own target, and the mean squared errors.

    ``features`` has one more row than ``targets``, and so do the predictions.
    """
    n = len(targets)
    features = features - features[:n].mean(axis=0)
    spectrum, axes = np.linalg.eigh(features[:n].T @ features[:n] / n)
    turned = features @ axes
    links, squares = turned[:n].T @ targets / n, np.square(turned[:n])
    inverse = 1 / (np.maximum(spectrum, 0)[:, None] + _PENALTIES)
    leverages = (1 + squares @ inverse) / n
    # A fit that nearly interpolates gives each row's own θ away.
    allowed = (leverages.mean(axis=0) < _MAX_LEVERAGE) | (_PENALTIES == _PENALTIES[-1])
    inverse, leverages = inverse[:, allowed], np.minimum(leverages[:, allowed], 1 - 1e-9)
    (predictions, fits), errors = np.empty((2, n + 1, targets.shape[1])), np.empty(targets.shape[1])
    for j, target in enumerate(targets.T):
        tried = turned @ (links[:, [j]] * inverse)
        misses = (target[:, None] - tried[:n]) / (1 - leverages)
        best = (means := np.einsum("ij,ij->j", misses, misses) / n).argmin()
        predictions[:, j] = fits[:, j] = tried[:, best]
        predictions[:n, j], errors[j] = target - misses[:, best], means[best]
    return predictions, fits, errors


def _unit(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    centred /= np.abs(centred).max(axis=0) + 1e-300  # So that squares cannot overflow.
    return centred / (np.sqrt(np.square(centred).mean(axis=0)) + 1e-100)


def _normal_scores(values: Array) -> Array:
    """Ties share their middle rank."""
    n, out = len(values), np.empty(values.shape[::-1])
    table = ndtri((np.arange(2 * n + 1) + 0.5) / (2 * n + 1))
    for scores, column in zip(out, values.T, strict=True):
        order = column.argsort()
        ordered = column[order]
        scores[order] = table[
            ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
        ]
    return out.T
