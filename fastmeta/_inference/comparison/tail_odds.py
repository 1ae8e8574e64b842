"""The odds between two models, where the data lie far out in the tail of one.

A classifier learns odds only where both models have simulations. But 50 values whose mean is four
standard errors from a model's are each quite ordinary under it. So the likelihood is learned value
by value, and the product reaches odds that no count of simulations could. Statistics, or a few
values, get one density, whose Gaussian base does the same less exactly.

One density serves both models, with the model as one more parameter. Its change of scale then
cancels from the odds, and so does much of its error.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.of_summaries import Training, fit_mixture, hold_out
from fastmeta._inference.density.values.fit import fit_values
from fastmeta._inference.density.values.flattened import Flattened
from fastmeta._inference.density.values.training import Effort
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.near import Near
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_TRAINING_STEPS = 15_000
_FEW_VALUES = 12  # So few show too little of their range to be read one by one.
# Of held-out simulations that are taken for the other model, over the number that it expects.
_EXCESS_OF_MISTAKES, _STANDARD_ERRORS = 1.25, 3.0


class Sample(NamedTuple):
    """One model's successful simulations."""

    inputs: Array  # (n, i): θ, on about a unit scale
    rows: Array  # (m,): those whose values are kept
    values: Array  # (m, width)


class TailOdds(NamedTuple):
    """The logarithm of the first model's mean likelihood over the second's."""

    log_odds: float
    is_sound: bool  # Whether its odds were not too sure on held-out simulations.


class _Density(NamedTuple):
    """Log densities at points: of the data, and of each held-out simulation at one point."""

    of_data: Callable[[Array], Array]
    of_tests: Callable[[Array], Array]  # It takes the rows whose points those are.


def tail_odds(
    pair: tuple[Sample, Sample],
    observed: Array,
    shapes: Sequence[tuple[int, ...]] | None,
    seed: SeedSequence,
) -> TailOdds | None:
    """Compare at the ``(width,)`` observed values, or return None if no value varies.

    They are raw values from arrays of these ``shapes``, or with None they are statistics.
    """
    first, second = pair
    rng = stream(seed)
    is_first = np.arange(len(first.inputs) + len(second.inputs)) < len(first.inputs)
    points = np.column_stack([2.0 * is_first - 1, block_diag(first.inputs, second.inputs)])
    order = rng.permutation(len(first.rows) + len(second.rows))
    rows = np.append(first.rows, len(first.inputs) + second.rows)[order]
    values, labels = np.vstack([first.values, second.values])[order], is_first[rows]
    near = Near(points[rows], values, observed, _unchanged(points.shape[1]))
    tests = hold_out(np.ones(len(rows)), rng)
    are_few = len(observed) <= _FEW_VALUES and np.isfinite(values + observed).all()
    if shapes is None or are_few:
        density = _all_at_once(near, Training(near.features, tests, True, seed), rng)
    else:
        density = _value_by_value(near, shapes, tests, rng)
    if density is None:
        return None
    logs = density.of_data(points)
    of_first, of_second = (logsumexp(x) - np.log(len(x)) for x in (logs[is_first], logs[~is_first]))
    # Each held-out simulation is scored at its own θ, and at one of the other model.
    picks = [rng.choice(np.flatnonzero(marks), len(tests)) for marks in (~labels, labels)]
    log_odds = density.of_tests(tests) - density.of_tests(np.where(labels[tests], *picks))
    return TailOdds(float(of_first - of_second), _is_calibrated(log_odds))


def _value_by_value(
    near: Near, shapes: Sequence[tuple[int, ...]], tests: Array, rng: Generator
) -> _Density | None:
    rows = np.arange(len(near.points))
    raw = Flattened(shapes, near.observed, near.points, near.values.__getitem__)
    effort = Effort(_TRAINING_STEPS, np.ones(len(rows)))
    learned = fit_values(raw, rows, np.isin(rows, tests), [], near.features, effort, rng)
    if learned is None:
        return None
    likelihood, values = learned.likelihood, learned.values
    return _Density(
        likelihood, lambda at: likelihood.density(values, tests[:, None], near.points[at])[:, 0]
    )


def _all_at_once(near: Near, training: Training, rng: Generator) -> _Density | None:
    near = near.varying()
    if not len(near.observed):
        return None
    learned = fit_mixture(near.points, near.whole(rng), training)
    return _Density(learned.likelihood, lambda at: learned.log_densities(training.held_out, at))


def _unchanged(q: int) -> Features:
    """Show q coordinates to the density as they are."""
    same = Warp(np.zeros(q, bool), np.zeros(q), np.ones(q), np.zeros(q), np.ones(q))
    return Features(same, same, np.eye(q), np.empty((0, 2)), np.empty((0, q)), np.eye(q))


def _is_calibrated(log_odds: Array) -> bool:
    """Tell whether log odds in favour of the truth are wrong no more often than they imply."""
    expected = expit(-np.abs(log_odds)).sum()
    allowed = _EXCESS_OF_MISTAKES * expected + _STANDARD_ERRORS * np.sqrt(expected + 1)
    return bool(np.count_nonzero(log_odds < 0) <= allowed)
