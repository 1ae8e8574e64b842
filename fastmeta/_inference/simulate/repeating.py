"""Running a few stored simulations again, to see whether the simulator is still the same."""

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.blocks import N_REPEATED, simulate_rest
from fastmeta._inference.simulate.results import Results
from fastmeta._runs.blocks import Runner
from fastmeta._typing import Array

_ROUNDING = 1e-6  # Of another processor, as a share of a value's usual size.
_N_NEAREST = 2  # Of the `N_REPEATED`, so that most are left for the ends of the parameters.


def rows_to_repeat(model: Model, bank: SimulationBank, stored: Results) -> Array:
    """Choose where an edit would show: nearest to the data, and at the ends of each parameter."""
    good = np.flatnonzero(stored.is_done)
    good = good[np.isfinite(stored.statistics[good]).all(axis=1)]
    if model.batched:  # A batch can only be repeated whole, and the first is small.
        return np.arange(stored.blocks.get(0, 0))
    if len(good) <= N_REPEATED:
        return good
    misses = np.abs(stored.statistics[good] - bank._kind(Batch.of(bank._data)))
    ranks = misses.argsort(axis=0, kind="stable").argsort(axis=0).sum(axis=1)
    ends = stored.theta[good].argsort(axis=0)[[-1, 0]].T.ravel()
    nearest = ranks.argsort(kind="stable")[:N_REPEATED]
    wanted = dict.fromkeys([*nearest[:_N_NEAREST], *ends, *nearest[_N_NEAREST:]])
    return np.sort(good[list(wanted)[:N_REPEATED]])


def first_change(
    model: Model,
    bank: SimulationBank,
    stored: Results,
    rows: Array,
    seed: SeedSequence,
    runner: Runner,
) -> Array | None:
    """Return a θ among a round's ``rows`` that now gives another result from the same seed."""

    def repeat(some: Array) -> Results:
        again = bank._blank_results(stored.theta, stored.first_row)
        again.is_done[:] = True
        again.is_done[some] = False
        simulate_rest(model, bank, again, seed, runner, int)
        return again

    again = repeat(rows)
    if not (changed := [row for row in rows if _differ(stored, again, row)]):
        return None
    # A simulator that fails now and then, or has a generator of its own, differs from itself too.
    once_more = repeat(rows if model.batched else np.array(changed))
    steady = [row for row in changed if not _differ(again, once_more, row)]
    return stored.theta[steady[0]] if steady else None


def _differ(first: Results, second: Results, row: int) -> bool:
    kept = first.chunk.rows == first.first_row + row
    # Raw values show the most, and statistics cover any that have no position.
    pairs = [(x.chunk.values[kept].ravel(), x.statistics[row]) for x in (first, second)]
    for old, new in zip(*pairs, strict=True):
        sizes = np.abs(old[np.isfinite(old) & (old != 0)])
        usual = np.median(sizes) if len(sizes) else 0
        if not np.allclose(new, old, _ROUNDING, _ROUNDING * usual, equal_nan=True):
            return True
    return False
