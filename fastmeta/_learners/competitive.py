"""A competitive net, as a scikit-learn clusterer and transformer."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastmeta._base.checks import (
    as_count,
    as_floats,
    as_positive,
    as_rate,
    as_weights,
    check_scale,
    require_choice,
    require_finite,
)
from fastmeta._base.errors import warn
from fastmeta._base.labels import by_name
from fastmeta._base.memory import require_memory
from fastmeta._kernels.competitive.net_errors import as_columns, tabulate
from fastmeta._learners import competitive_training as training
from fastmeta._learners.all_or_nothing import all_or_nothing
from fastmeta._learners.competitive_training import Conscience, Net, Spread
from fastmeta._learners.validation import read_later, read_training
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array

_WORK_PER_CALL = 2**27


class CompetitiveNet(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """Quantise vectors by online competitive learning, with or without a conscience.

    Each sample in turn pulls the winning unit towards itself. A conscience handicaps the units
    that win often, so that all come to be used about equally, at some cost in distortion.
    Prediction always takes the nearest unit.

    With the default ``conscience``, ``init`` and ``learning_rate``, units also move from where they
    help least to where they remove the most error. Any other choice keeps to the plain rule.

    Parameters
    ----------
    n_clusters : int
        The number of units, k.
    conscience : bool, float or "published"
        The winner minimises ‖x - wᵢ‖² - C(1/k - pᵢ), where pᵢ is its win frequency. A number s
        gives C = s × k × the data's total variance, and True means s = 3. ``"published"`` takes
        DeSieno's C = 10 and B = 10⁻⁴, which suit only data of about unit scale.
    init : {"k-means++", "uniform"} or array of shape (n_clusters, n_features)
        The start. ``"uniform"`` draws from the box that bounds the data.
    learning_rate : "auto" or float
        The share of the way that the winner moves. ``"auto"`` starts at 0.3 and falls.
    max_epochs : "auto" or int
        Passes over the data in ``fit``. ``"auto"`` aims at 1,500 steps per unit, in 5 to 100.
    target_error : float, optional
        ``fit`` stops once the mean training error is this low, and warns if it never is. The
        error is checked 20 times in an epoch.
    error : {"squared", "absolute"}
        What ``target_error`` and ``training_error_`` average: the squared distance to the nearest
        unit, or the distance.
    random_state : int, Generator or None
        Seeds the start and the order of the samples.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The units, in float32 if the data were.
    labels_ : ndarray of shape (n_samples,)
        The nearest unit of each training sample, or of the last batch of ``partial_fit``.
    win_frequency_ : ndarray of shape (n_clusters,)
        The share of the training samples, by weight, to which each unit is nearest. A dead unit
        has 0. ``partial_fit`` counts each batch as it stood just after learning from it.
    training_error_ : float
        The mean error on the training samples, or on the last batch.
    inertia_ : float
        The weighted sum of their squared distances, as in ``KMeans``.
    n_iter_ : int
        The epochs begun, counting each batch as one.
    n_steps_ : int
        The updates made.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if the data had string column names.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        conscience: bool | float | str = False,
        init: Any = "k-means++",
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        target_error: float | None = None,
        error: str = "squared",
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.conscience = conscience
        self.init = init
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.target_error = target_error
        self.error = error
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A sample is shown to the net in proportion to its weight.

        Returns
        -------
        self
        """
        X = self._validate(X, reset=True)
        weights = as_weights(sample_weight, len(X))
        points, shares = _weighted_rows(X, weights)
        self._seed = root_seed(self.random_state, "competitive net")
        self._net, reached = self._train(points, shares, stream(self._seed))
        self._seen = Spread.of(points, shares)
        self._wins = np.zeros(len(self._net.units))
        self.n_iter_ = -(-self._net.n_steps // len(points))
        self._describe(X, weights, X.dtype)
        if self.target_error is not None and not reached:
            warn(
                f"The net did not reach target_error={self.target_error:g}: its {self.error} error "
                f"is {self.training_error_:.4g} after {self.n_iter_} epochs. Raise the target, "
                "n_clusters or max_epochs.",
                ConvergenceWarning,
            )
        if not self.win_frequency_.all():
            _warn_if_few_distinct(points, len(self._wins))
        return self

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one shuffled pass over a batch. The first batch also places the units.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A sample is shown to the net in proportion to its weight within the batch.

        Returns
        -------
        self
        """
        first = not hasattr(self, "cluster_centers_")
        X = self._validate(X, reset=first)
        weights = as_weights(sample_weight, len(X))
        points, shares = _weighted_rows(X, weights)
        rate = as_rate(self.learning_rate)
        require_choice(self.error, "error", ("squared", "absolute"))
        if first:
            self._seed = root_seed(self.random_state, "competitive net")
            self._net = self._start(points, shares, rng := stream(self._seed))
            if self._relocates():
                self._net.relocate(points, shares, rng)
            self._wins, self.n_iter_ = np.zeros(len(self._net.units)), 0
            if isinstance(self.init, str) and self.init == "k-means++":
                _warn_if_few_distinct(points, len(self._wins))
        check_scale(points, self._net.units)
        batch = Spread.of(points, shares)
        seen = batch if first else self._seen.merge(batch)
        conscience = Conscience.resolve(self.conscience, len(self._wins), seen.variance)
        order = training.epochs(len(points), shares, 1, stream(self._seed, self.n_iter_))
        rates = training.streaming_rates(self._net, len(order))
        self._net = copy.deepcopy(self._net)  # It learns in place, and may be interrupted.
        self._net.learn(
            points, order, rates if rate is None else np.full(len(order), rate), conscience
        )
        self._seen = seen
        self.n_iter_ += 1
        self._describe(X, weights, X.dtype if first else self.cluster_centers_.dtype)
        return self

    def predict(self, X: Any) -> Array:
        """Label ``(n_samples, n_features)`` data with their nearest units, ``(n_samples,)``."""
        return training.assign(self._validate_fitted(X), self.cluster_centers_)

    def transform(self, X: Any) -> Array:
        """Give the distance from each sample to each unit, ``(n_samples, n_clusters)``."""
        X = self._validate_fitted(X)
        units = as_columns(self.cluster_centers_)
        distances = np.empty((len(X), len(self.cluster_centers_)), X.dtype)
        for rows in training.chunks(len(X), _WORK_PER_CALL // units.size):
            tabulate(X[rows, None].astype(np.float64), units, False, distances[rows])
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give minus the weighted sum of squared distances to the nearest unit, like ``KMeans``."""
        X, units = self._validate_fitted(X), self.cluster_centers_
        weights = as_weights(sample_weight, len(X))
        errors = training.squared_errors(X, units, training.assign(X, units))
        return -float((errors if weights is None else errors * weights).sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _validate(self, X: Any, *, reset: bool) -> Array:
        # Integers go to float64, the first of these.
        read = read_training if reset else read_later
        X = read(self, X, dtype=[np.float64, np.float32], order="C")
        # Users assign cluster_centers_, as they do with KMeans, and the kernels check no bounds.
        shape = () if reset else np.shape(self.cluster_centers_)
        if not reset and (shape[1:] != X.shape[1:] or 0 in shape):
            raise ValueError(f"X has {X.shape[1]} features, but the units have the shape {shape}.")
        return X

    def _validate_fitted(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._validate(X, reset=False)

    def _relocates(self) -> bool:
        """Any other start, a constant rate or a conscience asks for the plain rule."""
        is_seeded = isinstance(self.init, str) and self.init == "k-means++"
        return is_seeded and as_rate(self.learning_rate) is None and not self.conscience

    def _start(self, points: Array, weights: Array | None, rng: np.random.Generator) -> Net:
        n_units, init = as_count(self.n_clusters, "n_clusters"), self.init
        require_memory(4 * n_units * points.shape[1], "So many units", "Lower n_clusters.")
        if isinstance(init, str):
            require_choice(init, "init", ("k-means++", "uniform"))
            if init == "k-means++" and len(points) < n_units:
                raise ValueError(
                    f"k-means++ needs a sample for each unit, but n_samples={len(points)} is less "
                    f"than n_clusters={n_units}. Use fewer units, or init='uniform'."
                )
            check_scale(points)
        else:
            names = tuple(getattr(self, "feature_names_in_", ()))
            init = as_floats(by_name(init, names, "init"), "init")
            require_finite(init, "init")
            if init.shape != (n_units, points.shape[1]):
                raise ValueError(
                    f"init must have the shape (n_clusters, n_features) = "
                    f"{(n_units, points.shape[1])}, but has {init.shape}."
                )
            check_scale(points, init)
        return training.start_net(points, weights, n_units, init, rng)

    def _train(
        self, points: Array, weights: Array | None, rng: np.random.Generator
    ) -> tuple[Net, bool]:
        """Train a net with these settings on clean data, and leave the estimator as it is."""
        require_choice(self.error, "error", ("squared", "absolute"))
        n_units, target = as_count(self.n_clusters, "n_clusters"), self.target_error
        variance = Spread.of(points, weights).variance if self.conscience else 0.0
        settings: dict[str, Any] = {
            "n_epochs": training.auto_epochs(len(points), n_units)
            if self.max_epochs == "auto"
            else as_count(self.max_epochs, "max_epochs"),
            "rate": as_rate(self.learning_rate),
            "conscience": Conscience.resolve(self.conscience, n_units, variance),
            "target_error": None if target is None else as_positive(target, "target_error"),
            "squared": self.error == "squared",
            "relocate": self._relocates(),
        }
        net = self._start(points, weights, rng)
        return net, training.train_epochs(net, points, weights, rng, **settings)

    def _describe(self, X: Array, weights: Array | None, dtype: Any) -> None:
        self.cluster_centers_ = self._net.units.astype(dtype)
        self.n_steps_ = self._net.n_steps
        self.labels_ = training.assign(X, self.cluster_centers_)
        self._wins = self._wins + np.bincount(self.labels_, weights, len(self._wins))
        self.win_frequency_ = self._wins / self._wins.sum()
        errors = training.squared_errors(X, self.cluster_centers_, self.labels_)
        self.inertia_ = float((errors if weights is None else errors * weights).sum())
        errors = errors if self.error == "squared" else np.sqrt(errors)
        self.training_error_ = float(np.average(errors, weights=weights))


def _weighted_rows(X: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Drop the rows with no weight, and then the weights if they are all equal."""
    if weights is not None and not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    return X, None if weights is None or weights.min() == weights.max() else weights


def _warn_if_few_distinct(points: Array, n_units: int) -> None:
    if len(np.unique(points[: 100 * n_units], axis=0)) >= n_units:
        return
    n_distinct = len(np.unique(points, axis=0))
    if n_distinct < n_units:
        warn(
            f"The data have only {n_distinct} distinct points for n_clusters={n_units}, so some "
            "units are unused.",
            ConvergenceWarning,
        )
