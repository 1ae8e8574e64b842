"""Choosing a few parameters that fill a region more evenly than random draws do."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from fastmeta._typing import Array

_CANDIDATES_PER_POINT, _MAX_POINTS = 20, 500  # With more points, random ones leave no large hole.


def spread_evenly(draw: Callable[[int, Generator], Array], n: int, rng: Generator) -> Array:
    """Keep n of many draws: those whose ranks are nearest to the points of a Halton sequence."""
    from scipy.spatial import distance
    from scipy.stats import qmc

    if not 1 < n <= _MAX_POINTS:
        return draw(n, rng)
    theta = draw(_CANDIDATES_PER_POINT * n, rng)
    ranks = (theta.argsort(axis=0, kind="stable").argsort(axis=0) + 0.5) / len(theta)
    targets = qmc.Halton(theta.shape[1], seed=rng).random(n)
    rows: list[int] = []
    for own in distance.cdist(targets, ranks):
        own[rows] = np.inf
        rows.append(own.argmin())
    return theta[rows]
