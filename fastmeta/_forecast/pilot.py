"""Measuring a learning curve within a pilot sample.

A shuffle of the pilot is read as a ring. A split trains on an arc and tests on the rest, and ten
evenly spaced starts use every sample equally, so that the samples' own noise hardly bends the
curve. At the largest size this is ten-fold cross-validation. With groups, whole groups are
shuffled, and the rest of a group that the arc ends in is left out.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._base.containers import as_array
from fastmeta._base.memory import require_memory
from fastmeta._forecast.learners import Learner
from fastmeta._runs.blocks import Block, Runner
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

N_FOLDS = 10
_N_SIZES = 8
_NEEDED_SIZES = 4  # The largest. A learner may refuse the others as too few samples.
_MIN_PILOT = 30
_MAX_RANGE = 100
_MIN_GROUPS = 3


class Measured(NamedTuple):
    """Mean errors at each size, and the standard error of the test error at the largest."""

    sizes: Array
    test: Array
    training: Array
    standard_error: float


def as_groups(groups: Any, n: int) -> Array:
    """Number the groups of ``n`` rows from 0."""
    labels = as_array(groups)
    if labels.shape != (n,):
        raise ValueError(f"groups must have the shape ({n},), but has {labels.shape}.")
    if np.any(labels != labels):
        raise ValueError("groups has missing values. Give each row a group.")
    numbers = np.unique(labels, return_inverse=True)[1]
    if numbers.max() + 1 < _MIN_GROUPS:
        raise ValueError(
            f"groups has {numbers.max() + 1} different values, and needs {_MIN_GROUPS}."
        )
    return numbers


def measure(
    learner: Learner, groups: Array | None, n_repeats: int, seed: SeedSequence, runner: Runner
) -> Measured:
    """Fit the learner at each size on each split."""
    sizes = _choose_sizes(learner, groups)
    work = functools.partial(_run_splits, learner, groups, sizes, seed)
    shape, size = (n_repeats * N_FOLDS * len(sizes), 2), len(sizes) if learner.threaded else 1
    require_memory(2 * shape[0], "So many repeats", "Lower n_repeats.")
    rows = runner.fill("fits", work, shape, size, threaded=learner.threaded)
    errors = rows.reshape(n_repeats, N_FOLDS, len(sizes), 2)
    fitted = np.isfinite(errors).all(axis=(0, 1, 3))
    test, training = errors[:, :, fitted].mean(axis=(0, 1)).T
    variance = errors[:, :, -1, 0].var(axis=1, ddof=1).mean()
    n_tests = N_FOLDS if groups is None else min(N_FOLDS, groups.max() + 1)
    return Measured(sizes[fitted], test, training, float(np.sqrt(variance / n_tests)))


def _choose_sizes(learner: Learner, groups: Array | None) -> Array:
    n, k = learner.n_samples, learner.n_units
    needed = max(_MIN_PILOT, 4 * k)
    if n < needed:
        per_unit = f", which is 4 for each of the {k} units" if needed > _MIN_PILOT else ""
        raise ValueError(f"The pilot has {n} samples. A forecast needs {needed} or more{per_unit}.")
    counts = np.ones(n, int) if groups is None else np.sort(np.bincount(groups))
    largest = int(counts[: len(counts) - -(-len(counts) // N_FOLDS)].sum())
    if largest < 2 * needed // 3:
        raise ValueError(f"Without its largest groups the pilot has only {largest} samples.")
    n_classes = 0 if learner.classes is None else int(learner.classes.max()) + 1
    smallest = 2 * k if k > 1 else min(max(10, 2 * n_classes), largest // 3)
    sizes = np.geomspace(max(smallest, largest / _MAX_RANGE), largest, _N_SIZES)
    return np.unique(sizes.round().astype(int))


def _shuffle(n: int, classes: Array | None, rng: Generator) -> Array:
    """Order the rows at random, with each class spread evenly round the ring."""
    order = rng.permutation(n)
    if classes is None:
        return order
    order = order[np.argsort(classes[order], kind="stable")]
    counts, members = np.bincount(classes), classes[order]
    ranks = np.arange(n) - (np.cumsum(counts) - counts)[members]
    places = (ranks + rng.random(len(counts))[members]) / counts[members]
    return order[np.argsort(places, kind="stable")]


def _split_rows(
    learner: Learner, size: int, largest: int, split: int, seed: SeedSequence
) -> list[Array]:
    (repeat, fold), n = divmod(split, N_FOLDS), learner.n_samples
    ring = _shuffle(n, learner.classes, stream(seed, "shuffle", repeat))
    ring = np.roll(ring, -(fold * n // N_FOLDS))
    if learner.classes is not None:
        # Small sets with perfectly even classes would flatter the learner.
        stream(seed, "unstratify", split).shuffle(ring[:largest])
    return np.split(ring, [size])


def _split_groups(groups: Array, size: int, split: int, seed: SeedSequence) -> list[Array]:
    (repeat, fold), count = divmod(split, N_FOLDS), groups.max() + 1
    rng = stream(seed, "shuffle", repeat)
    places = (rng.permutation(count) - fold * count // N_FOLDS)[groups] % count
    train = np.lexsort([rng.random(len(groups)), places])[:size]
    return [train, np.flatnonzero(places > places[train[-1]])]


def _run_splits(
    learner: Learner,
    groups: Array | None,
    sizes: Array,
    seed: SeedSequence,
    block: Block,
    stop: Array,
) -> Array:
    n, rows = learner.n_samples, np.full((block.size, 2), np.nan)
    for row, task in zip(rows, range(*block), strict=True):
        if stop[0]:
            break
        split, rank = divmod(task, len(sizes))
        if groups is None:
            train, test = _split_rows(learner, sizes[rank], sizes[-1], split, seed)
        else:
            train, test = _split_groups(groups, sizes[rank], split, seed)
        try:
            row[:] = learner.errors(train, test, stream(seed, "fit", task))
            if not np.isfinite(row).all():
                raise ValueError(f"The learner's test and training errors were {row}.")
        except ValueError as error:
            if rank >= len(sizes) - _NEEDED_SIZES:
                error.add_note(f"forecast was fitting the learner on {len(train)} of {n} samples.")
                raise
    return rows
