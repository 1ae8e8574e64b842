"""Checking a user's data, and turning them into statistics."""

import dataclasses
from typing import Any

import numpy as np

from fastmeta._base.checks import require_finite
from fastmeta._base.containers import labels_of
from fastmeta._base.errors import MissingDataWarning, ShapeError, warn
from fastmeta._inference.data.layout import Layout, is_block
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.statistics.kinds import Family, Statistics, as_summaries, members_of
from fastmeta._inference.statistics.moments import MomentStatistics
from fastmeta._kernels.compile import Array


def summarise_observed(
    data: Any, layout: Layout, statistics: Statistics, *, many: bool, warns: bool
) -> Summaries:
    """Return the statistics of one data set, or of many. ``warns`` is of other lengths."""
    stack = _checked(data, layout, statistics, many)
    strays = (stack.lengths < layout.min_rows) | (stack.lengths > layout.max_rows)
    if warns and strays.any():
        warn(
            f"The data's length differs from the model's, {layout.describe()}. The mean still "
            "serves, but the sd, the intervals and the fit p-value are those of the model's size. "
            "For calibrated ones, train with size=(low, high) around the data's length.",
            UserWarning,
        )
    table = stack.summarise(statistics) if len(stack) else np.empty((0, statistics.width))
    require_finite(table if many else table[0], "The statistics of the data")
    return as_summaries(statistics, np.require(table, requirements=["C", "W"]))


def pack_observed(data: Any, layout: Layout, statistics: Statistics) -> Array:
    """Check one data set, and return it as ``(rows, columns)``."""
    return _checked(data, layout, statistics, many=False).rows


def _checked(data: Any, layout: Layout, statistics: Statistics, many: bool) -> Stack:
    """Check one data set, or many. The moments of supervised data serve any length."""
    flat = many and len(getattr(data, "shape", ())) == 1 and not labels_of(data)[1:]
    if flat and layout.max_rows > 1 and is_block(data):
        raise ShapeError("datasets needs a leading axis over data sets. For one, use estimate.")
    any_length = layout.n_inputs > 0 and all(
        isinstance(m, MomentStatistics) for m in members_of(statistics)
    )
    independent = any(
        isinstance(m, Family) and m.name == "iid" for m in members_of(statistics)
    ) and not any(m.name in ("raw", "series") for m in members_of(statistics))
    # Gaps may shorten a sample into the range, so its length is checked once they are gone.
    loose = (
        dataclasses.replace(layout, min_rows=1, max_rows=2**62, shown=layout.describe())
        if independent or any_length
        else layout
    )
    if many:
        stack = loose.stack(data, "datasets")
    else:
        stack = Stack.of([loose.pack(data, "data")], layout.width)
    finite = np.isfinite(stack.rows).all()
    if independent:
        stack = _without_gaps(stack, layout, many, finite)
    if not finite:
        for i in np.flatnonzero(stack.count(np.asarray(~np.isfinite(stack.rows).all(axis=1))))[:1]:
            values = stack[i] if layout.width > 1 else stack[i][:, 0]
            require_finite(values, f"datasets[{i}]" if many else "data")
    return stack


def _without_gaps(stack: Stack, layout: Layout, many: bool, finite: np.bool_) -> Stack:
    gaps = np.zeros(0, bool) if finite else np.asarray(np.isnan(stack.rows).any(axis=1))
    counts = np.zeros(len(stack), int) if finite else stack.count(gaps)
    lengths = stack.lengths - counts
    for i in np.flatnonzero((lengths < layout.min_rows) | (lengths > layout.max_rows))[:1]:
        name, n_gaps = f"datasets[{i}]" if many else "data", counts[i]
        raise ShapeError(
            f"{name} has {lengths[i]:,} rows"
            + f" once {n_gaps:,} with NaN are left out" * bool(n_gaps)
            + f", but the model's data sets have shape {layout.describe()}. A Model with "
            "size=(low, high) serves every length in that range."
        )
    if not gaps.any():
        return stack
    where = f" of {np.count_nonzero(counts):,} data sets" * many
    warn(
        f"{gaps.sum():,} rows with NaN were left out{where}. "
        "That is right only if they are missing at random.",
        MissingDataWarning,
    )
    return Stack(stack.rows[~gaps], lengths)
