"""Several classifiers' probabilities: checking them, matching labels, and the fixed rules.

Views are held as one array of shape ``(n, v, k)``: rows, views and classes.
"""

import itertools
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, softmax

from fastmeta._base.errors import warn
from fastmeta._typing import Array

_SUM_TOLERANCE = 0.05
_T_FOR_DISORDER = 4.0
_TINY = np.finfo(float).tiny


def split_views(X: Array, n_views: int) -> Array:
    """Check ``(n, v k)`` probabilities, and return them as views whose rows sum to exactly 1."""
    if X.min() < 0:
        row, column = np.argwhere(X < 0)[0]
        raise ValueError(
            f"Negative values in data: X must hold probabilities, but X[{row}, {column}] is "
            f"{X[row, column]:.3g}. Pass predict_proba's output, not scores or logarithms."
        )
    if X.shape[1] % n_views or X.shape[1] < 2 * n_views:
        raise ValueError(
            f"X has {X.shape[1]} feature(s), which do not split into n_views={n_views} arrays of "
            "probabilities over the same two or more classes."
        )
    views = X.reshape(len(X), n_views, -1)
    sums = views.sum(axis=2, keepdims=True)
    if (wrong := np.abs(sums - 1) > _SUM_TOLERANCE).any():
        wrong &= ~_explained_by_rounding(views, sums)
    if wrong.any():
        row, view, _ = np.argwhere(wrong)[0]
        raise ValueError(
            f"Each view's probabilities must sum to 1, but in row {row} those of view {view} sum "
            f"to {sums[row, view, 0]:.3g}. Check that X is n_views={n_views} arrays side by side."
        )
    return np.divide(views, sums, out=np.full(views.shape, 1 / views.shape[2]), where=sums > 0)


def _explained_by_rounding(views: Array, sums: Array) -> Array:
    """Mark the views that were rounded to two to four places, and may have summed to 1 before."""
    explained = np.zeros(sums.shape, bool)
    for unit in 1e-2, 1e-3, 1e-4:
        rounded = (np.abs(views - unit * np.rint(views / unit)) < 1e-7).all(axis=2, keepdims=True)
        least = np.maximum(views - unit / 2, 0).sum(axis=2, keepdims=True)
        explained |= rounded & (least <= 1) & (sums + views.shape[2] * unit / 2 >= 1)
    return explained


def warn_if_misordered(views: Array, labels: Array, classes: Array, columns: Array) -> None:
    """Warn if the ``(n,)`` labels, which index ``classes``, follow other columns than their own.

    Half of the rows pick the best order, and the others test it.
    """
    centred, own = views - views.mean(axis=0), labels[1::2]
    for view, chances in enumerate(centred.swapaxes(0, 1) if len(own) > 1 else ()):
        votes = np.zeros((len(classes), views.shape[2]))
        np.add.at(votes, labels[::2], chances[::2])
        best, rows = linear_sum_assignment(votes, maximize=True)[1], np.arange(len(own))
        gains = chances[1::2][rows, best[own]] - chances[1::2][rows, columns[own]]
        if _is_beyond_chance(gains):
            warn(
                f"The columns of view {view} seem to be in another order, "
                f"{classes[best.argsort()].tolist()}, but they are read as {classes.tolist()}. "
                "Name their order with classes=[...]; it must be the same in every view.",
                UserWarning,
            )
            return


def match_classes(views: Array, y: Array | None, classes: Any) -> tuple[Array, Array]:
    """Return the classes, and the column of a view that holds each."""
    k = views.shape[2]
    columns = np.arange(k)
    if classes is not None:
        classes = np.array(classes)
        if classes.shape != (k,) or len(np.unique(classes)) != k:
            raise ValueError(f"classes must name each of a view's {k} columns once: {classes}.")
        if y is not None and (unknown := set(y.tolist()) - set(classes.tolist())):
            raise ValueError(f"y holds labels that are not in classes: {sorted(unknown)}.")
        return classes, columns
    if y is None:
        return columns, columns
    seen, labels = np.unique(y, return_inverse=True)
    if len(seen) > k:
        raise ValueError(f"y has {len(seen)} classes, but each view has only {k} columns.")
    if len(seen) == k:
        return seen, columns
    return _match_by_votes(views.mean(axis=1), seen, labels)


def _match_by_votes(chances: Array, seen: Array, labels: Array) -> tuple[Array, Array]:
    """Place fewer labels than columns by ``(n, k)`` mean probabilities. ``labels`` index ``seen``.

    Numbers may count the columns from 0 or from 1, unless the views show that they do not.
    """
    n, k = chances.shape
    # A column that is high in every row says nothing of which label is its own.
    surplus = chances - chances.mean(axis=0) if len(seen) > 1 else chances
    votes = np.zeros((len(seen), k))
    np.add.at(votes, labels, surplus)
    voted, columns = np.sort(linear_sum_assignment(votes, maximize=True)[1]), np.arange(k)

    def support_for(places: Array) -> Array:
        return surplus[np.arange(n), places[labels]]

    is_number = seen.dtype.kind in "iuf"
    starts = [start for start in (0, 1) if is_number and np.isin(seen, columns + start).all()]
    supports = {start: support_for(seen.astype(int) - start) for start in starts}
    if not starts:
        return seen, voted
    best, *rivals = sorted(starts, key=lambda start: -supports[start].sum())
    if _is_beyond_chance(support_for(voted) - supports[best]):
        return seen, voted  # The missing classes have no names.
    if rivals and not _is_beyond_chance(supports[best] - supports[rivals[0]]):
        warn(
            f"y holds only the labels {seen.tolist()}, and the views do not show whether their "
            f"columns are 0 to {k - 1} or 1 to {k}. They are read as {best} to {k - 1 + best}. "
            "Name them with classes=[...].",
            UserWarning,
        )
    return (columns + best).astype(seen.dtype), columns


def _is_beyond_chance(gains: Array) -> bool:
    """Tell whether the mean of the rows' gains is many standard errors above 0."""
    error = gains.std() / np.sqrt(len(gains))
    return len(gains) > 1 and bool(gains.mean() > _T_FOR_DISORDER * error + 1e-9)


def net_inputs(views: Array) -> Array:
    """Return equation 7: the views, then the class-wise product of each pair of them."""
    n, v, k = views.shape
    pairs = list(itertools.combinations(range(v), 2))
    out = np.empty((n, v + len(pairs), k))
    out[:, :v] = views
    for place, (first, second) in enumerate(pairs, v):
        np.multiply(views[:, first], views[:, second], out=out[:, place])
    return out.reshape(n, -1)


def count_net_inputs(n_views: int, n_classes: int) -> int:
    """Return the length of equation 7's vector."""
    return n_classes * n_views * (n_views + 1) // 2


def average(views: Array) -> Array:
    """Return the mean of the views."""
    return views.mean(axis=1)


def product(views: Array) -> Array:
    """Multiply the views. If every class is ruled out, those with the fewest zeros win."""
    return softmax(np.log(np.maximum(views, _TINY)).sum(axis=1), axis=1)


def entropy(views: Array) -> Array:
    """Weigh each view by the inverse of its entropy in that row."""
    weights = 1 / np.maximum(entr(views).sum(axis=2, keepdims=True), 1e-12)
    return (weights * views).sum(axis=1) / weights.sum(axis=1)


RULES = {"average": average, "product": product, "entropy": entropy}
