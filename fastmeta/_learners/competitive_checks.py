"""Checks on the settings and the data of competitive nets."""

import math
import numbers
from typing import Any

import numpy as np

from fastmeta._inference.checks import as_floats, require_finite
from fastmeta._kernels.compile import Array


def as_positive(value: Any, name: str) -> float:
    """Accept a finite number above zero."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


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
