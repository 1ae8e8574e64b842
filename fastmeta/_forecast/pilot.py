"""Measuring a learning curve within a pilot sample.

A shuffle of the pilot is read as a ring. A split trains on an arc and tests on the rest, and ten
evenly spaced starts use every sample equally, so that the samples' own noise hardly bends the
curve. At the largest size this is ten-fold cross-validation.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._forecast.learners import Learner
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Block, Runner
from fastmeta._runs.seeds import stream

N_FOLDS = 10
_N_SIZES = 8
_NEEDED_SIZES = 4  # The largest. A learner may refuse the others as too few samples.
_MIN_PILOT = 30
_MAX_RANGE = 100


class Measured(NamedTuple):
    """Mean errors at each size, and the standard error of the test error at the largest."""

    sizes: Array
    test: Array
    training: Array
    standard_error: float


def measure(learner: Learner, n_repeats: int, seed: SeedSequence, runner: Runner) -> Measured:
    """Fit the learner at each size on each split."""
    sizes = _choose_sizes(learner)
    work = functools.partial(_run_splits, learner, sizes, seed)
    shape, size = (n_repeats * N_FOLDS * len(sizes), 2), len(sizes) if learner.threaded else 1
    rows = runner.fill("fits", work, shape, size, threaded=learner.threaded)
    errors = rows.reshape(n_repeats, N_FOLDS, len(sizes), 2)
    fitted = np.isfinite(errors).all(axis=(0, 1, 3))
    test, training = errors[:, :, fitted].mean(axis=(0, 1)).T
    variance = errors[:, :, -1, 0].var(axis=1, ddof=1).mean()
    return Measured(sizes[fitted], test, training, float(np.sqrt(variance / N_FOLDS)))


def _choose_sizes(learner: Learner) -> Array:
    n, k = learner.n_samples, learner.n_units
    needed = max(_MIN_PILOT, 4 * k)
    if n < needed:
        per_unit = f", which is 4 for each of the {k} units" if needed > _MIN_PILOT else ""
        raise ValueError(f"The pilot has {n} samples. A forecast needs {needed} or more{per_unit}.")
    largest = n - -(-n // N_FOLDS)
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


def _run_splits(
    learner: Learner, sizes: Array, seed: SeedSequence, block: Block, stop: Array
) -> Array:
    n, rows = learner.n_samples, np.full((block.size, 2), np.nan)
    for row, task in zip(rows, range(*block), strict=True):
        if stop[0]:
            break
        split, rank = divmod(task, len(sizes))
        repeat, fold = divmod(split, N_FOLDS)
        ring = _shuffle(n, learner.classes, stream(seed, "shuffle", repeat))
        ring = np.roll(ring, -(fold * n // N_FOLDS))
        if learner.classes is not None:
            # Small sets with perfectly even classes would flatter the learner.
            stream(seed, "unstratify", split).shuffle(ring[: sizes[-1]])
        train, test = np.split(ring, [sizes[rank]])
        try:
            row[:] = learner.errors(train, test, stream(seed, "fit", task))
            if not np.isfinite(row).all():
                raise ValueError(f"The learner's test and training errors were {row}.")
        except ValueError as error:
            if rank >= len(sizes) - _NEEDED_SIZES:
                error.add_note(f"forecast was fitting the learner on {len(train)} of {n} samples.")
                raise
    return rows
