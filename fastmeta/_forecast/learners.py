"""What a forecast needs from a learner: its test and training errors on one split of the pilot."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, mean_squared_error
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array, get_tags, indexable
from threadpoolctl import ThreadpoolController

from fastmeta._base.checks import as_count
from fastmeta._learners.competitive import CompetitiveNet
from fastmeta._learners.competitive_training import assign, squared_errors
from fastmeta._learners.validation import readable
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

DISTORTION, ERROR_RATE = "mean squared distance", "error rate"


@dataclass(frozen=True)
class CompiledNet:
    """A ``CompetitiveNet``, checked once and then trained straight on its kernels."""

    net: CompetitiveNet
    X: Array
    n_units: int
    classes = None
    error_name = DISTORTION
    threaded = True
    pairwise = False

    @property
    def n_samples(self) -> int:
        """The pilot's size."""
        return len(self.X)

    def errors(self, train: Array, test: Array, rng: Generator) -> tuple[float, float]:
        """Fit on some rows, and give the errors on the others and on those."""
        units = self.net._train(self.X[train], None, rng)[0].units
        errors = squared_errors(self.X, units, assign(self.X, units))
        return errors[test].mean(), errors[train].mean()


@dataclass(frozen=True)
class AnyEstimator:
    """Any scikit-learn estimator. ``classes`` numbers a classifier's labels."""

    estimator: Any
    X: Any
    y: Any
    n_units: int
    classes: Array | None
    error_name: str
    error: Callable[[Any, Any, Any], float]
    threaded = False

    @property
    def pairwise(self) -> bool:
        """Whether X is a precomputed kernel or metric, with a column for each sample."""
        return bool(get_tags(self.estimator).input_tags.pairwise)

    @property
    def n_samples(self) -> int:
        """The pilot's size."""
        return self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)

    def errors(self, train: Array, test: Array, rng: Generator) -> tuple[float, float]:
        """Fit on some rows, and give the errors on the others and on those."""
        estimator = clone(self.estimator)
        if self.classes is not None and np.ptp(self.classes[train]) == 0:
            estimator = DummyClassifier()  # Most refuse a lone class, which is all they could say.
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and not isinstance(value, int)
        ]
        estimator.set_params(**{name: int(rng.integers(2**31)) for name in unseeded})
        seen, unseen = self._rows(train, train), self._rows(test, train)
        # The rounding of threaded sums depends on the number of threads.
        with one_blas_thread(), _openmp().limit(limits=1):
            estimator.fit(*seen)
            return float(self.error(estimator, *unseen)), float(self.error(estimator, *seen))

    def _rows(self, rows: Array, train: Array) -> tuple[Any, Any]:
        X, y = (
            _safe_indexing(self.X, rows),
            None if self.y is None else _safe_indexing(self.y, rows),
        )
        return _safe_indexing(X, train, axis=1) if self.pairwise else X, y


Learner = CompiledNet | AnyEstimator


def make_learner(estimator: Any, X: Any, y: Any, error: Any) -> Learner:
    """Check a user's estimator and pilot, and choose how its error is measured."""
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "get_params")):
        raise TypeError(
            f"learner must be an instance of a scikit-learn estimator, not {estimator!r}."
        )
    if error is not None and not callable(error):
        raise TypeError(f"error must be a function of (fitted, X, y), not {error!r}.")
    X, y = readable(X), readable(y)
    if type(estimator) is CompetitiveNet and error is None:
        points = check_array(X, dtype=np.float64, order="C", input_name="X", force_writeable=True)
        return CompiledNet(clone(estimator), points, as_count(estimator.n_clusters, "n_clusters"))
    if y is None and (is_classifier(estimator) or is_regressor(estimator)):
        raise ValueError(f"{type(estimator).__name__} is supervised, so forecast needs y.")
    if get_tags(estimator).input_tags.pairwise:
        X = check_array(X, accept_sparse="csr", input_name="X")
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel or metric needs a square X, not {X.shape}.")
    X, y = indexable(X, y)
    classes = None
    if is_classifier(estimator) and np.size(y) == len(np.asarray(y)):
        classes = np.unique(np.ravel(y), return_inverse=True)[1]
        if not classes.any():
            raise ValueError("y holds only one class, so there is nothing to learn.")
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    name, error = ("error", error) if error else _default_error(estimator)
    n_units = as_count(getattr(last, "n_clusters", None) or 1, "n_clusters")
    return AnyEstimator(estimator, X, y, n_units, classes, name, error)


def _default_error(estimator: Any) -> tuple[str, Callable[[Any, Any, Any], float]]:
    if is_classifier(estimator):
        return ERROR_RATE, lambda fitted, X, y: 1 - accuracy_score(y, fitted.predict(X))
    if is_regressor(estimator):
        return "mean squared error", lambda fitted, X, y: mean_squared_error(y, fitted.predict(X))
    if is_clusterer(estimator) and hasattr(estimator, "transform"):
        return DISTORTION, lambda fitted, X, y: np.mean(np.min(fitted.transform(X), axis=1) ** 2)
    if hasattr(estimator, "score"):
        return "minus the score", lambda fitted, X, y: -fitted.score(X, y)
    raise TypeError(
        f"{type(estimator).__name__} has no error on new data that forecast knows of. "
        "Pass one as error=function(fitted, X, y)."
    )


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
