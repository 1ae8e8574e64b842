"""Finding out which outputs are counts, by looking for a simulation that shows otherwise."""

import contextlib

import numpy as np

from fastmeta._inference.data.counts import has_counts, least_counts, marked, with_counts
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import Call
from fastmeta._inference.simulate.probe import Probe
from fastmeta._runs.checkpoints import SavedRun
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_DRAWS_TO_CHOOSE_FROM = 2000  # They cost no simulation, and reach close to the prior's edges.
_LEAST_SIMULATIONS = 8  # Fewer could all be whole, or none negative, by chance.
_SIMULATIONS_IN_TRAINING = 24  # They come on top of the budget, so they are few.
_RIDGE = 0.01  # It makes the slopes defined while the parameters outnumber the simulations.


def layout_with_counts(model: Model, probed: Probe, saved: SavedRun) -> Layout:
    """Mark the counts for an estimator of any data. A run that resumes has them in its notes."""
    if not saved.has_begun:
        found = search_counts(model, probed.layout, probed.example, _SIMULATIONS_IN_TRAINING)[0]
        saved.notes["counts"] = [list(part.counts) for part in found.parts]
    marks = saved.notes.get("counts")
    return marked(probed.layout, marks) if marks else probed.layout


def search_counts(model: Model, layout: Layout, first: Array, most: int) -> tuple[Layout, int]:
    """Return the layout with its counts marked, and the number of simulations that this took.

    Negative values, if there can be any, come from an edge of the prior that a few draws would
    miss. So half of the simulations go to where those before them point to the lowest values.
    """
    tables = [first]
    hoped = with_counts(layout, Stack.of(tables, layout.width), hopeful=True)
    if most < _LEAST_SIMULATIONS or not has_counts(hoped):
        return layout, 0
    seed = root_seed(0, "counts")
    draws = model._prior.sample(_DRAWS_TO_CHOOSE_FROM, stream(seed))
    ranks = draws.argsort(axis=0).argsort(axis=0) / len(draws) - 0.5
    tried: list[int] = []
    used: list[int] = []  # The draws whose simulations succeeded.
    while len(tried) < most and has_counts(hoped):
        row = len(tried)
        if 2 * len(tried) >= most and len(used) > 1:
            least = least_counts(hoped, Stack.of(tables[1:], layout.width))
            row = _towards_lowest(ranks, used, least, tried)
        tried.append(row)
        with contextlib.suppress(Exception):  # The run itself reports a simulator that fails.
            table = Call.for_one(model, draws[row], stream(seed, len(tried))).packed(layout)
            if not layout.missing.failures(table[None])[0]:
                tables.append(table)
                used.append(row)
        hoped = with_counts(layout, Stack.of(tables, layout.width), hopeful=True)
    if len(tables) < _LEAST_SIMULATIONS:
        return layout, len(tried)
    return with_counts(layout, Stack.of(tables, layout.width)), len(tried)


def _towards_lowest(ranks: Array, used: list[int], least: Array, tried: list[int]) -> int:
    """Choose the untried draw that lies furthest along the slope down to the lowest counts."""
    order = np.sort(least).searchsorted(least)
    design = ranks[used] - ranks[used].mean(axis=0)
    slopes = np.linalg.solve(design.T @ design + _RIDGE * np.eye(ranks.shape[1]), design.T @ order)
    heights = ranks @ slopes
    heights[tried] = np.inf
    return int(heights.argmin())
