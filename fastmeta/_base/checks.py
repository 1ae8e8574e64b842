"""Turning what users pass into clean values, with errors that name the argument."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from fastmeta._base.containers import as_array
from fastmeta._typing import Array


def as_floats(values: Any, name: str) -> Array:
    """Return a C-contiguous float64 array, with NaN for missing values. It may share memory."""
    try:
        array = as_array(values)
        if array.dtype.kind in "biufO":
            return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    raise ValueError(f"{name} must hold real numbers, but has the type {array.dtype}.")


def require_finite(values: Array, name: str) -> None:
    """Raise if there is a NaN or an infinity, and say where the first is."""
    finite = np.isfinite(values)
    if np.count_nonzero(finite) < finite.size:
        place = np.argwhere(~finite)[0].tolist()
        raise ValueError(
            f"{name} must be finite, but holds NaN or inf in {(~finite).sum():,} of "
            f"{finite.size:,} places. The first is {values[tuple(place)]} at index {place}."
        )


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Accept a whole number, also one that is written like ``1e5``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    count = int(float(value))
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum:,}, but is {count:,}.")
    return count


def as_positive(value: Any, name: str) -> float:
    """Accept a finite number above zero."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, but is {value!r}.")
    return float(value)


def as_level(level: Any) -> float:
    """Accept a probability strictly between 0 and 1."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9, but is {level!r}.")
    return float(level)


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    """Raise unless the value is one of the named options."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_rate(value: Any) -> float | None:
    """Accept a learning rate, with None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if as_positive(value, "learning_rate") > 1:
        raise ValueError(f"learning_rate must be at most 1, but is {value!r}.")
    return float(value)


def as_weights(sample_weight: Any, n: int) -> Array | None:
    """Accept None, one weight for all, or one for each of ``n`` samples."""
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have the shape ({n},), but has {weights.shape}.")
    require_finite(weights, "sample_weight")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight must not be negative, and the weights must not all be zero."
        )
    return weights


def check_scale(*arrays: Array) -> None:
    """Raise if squared distances among these points would overflow or vanish in their precision."""
    limits = np.finfo(arrays[0].dtype)
    largest = max(max(-float(array.min()), float(array.max())) for array in arrays)
    if largest > float(limits.max) ** 0.4 or 0 < largest < float(limits.tiny) ** 0.4:
        raise ValueError(
            f"The largest value in the data is {largest:.3g}, and squared distances at that scale "
            f"do not fit in {limits.dtype}. Rescale the data."
        )
