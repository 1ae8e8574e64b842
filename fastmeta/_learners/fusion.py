"""Fusing classifiers from their probability outputs alone."""

from typing import Any

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fastmeta._base.checks import as_count, require_choice
from fastmeta._base.memory import require_memory
from fastmeta._learners.all_or_nothing import all_or_nothing
from fastmeta._learners.fusion_maps import FusionMap, apriori_map
from fastmeta._learners.fusion_views import (
    RULES,
    count_net_inputs,
    match_classes,
    net_inputs,
    split_views,
    warn_if_misordered,
)
from fastmeta._learners.log_linear import LogLinear
from fastmeta._learners.one_layer_net import MAX_FEATURES, Schedule, run_rounds, target_moments
from fastmeta._learners.validation import read_later, read_training
from fastmeta._linear.moments import Moments
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_MAP_METHODS = ("apriori", "aposteriori")
_METHODS = ("log-linear", *RULES, "mse", *_MAP_METHODS)
_ANY_ORDER = ("log-linear", "mse")  # These learn which column tells of which class.
_UNIFORM_SHARE = 1e-6  # Keeps a linear unit's log loss finite.


class PosteriorFusion(ClassifierMixin, BaseEstimator):
    """Combine the class probabilities of two or more classifiers, called views.

    ``X`` is the views' ``predict_proba`` arrays side by side, of shape (n, n_views × k), with the
    classes in the same order in each.

    Parameters
    ----------
    n_views : int, default=2
        The number of classifiers.
    method : str, default="log-linear"
        ``"log-linear"`` is a softmax on the log probabilities, which picks its own penalty by
        cross-validation. ``"average"``, ``"product"`` and ``"entropy"`` are fixed rules, and need
        no labels. The others train Zelinka's one-layer net: ``"mse"`` by least squares,
        ``"apriori"`` by Algorithm 1, and ``"aposteriori"`` by Algorithm 2.
    unit : {"linear", "sigmoid", "softmax"}, default="linear"
        The net's activation, for ``"apriori"`` and ``"aposteriori"``.
    n_rounds : int, default=26
        Algorithm 2's number of iterations, M.
    radius : float, optional
        The standard deviation of its draws around the current weights. The default is 0.1.
    n_simulations, size : int, optional
        Its number of draws in a round, N, and of rows in a draw, T. By default they follow the
        size of the net.
    literal : bool, default=False
        Run Algorithm 2 exactly as published, with no guard against noise or divergence.
    map : object, optional
        The ``map_`` of another fit. ``"apriori"`` and ``"aposteriori"`` then apply it, with its own
        unit, to the statistics of these data, and simulate nothing.
    classes : array-like of shape (k,), optional
        The label of each column of a view. By default these are the sorted labels of ``y``. If some
        are missing there, the views' votes decide whether numbers count the columns from 0 or from
        1. Other labels are matched to columns by those votes, and the missing classes are left out.
    random_state : int, Generator or None
        The seed of the folds and of Algorithm 2. Algorithm 1's map is the same for every seed.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The label of each column of `predict_proba`.
    coef_ : ndarray of shape (k, f)
        For a trained method, the weights of equation 7's inputs, or of the log probabilities.
    intercept_ : ndarray of shape (k,)
        Its biases. Both algorithms leave them at 0, since a view's columns sum to a constant.
    penalty_ : float
        The penalty that ``"log-linear"`` chose.
    map_ : object
        For ``"apriori"`` and ``"aposteriori"``, the map from statistics to weights.
    history_ : tuple
        The map after each round of Algorithm 2.
    converged_ : bool or None
        Whether Algorithm 2 reached its fixed point, or None if it did not run.
    """

    def __init__(
        self,
        n_views: int = 2,
        method: str = "log-linear",
        *,
        unit: str = "linear",
        n_rounds: int = 26,
        radius: float | None = None,
        n_simulations: int | None = None,
        size: int | None = None,
        literal: bool = False,
        map: FusionMap | None = None,
        classes: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_views = n_views
        self.method = method
        self.unit = unit
        self.n_rounds = n_rounds
        self.radius = radius
        self.n_simulations = n_simulations
        self.size = size
        self.literal = literal
        self.map = map
        self.classes = classes
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> "PosteriorFusion":
        """Learn to combine the views.

        Parameters
        ----------
        X : array-like of shape (n, n_views × k)
            Probabilities on rows that the views were not trained on.
        y : array-like of shape (n,), optional
            The labels. A fixed rule takes only the classes' names from them.

        Returns
        -------
        PosteriorFusion
            This object.

        Warns
        -----
        ConvergenceWarning
            If Algorithm 2 ends short of its fixed point.
        UserWarning
            If the labels show that a view's columns are in another order than ``classes``, or
            if nothing shows whether they count from 0 or from 1.
        """
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)  # Another method's results must not outlive it.
        n_views = as_count(self.n_views, "n_views", 2)
        require_choice(self.method, "method", _METHODS)
        schedule = Schedule.of(self, self.unit, min_rounds=1)
        if self.map is not None and self.method not in _MAP_METHODS:
            raise ValueError(f'map needs method="apriori" or "aposteriori", not {self.method!r}.')
        if y is None and self.method in RULES:
            X = read_training(self, X, dtype=np.float64, order="C")
        else:
            X, y = read_training(self, X, y, dtype=np.float64, order="C")
            check_classification_targets(y)
        views = split_views(X, n_views)
        classes, self._columns = match_classes(views, y, self.classes)
        self._n_views, self._output = n_views, self.method
        self.converged_: bool | None = None
        if y is not None:
            order = np.argsort(classes)
            labels = order[np.searchsorted(classes, y, sorter=order)]
            if self.method not in _ANY_ORDER:
                warn_if_misordered(views, labels, classes, self._columns)
            if self.method not in RULES:
                with one_blas_thread():
                    self._train(views, self._columns[labels], schedule)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Fuse ``X``, of shape (n, n_views × k), into probabilities of shape (n, k)."""
        check_is_fitted(self, "classes_")
        X = read_later(self, X, dtype=np.float64, order="C")
        views = split_views(X, self._n_views)
        if self._output in RULES:
            fused = RULES[self._output](views)[:, self._columns] + np.finfo(float).tiny
            return fused / fused.sum(axis=1, keepdims=True)
        with one_blas_thread():
            if self._output == "log-linear":
                scores = LogLinear(self.coef_, self.intercept_, self.penalty_)(views)
            else:
                scores = net_inputs(views) @ self.coef_.T + self.intercept_
        scores = scores[:, self._columns]
        if self._output == "linear":
            return _nearest_probabilities(scores)
        return softmax(log_expit(scores) if self._output == "sigmoid" else scores, axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row of ``X``, with shape (n,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _train(self, views: Array, labels: Array, schedule: Schedule) -> None:
        n, v, k = views.shape
        p = v * k if self.method == "log-linear" else count_net_inputs(v, k)
        if p > MAX_FEATURES:
            raise ValueError(
                f"{v} views of {k:,} classes give {p:,} inputs, and a trained fusion takes at most "
                f'{MAX_FEATURES:,}. Use a fixed rule, such as method="product".'
            )
        if self.method == "log-linear":
            fit = LogLinear.fit(views, labels, stream(root_seed(self.random_state, "folds")))
            self.coef_, self.intercept_, self.penalty_ = fit.coef, fit.intercept, fit.penalty
            return
        require_memory(n * p, f"The net's {p:,} inputs for {n:,} rows", "Use fewer rows.")
        features = net_inputs(views)
        if self.method == "mse":
            moments = Moments(p, k).update(features, labels[:, None] == np.arange(k))
            (self.coef_, self.intercept_), self._output = moments.solve(), "linear"
            return
        observed = target_moments(features, labels, k)
        self.map_ = apriori_map(v, k, self.unit) if self.map is None else self._given_map(v, k)
        if self.method == "aposteriori" and self.map is None:
            start = self.map_.linear(observed)
            rounds = run_rounds(features, observed, start, schedule, self.random_state)
            self.history_ = tuple(FusionMap(each.map, self.unit, v, k) for each in rounds)
            self.map_, self.converged_ = self.history_[-1], rounds[-1].converged
        self.coef_, self.intercept_ = self.map_.linear(observed), np.zeros(k)
        self._output = self.map_.unit

    def _given_map(self, n_views: int, n_classes: int) -> FusionMap:
        if not isinstance(self.map, FusionMap):
            raise TypeError(f"map must be the map_ of a fitted PosteriorFusion, not {self.map!r}.")
        if (self.map.n_views, self.map.n_classes) != (n_views, n_classes):
            raise ValueError(
                f"map is a {self.map!r}, but X has {n_views} views of {n_classes} classes."
            )
        return self.map

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.target_tags.required = self.method not in tuple(RULES)
        return tags


def _nearest_probabilities(outputs: Array) -> Array:
    """Project each row onto the simplex, which keeps the order of the classes."""
    outputs = outputs - outputs.max(axis=1, keepdims=True)
    ordered = -np.sort(-outputs, axis=1)
    level = ((ordered.cumsum(axis=1) - 1) / np.arange(1, outputs.shape[1] + 1)).max(axis=1)
    nearest = np.maximum(outputs - level[:, None], 0)
    return (1 - _UNIFORM_SHARE) * nearest + _UNIFORM_SHARE / outputs.shape[1]
