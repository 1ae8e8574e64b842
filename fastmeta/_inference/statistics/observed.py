"""Checking a user's data, and turning them into statistics."""

import dataclasses
from typing import Any

import numpy as np

from fastmeta._base.checks import require_finite
from fastmeta._base.errors import MissingDataWarning, ShapeError, warn
from fastmeta._inference.data.layout import Batch, Layout
from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.statistics.kinds import Family, Statistics, as_summaries, members_of
from fastmeta._inference.statistics.moments import MomentStatistics


def summarise_observed(
    data: Any, layout: Layout, statistics: Statistics, *, many: bool, warns: bool
) -> Summaries:
    """Return the statistics of one data set, or of many. ``warns`` is of other lengths."""
    if many and getattr(data, "ndim", 0) == 1 and data.dtype != object and layout.max_rows > 1:
        raise ShapeError("datasets needs a leading axis over data sets. For one, use estimate.")
    batch = pack_observed(data, layout, statistics, many=many)
    strays = (batch.lengths < layout.min_rows) | (batch.lengths > layout.max_rows)
    if warns and strays.any():
        warn(
            f"The data's length differs from the model's, {layout.describe()}. The mean still "
            "serves, but the sd, the intervals and the fit p-value are those of the model's size. "
            "For calibrated ones, train with size=(low, high) around the data's length.",
            UserWarning,
        )
    table = statistics(batch)
    require_finite(table if many else table[0], "The statistics of the data")
    return as_summaries(statistics, np.require(table, requirements=["C", "W"]))


def pack_observed(data: Any, layout: Layout, statistics: Statistics, *, many: bool) -> Batch:
    """Check one data set, or many. The moments of supervised data serve any length."""
    name = "datasets" if many else "data"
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
    batch = loose.batch(data, name) if many else loose.pad([loose.pack(data, name)])
    if independent:
        batch = _without_gaps(batch, layout, many)
    values = batch.values if layout.width > 1 else batch.values[..., 0]
    require_finite(values if many else values[0], name)
    return batch


def _without_gaps(batch: Batch, layout: Layout, many: bool) -> Batch:
    gaps = np.asarray(np.isnan(batch.values).any(axis=2))
    lengths = batch.lengths - gaps.sum(axis=1)
    for i in np.flatnonzero((lengths < layout.min_rows) | (lengths > layout.max_rows))[:1]:
        name, n_gaps = f"datasets[{i}]" if many else "data", gaps[i].sum()
        raise ShapeError(
            f"{name} has {lengths[i]:,} rows"
            + f" once {n_gaps:,} with NaN are left out" * bool(n_gaps)
            + f", but the model's data sets have shape {layout.describe()}. A Model with "
            "size=(low, high) serves every length in that range."
        )
    if not gaps.any():
        return batch
    where = f" of {gaps.any(axis=1).sum():,} data sets" * many
    warn(
        f"{gaps.sum():,} rows with NaN were left out{where}. "
        "That is right only if they are missing at random.",
        MissingDataWarning,
    )
    tables = [table[:n][~gap[:n]] for table, n, gap in zip(*batch, gaps, strict=True)]
    return layout.pad(tables)
