"""Closing in on the edge of a set, from many pairs of points at once."""

from collections.abc import Callable

import numpy as np

from fastmeta._typing import Array


def bisect(
    is_inside: Callable[[Array], Array],
    inside: Array,
    outside: Array,
    n_steps: int,
    snap: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, Array]:
    """Halve the gap in each pair so many times. ``snap`` moves a midpoint to a possible value."""
    for _ in range(n_steps):
        middle = snap((inside + outside) / 2)
        passes = is_inside(middle)
        if passes.ndim < middle.ndim:  # A verdict on each row.
            passes = passes[:, None]
        inside, outside = np.where(passes, middle, inside), np.where(passes, outside, middle)
    return inside, outside
