"""Checks on points, nets, sizes and domains."""

from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_count, as_floats, check_scale, require_finite
from fastmeta._base.containers import Labels
from fastmeta._base.errors import ShapeError
from fastmeta._base.labels import by_name
from fastmeta._typing import Array

MAX_VALUES = 250_000_000  # In any one array that a setting asks for: 2 GB.
# Under this share, nets that miss the target are counted in the result without a warning.
TOLERATED_MISSES = 0.1
ERRORS = ("absolute", "squared")


class Box(NamedTuple):
    """A domain, with corners of shape (d,)."""

    low: Array
    high: Array


def as_points(values: Any, name: str) -> Array:
    """Accept ``(n,)`` or ``(n, d)`` points, and return them as ``(n, d)``."""
    return _as_stack(values, name, 2, "(n,) or (n, d)")


def as_nets(values: Any, name: str) -> Array:
    """Accept ``(P, k)`` or ``(P, k, d)`` nets, and return them as ``(P, k, d)``."""
    return _as_stack(values, name, 3, "(P, k) or (P, k, d)")


def _as_stack(values: Any, name: str, ndim: int, shapes: str) -> Array:
    array = as_floats(values, name)
    if array.ndim not in (ndim - 1, ndim) or array.size == 0:
        raise ValueError(
            f"{name} must have the shape {shapes} and not be empty, but has {array.shape}."
        )
    require_finite(array, name)
    check_scale(array)
    # Numba would compile every kernel again for a read-only array.
    return np.require(array if array.ndim == ndim else array[..., None], requirements=("C", "W"))


def as_sizes(values: Any, name: str, minimum: int) -> Array:
    """Accept one training set size or a list of them, as ``(n,)`` integers."""
    sizes = np.atleast_1d(as_floats(values, name))
    if sizes.ndim != 1 or sizes.size == 0:
        raise ValueError(f"{name} must be a list of sizes, but has the shape {sizes.shape}.")
    require_finite(sizes, name)
    if sizes.max() > 2**53:
        raise ValueError(f"{name} must be at most 2**53, but holds {sizes.max():g}.")
    return np.array([as_count(size, f"Each of {name}", minimum) for size in sizes.tolist()])


def as_box(domain: Any, samples: Array, labels: Labels = ()) -> Box:
    """Accept ``(low, high)`` around ``(n, d)`` samples, or with None take their bounding box."""
    least, most = samples.min(axis=0), samples.max(axis=0)
    if domain is None:
        if (least == most).any():
            raise ValueError(
                f"The samples are constant in column {np.argmax(least == most)}, so the box around "
                "them has no volume. Drop the constant columns, or give domain=(low, high)."
            )
        return Box(least, most)
    try:
        low, high = (
            np.broadcast_to(as_floats(by_name(end, labels, "domain"), "domain"), least.shape).copy()
            for end in domain
        )
    except ShapeError:
        raise
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"domain must be (low, high), each a number or {len(least)} numbers, not {domain!r}."
        ) from error
    require_finite(np.array([low, high]), "domain")
    if (low >= high).any():
        raise ValueError(
            f"domain needs low < high, which fails in column {np.argmax(low >= high)}."
        )
    outside = (least < low) | (most > high)
    if outside.any():
        j = np.argmax(outside)
        raise ValueError(
            f"The samples run from {least[j]:g} to {most[j]:g} in column {j}, which is outside "
            f"the domain ({low[j]:g}, {high[j]:g})."
        )
    check_scale(low, high)
    return Box(low, high)
