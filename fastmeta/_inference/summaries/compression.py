"""Fewer statistics, where there are too many to model: those that matter, or predictions of θ."""

import functools

import numpy as np
from scipy.special import chdtri, ndtri

from fastmeta._typing import Array

_PENALTIES = np.logspace(-9, 2, 23)
_SCREENING_ROWS = 4000
_FALSE_ALARMS = 1e-3
_MAX_WIDTH_FOR_SPREADS = 400
_MAX_PARAMETERS_FOR_PRODUCTS = 6
_MAX_GUIDES = 3
_ROWS_PER_FEATURE = 30
_LEAST_EXPLAINED = 0.01
_N_FOLDS = 8
_MAX_FOLD_SHARE = 0.5
_BLUR = 0.1  # In units of a prediction's own error.
_MOST_UNTIED = 2
_MAX_LEVERAGE = 0.35
_SIGN_IS_LOST = 0.8  # θ² is predicted if that leaves under this share of the error.


def screen(values: Array, theta: Array) -> Array:
    """Mark the statistics whose normal scores, or those scores' sizes, depend on θ or on θ²."""
    step = -(-len(values) // _SCREENING_ROWS)
    scores, ranks = _normal_scores(values[::step]), _normal_scores(theta[::step])
    basis = np.linalg.qr(_unit(np.hstack([ranks, ranks**2]))).Q
    evidence = sum(np.square(basis.T @ _unit(part)).sum(axis=0) for part in (scores, abs(scores)))
    return evidence > chdtri(2 * basis.shape[1], _FALSE_ALARMS)


def distinct(values: Array, tolerance: float = 1e-12) -> Array:
    """Mark the statistics that are neither a sum of earlier ones, nor in the same order as one.

    Such a statistic tells nothing more, and would make the density infinite.
    """
    values = values[:: -(-len(values) // _SCREENING_ROWS)]
    scores, kept = _unit(_normal_scores(values)), np.ones(values.shape[1], bool)
    twins = np.abs(scores.T @ scores) > (1 - tolerance) * len(scores)
    basis = np.empty((0, len(values)))
    for j, column in enumerate(_unit(values).T):
        for _ in range(2):
            column = column - (basis @ column) @ basis
        kept[j] = column.std() > 1e-11 and not (twins[j, :j] & kept[:j]).any()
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
    # The last row is the observed data.
    features = _unit(np.vstack([values, np.zeros(values.shape[1])]))
    twins = _first_twins(features)
    ridge = functools.partial(_ridge, twins=twins)
    # The combination of θ that is best told gets a prediction of its own, unblurred by the others.
    misses = _unit(white) - ridge(features, _unit(white))[0][:-1]
    turn = np.linalg.eigh(misses.T @ misses)[1]
    targets = _unit(np.hstack([white @ turn, standard**2]))
    predictions, fits, errors = ridge(features, targets)

    def improve(columns: Array) -> None:
        """Take the predictions from these features wherever their held-out error is lower."""
        second = ridge(columns, targets)
        better = second[2] < errors
        for own, other in zip((predictions, fits, errors), second, strict=True):
            own[..., better] = other[..., better]

    if values.shape[1] <= _MAX_WIDTH_FOR_SPREADS:
        axes = np.linalg.eigh(features.T @ features)[1]
        improve(np.hstack([features, *_spreads(features, axes, q)]))
    if curved and values.shape[1] <= _MAX_WIDTH_FOR_SPREADS:
        # A first fit to all the statistics would bring their noise back in, through its powers.
        few = features[:, _forward_selection(features[:-1], targets[:, :q])]
        if few.size:
            first = ridge(few, targets[:, :q])[1]
            bent = np.hstack(
                [features, *_curved_terms(few, first), _squared_residuals(features, first)]
            )
            improve(bent[:, _forward_selection(bent[:-1], targets[:, :q])])
    # If the data cannot tell θ from −θ, predict θ² as well.
    signed = _errors_of(predictions[:-1, :q], standard)
    implied = _errors_of(np.hstack([predictions[:-1, :q], predictions[:-1, :q] ** 2]), standard**2)
    unsigned = errors[q:] < _SIGN_IS_LOST * np.minimum(signed, implied)
    kept = (errors < 1 - _LEAST_EXPLAINED) & np.concatenate([np.ones(q, bool), unsigned])
    kept[kept] = _tell_of_data(predictions[:, kept], fits[:, kept])
    predictions = predictions[:, kept]
    # A little noise fills the gaps between folds and near ties. `transform` spreads true ties.
    noise = _BLUR * np.sqrt(errors[kept]) * rng.standard_normal(predictions.shape)
    predictions[:-1] += noise[:-1] * (twins[:-1, None] < 0)
    return predictions[:-1] - predictions[-1]


def _spreads(features: Array, axes: Array, q: int) -> tuple[Array, Array, Array]:
    """Return products of the principal components, and the sizes of what those leave.

    The sizes tell of parameters that set a spread. Predictions of θ must not take the place of the
    components: a second fit would read each row's own θ from them.
    """
    main = axes[:, -max(1, min(2 * q, len(axes) // 3)) :]
    left = _unit(features - features @ main @ main.T)
    pooled = _unit(np.log(np.square(left).mean(axis=1, keepdims=True) + 1e-12))
    return _unit(_products(_unit(features @ main[:, -q:]))), 3 * pooled, _unit(np.sqrt(1 + left**2))


def _curved_terms(features: Array, fits: Array) -> tuple[Array, Array, Array]:
    """Return powers of a first fit, and its products with the statistics.

    Without them, a linear fit follows a curve by leaning on statistics that are mostly noise.
    """
    guides = _unit(fits).clip(-4, 4)
    mixed = features[:, :, None].clip(-4, 4) * guides[:, None, :_MAX_GUIDES]
    return (
        3 * _unit(_products(guides)),
        _unit(guides**3),
        0.3 * _unit(mixed.reshape(len(mixed), -1)),
    )


def _squared_residuals(features: Array, fits: Array) -> Array:
    """Return the square of each statistic's distance from what a first fit leads one to expect."""
    basis = np.linalg.qr(np.hstack([np.ones((len(fits), 1)), fits, fits**2])).Q
    return 0.3 * _unit(_unit(features - basis @ (basis.T @ features)).clip(-4, 4) ** 2)


def _forward_selection(features: Array, targets: Array) -> Array:
    """Mark the features that forward selection takes for any target, each well beyond chance.

    Of features that chance cannot tell apart it takes the first, since the plain ones come first.
    """
    (n, d), centred = features.shape, features - features.mean(axis=0)
    gram, chosen = centred.T @ centred / n, np.zeros(d, bool)
    chance = (2 * np.log(d) + 2) / n
    for links in (centred.T @ targets / n).T:
        rows, spare, left = np.empty((0, d)), gram.diagonal().copy(), 1.0
        while len(rows) < n // _ROWS_PER_FEATURE:
            gains = np.where(spare > 1e-6, links**2 / np.maximum(spare, 1e-6), 0)
            if not (earning := gains > chance * max(left, 1e-12)).any():
                break
            tied = gains >= gains.max() - chance * max(left - gains.max(), 0)
            best = (earning & tied).argmax()
            row = (gram[best] - rows[:, best] @ rows) / np.sqrt(spare[best])
            links, left = links - row * links[best] / np.sqrt(spare[best]), left - gains[best]
            rows, spare, chosen[best] = np.vstack([rows, row]), spare - row**2, True
    return chosen


def _first_twins(features: Array) -> Array:
    """Give each row the first that equals it, or -1 if hardly any do. Discrete data repeat."""
    keys = (features * np.sqrt(np.arange(2, features.shape[1] + 2))).sum(axis=1).round(9)
    _, first, group, counts = np.unique(keys, True, True, True)
    return np.where(counts[group] > _MOST_UNTIED, first[group], -1)


def _tell_of_data(predictions: Array, fits: Array) -> Array:
    """Mark the predictions that add something of the data to those before them.

    Where predictions repeat one another, only the folds set them apart.
    """
    centred, shifts = predictions - predictions.mean(axis=0), predictions - fits
    spread, by_fold, kept = centred.T @ centred, shifts.T @ shifts, np.zeros(fits.shape[1], bool)
    for j in range(len(kept)):
        new = np.eye(len(kept))[j]
        new[kept] = -np.linalg.lstsq(spread[np.ix_(kept, kept)], spread[kept, j])[0]
        kept[j] = new @ by_fold @ new < _MAX_FOLD_SHARE * (new @ spread @ new)
    return kept


def _errors_of(predictions: Array, targets: Array) -> Array:
    basis, targets = np.linalg.qr(_unit(predictions)).Q, _unit(targets)
    return np.square(targets - basis @ (basis.T @ targets)).mean(axis=0)


def _products(columns: Array) -> Array:
    if columns.shape[1] > _MAX_PARAMETERS_FOR_PRODUCTS:
        return columns**2
    first, second = np.triu_indices(columns.shape[1])
    return columns[:, first] * columns[:, second]


def _ridge(features: Array, targets: Array, twins: Array) -> tuple[Array, Array, Array]:
    """Return predictions without and with each row's own fold, and the mean squared errors.

    ``features`` has one more row than ``targets``, and so do the predictions. Leaving out single
    rows would not do: it shifts each by its own target, which a later fit can read back.
    """
    n = len(targets)
    features = features - features[:n].mean(axis=0)
    spectrum, axes = np.linalg.eigh(features[:n].T @ features[:n] / n)
    turned, spectrum = features @ axes, np.maximum(spectrum, 0)
    links, inverse = turned[:n].T @ targets / n, 1 / (spectrum[:, None] + _PENALTIES)
    leverages = (1 + np.square(turned[:n]) @ inverse) / n
    # A fit that nearly interpolates is unstable, whatever its leave-one-out error.
    allowed = (leverages.mean(axis=0) < _MAX_LEVERAGE) | (_PENALTIES[-1] == _PENALTIES)
    inverse, spare = inverse[:, allowed], np.maximum(1 - leverages[:, allowed], 1e-9)
    best, (errors, gains) = np.empty(targets.shape[1], int), np.empty((2, targets.shape[1]))
    kept, columns = np.ascontiguousarray(1 / spare.T), np.ascontiguousarray(turned[:n].T)
    for j, target in enumerate(np.ascontiguousarray(targets.T)):
        held_out = target - (target - (links[:, j] * inverse.T) @ columns) * kept
        # A statistic's size does not matter, so a penalty is judged with its shrinkage undone.
        link, size = np.maximum(held_out @ target, 0), np.einsum("ij,ij->i", held_out, held_out)
        gain = link / (size + 1e-300)
        misses = target - gain[:, None] * held_out
        means = np.einsum("ij,ij->i", misses, misses) / n
        best[j], errors[j], gains[j] = means.argmin(), means.min(), gain[means.argmin()]
    fits = turned @ (links * inverse[:, best])
    fits[twins >= 0] = fits[twins[twins >= 0]]
    predictions, useful = fits.copy(), errors < 1 - _LEAST_EXPLAINED
    for fold in range(_N_FOLDS):
        rows = np.arange(fold, n, _N_FOLDS)
        own = turned[rows]
        gram = own.T @ own / n if len(rows) > own.shape[1] else None
        for choice in np.unique(best[useful]):
            chosen = np.flatnonzero(useful & (best == choice))
            link = links[:, chosen] - own.T @ targets[rows][:, chosen] / n
            predictions[rows[:, None], chosen] = _without(own, gram, inverse[:, choice], link, n)
    predictions[twins >= 0] = fits[twins >= 0]  # Equal data get equal statistics.
    return predictions * gains, fits * gains, errors


def _without(own: Array, gram: Array | None, inverse: Array, link: Array, n: int) -> Array:
    """Predict some of n rows by a ridge fit to the others, through the smaller of two systems."""
    if gram is not None:
        return own @ np.linalg.solve(np.diag(1 / inverse) - gram, link)
    scaled = own * inverse
    return np.linalg.solve(np.eye(len(own)) - scaled @ own.T / n, scaled @ link)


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
