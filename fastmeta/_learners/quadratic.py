"""Zelinka's T(x) as a scikit-learn transformer."""

import itertools
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from fastmeta._base.checks import require_choice
from fastmeta._base.memory import require_memory
from fastmeta._kernels.regression.quadratic import count_terms, expand_and_check
from fastmeta._learners.all_or_nothing import all_or_nothing
from fastmeta._learners.validation import read_later, read_training
from fastmeta._typing import Array

_NAME_BYTES = 72


class QuadraticFeatures(TransformerMixin, BaseEstimator):
    """The inputs followed by their products: T(x) of Zelinka's equation 6.

    float32 stays float32. A result larger than the machine's memory is refused.

    Parameters
    ----------
    cross_terms : {"unique", "all"}, default="unique"
        ``"unique"`` gives xᵢxⱼ for i ≤ j, in the order of scikit-learn's ``PolynomialFeatures``.
        ``"all"`` gives both xᵢxⱼ and xⱼxᵢ, as the paper does.

    Attributes
    ----------
    n_features_in_ : int
        The number d of inputs.
    feature_names_in_ : ndarray of shape (d,)
        Their names, if ``X`` had any.
    n_output_features_ : int
        d + d(d + 1) / 2, or d + d² for ``"all"``.
    """

    def __init__(self, cross_terms: Literal["unique", "all"] = "unique") -> None:
        self.cross_terms = cross_terms

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> "QuadraticFeatures":
        """Note the number and the names of the columns of ``X``, of shape (n, d)."""
        self._require_finite(self._read(X, reset=True))
        return self

    def transform(self, X: Any) -> Array:
        """Expand ``X``, of shape (n, d), to shape (n, ``n_output_features_``)."""
        check_is_fitted(self)
        return self._expand(self._read(X, reset=False))

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit to ``X``, of shape (n, d), and expand it, checking it only once."""
        return self._expand(self._read(X, reset=True))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the outputs, such as ``a``, ``a^2`` and ``a b``.

        Parameters
        ----------
        input_features : array-like of shape (d,), optional
            The inputs' names. By default those seen by `fit`, or ``x0``, ``x1`` and so on.

        Returns
        -------
        ndarray of str, of shape (``n_output_features_``,)
        """
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        n = self.n_output_features_
        require_memory(n, f"The names of {n:,} terms", "Use fewer columns.", itemsize=_NAME_BYTES)
        columns = range(len(names))
        pairs = (
            itertools.product(columns, columns)
            if self.cross_terms == "all"
            else itertools.combinations_with_replacement(columns, 2)
        )
        products = (f"{names[i]}^2" if i == j else f"{names[i]} {names[j]}" for i, j in pairs)
        return np.array([*names, *products], dtype=object)

    def _read(self, X: Any, *, reset: bool) -> Array:
        require_choice(self.cross_terms, "cross_terms", ("unique", "all"))
        read = read_training if reset else read_later
        X = read(self, X, dtype=[np.float64, np.float32], ensure_all_finite=False)
        if reset:
            self.n_output_features_ = count_terms(X.shape[1], self.cross_terms)
        return X

    def _require_finite(self, X: Array) -> None:
        assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")

    def _expand(self, X: Array) -> Array:
        (n, d), n_terms = X.shape, count_terms(X.shape[1], self.cross_terms)
        require_memory(
            n * n_terms,
            f"Expanding {n:,} rows of {d:,} columns to {n_terms:,} terms",
            "Transform fewer rows at a time, or use fewer columns.",
            itemsize=X.itemsize,
        )
        terms, finite = expand_and_check(X, self.cross_terms)
        if not finite:
            self._require_finite(X)
            raise ValueError(f"X holds {np.abs(X).max():.3g}, whose square overflows {X.dtype}.")
        return terms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
