"""Streaming least squares: Zelinka's equations 3 and 4."""

import contextlib
import copy
import threading
from typing import Any

import numpy as np

from fastmeta._base.checks import as_count, as_floats, require_finite
from fastmeta._base.containers import Labels, as_array, columns_of, labels_of
from fastmeta._base.labels import by_name
from fastmeta._kernels.regression.moments import shifted_gram
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_MAX_COLUMNS = 20_000
_PILOT_ROWS = 256


class Moments:
    """Running means and covariances, from which a linear map is solved exactly.

    Memory does not grow with the number of rows, and data far from the origin keep their variance.
    Any number of threads may add rows at once. The first tables name the columns, and later ones
    are matched to those by name.

    Parameters
    ----------
    n_features : int
        The number of columns of ``X``.
    n_targets : int
        The number of columns of ``T``. There may be 20,000 columns in all.

    Attributes
    ----------
    n_samples : int
        The number of rows seen.
    """

    _labels: tuple[Labels, ...] = (), ()  # Of X and T, once a table has named their columns.

    def __init__(self, n_features: int, n_targets: int) -> None:
        self.n_features = as_count(n_features, "n_features")
        self.n_targets = as_count(n_targets, "n_targets")
        width = self.n_features + self.n_targets
        if width > _MAX_COLUMNS:
            raise ValueError(
                f"The moments of {width:,} columns would need {8 * width**2 / 1e9:,.1f} GB. "
                f"The limit is {_MAX_COLUMNS:,} columns."
            )
        self.n_samples = 0
        # The mean is an origin near the data plus a small offset, which holds the low digits.
        self._origin = np.zeros(width)
        self._offset = np.zeros(width)
        self._scatter = np.zeros((width, width))

    @property
    def _lock(self) -> threading.RLock:
        """Made at the first use, since a pickle cannot hold one."""
        return vars(self).setdefault("_lock", threading.RLock())

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def update(self, X: Any, T: Any) -> "Moments":
        """Add rows. After an error the moments are as they were.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        T : array-like of shape (n, n_targets)
            Either may be 1-D if it has one column.

        Returns
        -------
        Moments
            This object.
        """
        given = columns_of(X), columns_of(T)
        names_columns = any(new and not old for new, old in zip(given, self._labels, strict=True))
        # Whoever names the columns goes alone, so that all agree on their order.
        with self._lock if names_columns else contextlib.nullcontext():
            labels = tuple(old or new for old, new in zip(self._labels, given, strict=True))
            self._add_rows(
                _table(X, "X", self.n_features, labels[0]),
                _table(T, "T", self.n_targets, labels[1]),
            )
            if names_columns:
                self._labels = labels
        return self

    def _add_rows(self, features: Array, targets: Array) -> "Moments":
        n = len(features)
        if n != len(targets):
            raise ValueError(f"X has {n:,} rows, but T has {len(targets):,}.")
        if n == 0:
            return self
        with np.errstate(all="ignore"):
            pilot = slice(None, None, max(1, n // _PILOT_ROWS))
            rows = np.hstack([features[pilot], targets[pilot]])
            origin = rows[0] + (rows - rows[0]).mean(axis=0)  # Exact for a constant column.
            gram = shifted_gram(features, targets, origin)
        if not np.isfinite(gram).all():  # Cheaper than a pass over the rows, and as sure.
            require_finite(features, "X")
            require_finite(targets, "T")
            raise ValueError("X or T has values so large that their squares overflow.")
        return self._add_gram(origin, gram)

    def merge(self, other: "Moments") -> "Moments":
        """Add all the rows that another object has seen, and leave it unchanged.

        Parameters
        ----------
        other : Moments
            With the same numbers of features and targets.

        Returns
        -------
        Moments
            This object.
        """
        if not isinstance(other, Moments):
            raise TypeError(f"Only Moments can be merged, not {other!r}.")
        if (other.n_features, other.n_targets) != (self.n_features, self.n_targets):
            raise ValueError(f"Cannot merge {other!r} into {self!r}: their shapes differ.")
        other = copy.copy(other)  # Its own threads may go on adding.
        with self._lock:
            d, width = self.n_features, self.n_features + self.n_targets
            order = np.arange(width)
            for own, given, wanted in zip(
                np.split(order, [d]), other._labels, self._labels, strict=True
            ):
                if given and wanted and given != wanted:
                    own[:] = as_array(by_name(dict(zip(given, own, strict=True)), wanted, "other"))
            self._labels = tuple(a or b for a, b in zip(self._labels, other._labels, strict=True))
            scatter = other._scatter[np.ix_(order, order)]
            return self._add(other.n_samples, other._origin[order], other._offset[order], scatter)

    def solve(self, ridge: float = 0) -> tuple[Array, Array]:
        """Minimise ‖T − X coefᵀ − intercept‖² + ridge ‖coef‖², summed over the rows.

        Collinear features give the solution with the smallest ‖coef‖.

        Parameters
        ----------
        ridge : float, default=0
            The penalty, on the scale of scikit-learn's ``Ridge(alpha=...)``.

        Returns
        -------
        coef : ndarray of shape (n_targets, n_features)
        intercept : ndarray of shape (n_targets,)
        """
        if not 0 <= ridge < np.inf:
            raise ValueError(f"ridge must be zero or a positive number, but is {ridge!r}.")
        if self.n_samples == 0:
            raise ValueError("There are no rows to solve from. Call update first.")
        with self._lock:
            d, mean, scatter = self.n_features, self._origin + self._offset, self._scatter
        with one_blas_thread():
            coef = _least_norm(scatter[:d, :d] + ridge * np.eye(d), scatter[:d, d:]).T
            return np.ascontiguousarray(coef), mean[d:] - coef @ mean[:d]

    def _add_gram(self, origin: Array, gram: Array) -> "Moments":
        n = int(gram[-1, -1])
        offset = gram[-1, :-1] / n
        return self._add(n, origin, offset, gram[:-1, :-1] - n * np.outer(offset, offset))

    def _add(self, n: int, origin: Array, offset: Array, scatter: Array) -> "Moments":
        if n == 0:
            return self
        with self._lock:
            if self.n_samples == 0:
                self._origin = origin
            gap = (origin - self._origin) + offset - self._offset
            share = n / (self.n_samples + n)
            self._scatter = self._scatter + scatter + self.n_samples * share * np.outer(gap, gap)
            self._offset = self._offset + share * gap
            self.n_samples += n
        return self

    def __repr__(self) -> str:
        return f"Moments({self.n_features}, {self.n_targets}) of {self.n_samples:,} rows"


def _table(values: Any, name: str, width: int, labels: Labels) -> Array:
    is_column = len(labels_of(values)) == 1  # Its labels are those of rows.
    table = as_floats(values if is_column else by_name(values, labels, name), name)
    table = table[:, None] if table.ndim == 1 and width == 1 else table
    if table.ndim != 2 or table.shape[1] != width:
        raise ValueError(f"{name} must have shape (n, {width}), but has shape {table.shape}.")
    return table


def _least_norm(scatter: Array, cross: Array) -> Array:
    """Apply the pseudo-inverse, judging rank on unit variances so that units do not matter."""
    varies = scatter.diagonal() > 0
    scale = np.sqrt(scatter.diagonal()[varies])[:, None]
    spectrum, axes = np.linalg.eigh(scatter[np.ix_(varies, varies)] / scale / scale.T)
    kept = spectrum > (len(spectrum) + 32) * np.finfo(float).eps * spectrum.max(initial=0)
    solution = (
        axes[:, kept] @ (axes[:, kept].T @ (cross[varies] / scale) / spectrum[kept, None]) / scale
    )
    # Rounding in a null vector would otherwise grow with the ratio of the columns' scales.
    null = np.linalg.qr(np.where(np.abs(axes) > 1e-10, axes, 0)[:, ~kept] / scale).Q
    coef = np.zeros_like(cross)
    coef[varies] = solution - null @ (null.T @ solution)
    return coef


def whitener_of(second_moments: Array) -> Array:
    """Return the ``(d, r)`` matrix W with WᵀMW = I, where r is the rank of M in any units."""
    scale = np.sqrt(np.maximum(second_moments.diagonal(), 0))
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)[:, None]
    spectrum, axes = np.linalg.eigh(second_moments * inverse * inverse.T)
    kept = spectrum > 1e-11 * spectrum[-1]
    return inverse * axes[:, kept] / np.sqrt(spectrum[kept])
