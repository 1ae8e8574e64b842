"""Evenly spread points, which give integrals that repeat exactly and need few evaluations."""

import functools

from fastmeta._typing import Array


@functools.lru_cache(maxsize=8)
def even_points(n: int, d: int) -> Array:
    """Return ``(n, d)`` points of Sobol's in the open unit cube. n is a power of two."""
    from scipy.stats import qmc

    return qmc.Sobol(d, scramble=False).random(n) + 0.5 / n
