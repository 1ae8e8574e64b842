"""Turning what users pass into clean values, with errors that name the argument."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array


def as_floats(values: Any, name: str) -> Array:
    """Return a C-contiguous float64 array, with NaN for masked values. It may share memory."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    raise ValueError(f"{name} must hold real numbers, but has the type {array.dtype}.")


def require_finite(values: Array, name: str) -> None:
    """Raise if there is a NaN or an infinity, and say where the first is."""
    finite = np.isfinite(values)
    if not finite.all():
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
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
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
