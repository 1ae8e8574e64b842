"""Statistics from the likelihood of the values: how it changes with θ, for each data set.

At the right θ its slope holds nearly all that a large data set tells. As a statistic, its law is
learned from simulations, which removes any bias that the values' small errors add up to.
"""

import numpy as np
import scipy.linalg

from fastmeta._inference.density.values.fit import LearnedValues
from fastmeta._typing import Array

_MAX_ANCHORS = 48
_EVALUATIONS = 1 << 22  # Of one value's density by the net, which take under a second.


def slopes_of(learned: LearnedValues, draws: Array) -> Array:
    """Summarise each near simulation, and last the data, by its likelihood at a few ``draws``."""
    density, observed = learned.likelihood.density, learned.likelihood.observed
    (n, width), q = learned.values.centres.shape, draws.shape[1]
    affordable = _EVALUATIONS * (1 if len(density.weights) else 8) // (n * width)
    white = density.features(draws)[1][:, :q]
    white -= white.mean(axis=0)
    design = np.column_stack([np.ones(len(white)), np.linalg.qr(white).Q * np.sqrt(len(white))])
    # The first anchors span every direction, and come from the bulk.
    bulk = np.square(design).sum(axis=1).argsort(kind="stable")[: len(design) // 2]
    spanning = bulk[scipy.linalg.qr(design[bulk].T, mode="r", pivoting=True)[1][: q + 1]]
    anchors = np.append(spanning, np.arange(max(min(affordable, _MAX_ANCHORS) - q - 1, 0)))
    logs = np.vstack(
        [
            density(own, np.tile(np.arange(len(own.centres)), (len(anchors), 1)), draws[anchors]).T
            for own in (learned.values, observed)
        ]
    )
    logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -1e6)
    return logs @ np.linalg.pinv(design[anchors])[1:].T
