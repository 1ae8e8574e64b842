"""A classifier that is trained by a map, which was itself learned without any data."""

from typing import Any

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fastmeta._base.memory import require_memory
from fastmeta._kernels.regression.quadratic import count_terms, expand
from fastmeta._kernels.simulation.sample_moments import weighted_grams
from fastmeta._learners import neuron
from fastmeta._learners.all_or_nothing import all_or_nothing
from fastmeta._learners.one_layer_net import MAX_FEATURES, Schedule, run_rounds
from fastmeta._learners.validation import read_later, read_training
from fastmeta._learners.wild_values import SWAMPING, Bulk
from fastmeta._linear.moments import whitener_of
from fastmeta._runs.seeds import RandomState
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_PILOT_ROWS = 256
_WORKING_COPIES = 8


class AprioriClassifier(ClassifierMixin, BaseEstimator):
    """Zelinka's quadratic neuron, y = σ(w T(x) + b), trained with no gradient steps.

    `fit` makes one pass for the statistics, and Algorithm 1's linear map turns them into weights.
    The map is simulated once for each number of inputs, and reused. Inputs are whitened, so their
    units do not matter. A few wild values are first pulled in to the edge of the rest. More than
    two classes get a neuron each.

    Parameters
    ----------
    n_rounds : int, default=0
        Rounds of Algorithm 2, which move the weights towards the maximum-likelihood fit. They
        take at most 69 inputs.
    radius : float, optional
        The standard deviation of its draws around the current weights. The default is 0.1.
    n_simulations, size : int, optional
        Its number of draws in a round, N, and of rows in a draw, T. By default they follow the
        number of weights.
    literal : bool, default=False
        Run Algorithm 2 exactly as published, with no guard against noise or divergence.
    random_state : int, Generator or None
        The seed of Algorithm 2. Algorithm 1's map is the same for every seed.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The sorted labels.
    coef_ : ndarray of shape (1, f) for two classes, else (k, f)
        The weights of ``QuadraticFeatures`` of ``X - mean_``.
    intercept_ : ndarray of shape (1,) or (k,)
        The biases.
    mean_ : ndarray of shape (d,)
        The mean of the training inputs.
    converged_ : bool or None
        Whether Algorithm 2 reached its fixed point, or None if it did not run.
    """

    def __init__(
        self,
        n_rounds: int = 0,
        *,
        radius: float | None = None,
        n_simulations: int | None = None,
        size: int | None = None,
        literal: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_rounds = n_rounds
        self.radius = radius
        self.n_simulations = n_simulations
        self.size = size
        self.literal = literal
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> "AprioriClassifier":
        """Compute the statistics, and map them to weights.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
            Labels of any kind.

        Returns
        -------
        AprioriClassifier
            This object.

        Warns
        -----
        ConvergenceWarning
            If Algorithm 2 ends short of its fixed point.
        """
        schedule = Schedule.of(self, "sigmoid", min_rounds=0)
        X, y = read_training(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        _require_room(len(X), X.shape[1], len(classes), schedule.n_rounds)
        with one_blas_thread():
            X, shift, grams = _tamed_moments(X, labels, len(classes))
            self.mean_, self._whitener, statistics = _whitened_statistics(shift, grams)
            statistics = statistics[1:] if len(classes) == 2 else statistics
            self._weights = neuron.apriori_map(self._whitener.shape[1])(statistics)
            self.converged_: bool | None = None
            if schedule.n_rounds:
                self._refine(X, statistics, schedule)
            self._publish_weights()
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Array:
        """Return w T(x) + b for ``X`` of shape (n, d): shape (n,) for two classes, else (n, k)."""
        check_is_fitted(self, "classes_")
        X = read_later(self, X, dtype=np.float64, order="C")
        with one_blas_thread(), np.errstate(all="ignore"):
            scores = neuron.scores(self._weights, self._whiten(X))
        if not np.isfinite(scores).all():
            raise ValueError("X has values so large that their squares overflow.")
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """Return the neurons' outputs for ``X``, scaled to sum to 1, with shape (n, k)."""
        return softmax(log_expit(self._class_scores(X)), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the class whose neuron is most active for each row of ``X``, with shape (n,)."""
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def _class_scores(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def _whiten(self, X: Array) -> Array:
        return (X - self.mean_) @ self._whitener

    def _refine(self, X: Array, statistics: Array, schedule: Schedule) -> None:
        z = self._whiten(X)
        rows, columns = neuron.term_places(z.shape[1])
        features = expand(z, "unique", np.empty((len(z), len(rows))))
        features[:, -1] = 1
        copies = np.where(rows == columns, 1, 2)
        start, observed = copies * self._weights[:, rows, columns], statistics[:, rows, columns]
        last = run_rounds(features, observed, start, schedule, self.random_state)[-1]
        self._weights[:, rows, columns] = self._weights[:, columns, rows] = last.theta / copies
        self.converged_ = last.converged

    def _publish_weights(self) -> None:
        """Express the weights in the units of X."""
        change = _affine(self._whitener, np.zeros(len(self.mean_)))
        rows, columns = neuron.term_places(len(self.mean_))
        terms = (change @ self._weights @ change.T)[:, rows, columns]
        terms *= np.where(rows == columns, 1, 2)
        self.coef_, self.intercept_ = terms[:, :-1], terms[:, -1]


def _require_room(n: int, d: int, n_classes: int, n_rounds: int) -> None:
    n_terms = count_terms(d, "unique")
    what = f"The {n_terms:,} quadratic terms of {d:,} columns"
    n_values = n_classes * (_WORKING_COPIES * (d + 1) ** 2 + n)
    require_memory(n_values, f"{what}, for {n_classes:,} classes,", "Use fewer columns.")
    if n_rounds and n_terms >= MAX_FEATURES:
        raise ValueError(
            f"{what} are too many for Algorithm 2, whose moments would need "
            f"{32e-9 * n_terms**2:,.1f} GB. Use at most 69 columns, or n_rounds=0."
        )
    if n_rounds:
        require_memory(n * n_terms, f"{what}, for {n:,} rows,", "Use n_rounds=0.")


def _tamed_moments(X: Array, labels: Array, n_classes: int) -> tuple[Array, Array, Array]:
    """Return X with any wild values pulled in, and its `_class_moments`."""
    shift, grams = _class_moments(X, labels, n_classes)
    total, bulk = grams.sum(axis=0), Bulk.of(X)
    swamped = total.diagonal()[:-1] - total[-1, :-1] ** 2 > SWAMPING * bulk.variance
    if swamped.any():
        wild = bulk.wild(X) & swamped
        # A rare class that lies far off is no outlier.
        counts = np.bincount(labels[wild.any(axis=1)], minlength=n_classes)
        wild[(counts > np.bincount(labels) / 2)[labels]] = False
        if wild.any():
            X = bulk.tame(X, wild)
            shift, grams = _class_moments(X, labels, n_classes)
    return X, shift, grams


def _class_moments(X: Array, labels: Array, n_classes: int) -> tuple[Array, Array]:
    """Return a shift, and each class's mean(t [x, 1]ᵀ[x, 1]) about it, from one pass."""
    pilot = X[:: max(1, len(X) // _PILOT_ROWS)]
    one_hot = (labels[:, None] == np.arange(n_classes)).astype(float)
    with np.errstate(all="ignore"):
        shift = pilot[0] + (pilot - pilot[0]).mean(axis=0)  # Exact for a constant column.
        grams = weighted_grams(X, one_hot, shift) / len(X)
    if not np.isfinite(grams).all():
        raise ValueError("X has values so large that their squares overflow.")
    return shift, grams


def _whitened_statistics(shift: Array, grams: Array) -> tuple[Array, Array, Array]:
    """Return the mean, the whitener and each class's mean(t [z, 1]ᵀ[z, 1])."""
    total = grams.sum(axis=0)
    offset = total[-1, :-1]
    whitener = whitener_of(total[:-1, :-1] - np.outer(offset, offset))
    if whitener.size == 0:  # Every column is constant, so only the biases can tell anything.
        whitener = np.zeros((len(shift), 1))
    change = _affine(whitener, offset)
    return shift + offset, whitener, change.T @ grams @ change


def _affine(whitener: Array, offset: Array) -> Array:
    """Return the matrix that takes [x, 1] to [(x - offset) W, 1]."""
    zeros = np.zeros((len(whitener), 1))
    return np.block([[whitener, zeros], [-offset @ whitener, 1]])
