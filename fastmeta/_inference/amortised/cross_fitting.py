"""A regression, with predictions for its own rows from fits that did not see them."""

from collections.abc import Callable

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.amortised.regression.location import Plan
from fastmeta._inference.amortised.regression.location_scale import LocationScale, Regression
from fastmeta._inference.amortised.settings import require_enough
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_N_FOLDS = 4


def count_folds(n: int, n_wanted: int) -> int:
    """Return how many quarters of n rows give so many predictions."""
    return min(_N_FOLDS, int(fold_edges(n).searchsorted(n_wanted)))


def cross_fit(
    statistics: Array,
    targets: Array,
    plan: Plan,
    n_folds: int,
    seed: SeedSequence,
    tick: Callable[[], object],
) -> tuple[Regression, LocationScale]:
    """Fit to rows in random order, and predict each of the first quarters from the others."""
    held_out = []
    require_enough(len(statistics), statistics.shape[1], "the number that succeeded")
    edges = fold_edges(len(targets))
    for fold in range(n_folds):
        rows = slice(edges[fold], edges[fold + 1])
        others = _without(statistics, rows), _without(targets, rows)
        held_out.append(Regression.fit(*others, plan, stream(seed, fold))(statistics[rows]))
        tick()
    regression = Regression.fit(statistics, targets, plan, stream(seed, "all"))
    return regression, LocationScale.join(held_out)


def fold_edges(n: int) -> Array:
    """Return where each quarter of n rows begins, and where the last ends."""
    return np.arange(_N_FOLDS + 1) * n // _N_FOLDS


def _without(table: Array, rows: slice) -> Array:
    """Leave rows out. The first fold, which is a large run's only one, needs no copy."""
    return np.delete(table, rows, axis=0) if rows.start else table[rows.stop :]
