"""Tables in which a point of the parameters was simulated more than once."""

import numpy as np

from fastmeta._inference.amortised.cross_fitting import fold_edges
from fastmeta._inference.amortised.joint.fitting import count_held_out
from fastmeta._typing import Array


def number_points(theta: Array) -> Array:
    """Number the distinct rows of ``(n, p)`` parameters, in the order in which they first come."""
    _, firsts, labels = np.unique(theta, axis=0, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[labels.ravel()]


def turns_at_points(points: Array) -> Array:
    """Count for each row the earlier ones at its point, given the ``(n,)`` numbers of those."""
    counts = np.bincount(points)
    return points.argsort(kind="stable").argsort() - (counts.cumsum() - counts)[points]


def holding_out_whole(points: Array) -> Array:
    """Order rows so that a fit holds out whole points, given the ``(n,)`` number of each one's.

    The numbers and the rows must each be in random order. A fit holds out runs of rows, so the
    points are dealt to those runs, and only one can lie across each cut. Within a run the rows stay
    mixed, since the first few often stand for all.
    """
    n = len(points)
    cuts = np.append(fold_edges(n)[1:], count_held_out(n))
    runs = np.sort(cuts).searchsorted(points.argsort(kind="stable").argsort(), "right")
    return runs.argsort(kind="stable")
