"""scikit-learn's validation, with columns matched by name and masked values seen."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from fastmeta._base.containers import as_array, columns_of, labels_of
from fastmeta._base.labels import by_name
from fastmeta._typing import Array


def read_training(learner: Any, X: Any, *y: Any, **options: Any) -> Any:
    """Check the data of a fit, and record their width and their names."""
    result = validate_data(learner, readable(X), *map(readable, y), **options)
    if names := columns_of(X):
        learner.feature_names_in_ = np.array(names, object)
    return result


def read_later(learner: Any, X: Any, **options: Any) -> Array:
    """Check data for a fitted learner, and put their columns in the order of its fit."""
    names = tuple(getattr(learner, "feature_names_in_", ()))
    if not names or len(axes := labels_of(X)) != 2 or not any(axes):
        return validate_data(learner, readable(X), reset=False, **options)
    table = check_array(
        readable(by_name(X, names, "X")), estimator=learner, input_name="X", **options
    )
    if table.shape[1] != len(names):
        raise ValueError(
            f"X has {table.shape[1]} features, but {type(learner).__name__} is expecting "
            f"{len(names)} features as input."
        )
    return table


def readable(data: Any) -> Any:
    """Convert what scikit-learn would misread or refuse: masked values, and records."""
    masked = isinstance(data, np.ma.MaskedArray) or (
        isinstance(data, list) and np.ma.MaskedArray in set(map(type, data))
    )
    is_records = labels_of(data) and not hasattr(data, "to_numpy")
    return as_array(data) if masked or is_records else data
