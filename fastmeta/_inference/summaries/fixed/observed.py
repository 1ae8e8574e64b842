"""Checking a user's data, and turning them into statistics."""

import dataclasses
from typing import Any

import numpy as np

from fastmeta._base.checks import require_finite
from fastmeta._base.containers import Labels, labels_of
from fastmeta._base.errors import MissingDataWarning, ShapeError, warn
from fastmeta._inference.data.counts import has_counts, warn_of_non_counts
from fastmeta._inference.data.layout import FOR_OTHER_LENGTHS, Layout, is_block
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.data.ordering import OUT_OF_ORDER
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.summaries.fixed.kinds import (
    Family,
    Length,
    Statistics,
    core_of,
    members_of,
)
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._inference.summaries.fixed.of_arrays import OfArrays
from fastmeta._typing import Array

_FOR_GAPS = (
    "For gaps, use fit, or train a Model with missing=0.3, the greatest share that may be missing. "
    'If the simulator itself gives NaN, as for a time-out, use missing="simulated".'
)


def summarise_observed(stack: Stack, statistics: Statistics, *, many: bool) -> Array:
    """Return the ``(n, d)`` statistics of what `read_observed` gave."""
    table = stack.summarise(statistics) if len(stack) else np.empty((0, statistics.width))
    require_finite(table if many else table[0], "The statistics of the data")
    return table if table.flags.carray else table.copy()


def other_length_in(stack: Stack, layout: AnyLayout) -> int:
    """Return the length of a data set that is outside the layout's range, or 0 if none is."""
    if not (isinstance(layout, Layout) and _has_strays(stack, layout)):
        return 0
    least, most = stack.extremes
    return int(least if least < layout.min_rows else most)


def read_observed(data: Any, layout: AnyLayout, statistics: Statistics, *, many: bool) -> Stack:
    """Check one data set, or many, for an estimator."""
    members = members_of(statistics)
    if isinstance(layout, NamedLayout) and (samples := _samples_among(members, layout)):
        return _read_samples(data, layout, samples, many)
    independent = any(isinstance(m, Family) and m.name == "iid" for m in members) and not any(
        m.name in ("raw", "series") for m in members
    )
    # These statistics are the same in any order, so dates out of order deserve no warning.
    unordered = all(
        m.name == "iid" and isinstance(m, Family) for m in members if not isinstance(m, Length)
    )
    any_length = independent or _serves_any_length(layout, statistics)
    # Gaps may shorten a sample into the range, so its length is checked once they are gone.
    stack = _packed(data, layout, many, any_length, {OUT_OF_ORDER} if unordered else set())
    warn_of_non_counts(layout, stack, many)
    finite = np.count_nonzero(np.isfinite(stack.rows)) == stack.rows.size
    if independent and (not finite or _has_strays(stack, layout)):
        stack = _without_gaps(stack, layout, many, finite)
    if not finite or layout.missing.places:
        _check_gaps(stack, layout, many, allowed=bool(layout.missing))
        _compare_gaps(stack, layout, many)
    return stack


def read_with_gaps(data: Any, layout: AnyLayout, statistics: Statistics | None) -> Array:
    """Check one data set whose gaps the simulations can be given, and return it packed."""
    stack = _packed(
        data, layout, False, bool(statistics and _serves_any_length(layout, statistics)), set()
    )
    _check_gaps(stack, layout, many=False, allowed=True)
    warn_of_non_counts(layout, stack, many=False)
    return stack.rows


def layout_like(layout: AnyLayout, table: Array) -> AnyLayout:
    """Return the layout of simulations with the length and the gaps of a packed data set."""
    missing = layout.missing.like(table)
    if isinstance(layout, NamedLayout) and missing.places:
        for i, array in enumerate(layout.arrays):
            if array.length == "random" and np.isnan(layout.table(Batch.of(table), i).values).any():
                raise ValueError(
                    f"The {array.name} has NaN and a random length, so simulations cannot be given "
                    'its gaps. Simulate them, with missing="simulated", or leave them out.'
                )
    return dataclasses.replace(layout.of_length(layout.length_of(table)), missing=missing)


def _has_strays(stack: Stack, layout: AnyLayout) -> bool:
    least, most = stack.extremes
    return least < layout.min_rows or most > layout.max_rows


def _serves_any_length(layout: AnyLayout, statistics: Statistics) -> bool:
    return layout.n_inputs > 0 and all(
        isinstance(core_of(member), MomentStatistics) for member in members_of(statistics)
    )


def _packed(
    data: Any, layout: AnyLayout, many: bool, any_length: bool, warned: set[Labels]
) -> Stack:
    if isinstance(layout, Layout):
        flat = many and len(getattr(data, "shape", ())) == 1 and not labels_of(data)[1:]
        if flat and layout.max_rows > 1 and is_block(data):
            raise ShapeError("datasets needs a leading axis over data sets. For one, use estimate.")
        if any_length:
            layout = Layout(layout.parts, 1, 2**62, layout.describe())
    stack = (
        layout.stack(data, "datasets", warned)
        if many
        else Stack.of([layout.pack(data, "data", warned)], layout.width)
    )
    if isinstance(layout, NamedLayout):
        _require_a_row_per_input(stack, layout, many)
    return stack


def _require_a_row_per_input(stack: Stack, layout: NamedLayout, many: bool) -> None:
    for j, array in enumerate(layout.arrays):
        if (twin := layout.input_twin(j)) is not None:
            own, wanted = (stack.rows[stack.starts + 1 + k, 0].astype(int) for k in (j, twin))
            for i in np.flatnonzero(own * layout.arrays[twin].rows(1) != wanted * array.rows(1))[
                :1
            ]:
                raise ShapeError(
                    f"In {f'datasets[{i}]' if many else 'the data'}, {array.name} has {own[i]} "
                    f"rows and {array.twin} has {wanted[i]}, but simulations have as many of each."
                )


def _check_gaps(stack: Stack, layout: AnyLayout, many: bool, allowed: bool) -> None:
    """Refuse infinities, gaps in the inputs, and gaps that are not allowed."""
    flaws = np.isinf(stack.rows) if allowed else ~np.isfinite(stack.rows)
    for i in np.flatnonzero(stack.count(np.asarray(flaws.any(axis=1))))[:1]:
        name = f"datasets[{i}]" if many else "data"
        table = np.where(np.isnan(stack[i]), 0, stack[i]) if allowed else stack[i]
        tables = {name: table}
        if isinstance(layout, NamedLayout):
            parts = (layout.table(Batch.of(table), j).values[0] for j in range(len(layout.arrays)))
            tables = {
                f"{name}'s {x.name}": own for x, own in zip(layout.arrays, parts, strict=True)
            }
        for name, values in tables.items():
            try:
                require_finite(values if values.shape[1] > 1 else values[:, 0], name)
            except ValueError as error:
                raise ValueError(
                    f"{error} {_FOR_GAPS * bool(np.isnan(values).any())}".strip()
                ) from None
    for i in np.flatnonzero(stack.count(np.asarray(np.isnan(stack.rows).any(axis=1)))):
        name, batch = f"datasets[{i}]" if many else "data", Batch.of(stack[i])
        if layout.n_inputs and np.isnan(layout.inputs_of(stack[i])).any():
            raise ValueError(f"The inputs of {name} hold NaN. Only the outputs may have gaps.")
        if (
            not many
            and not layout.missing.simulated
            and np.isnan(batch.values[layout.outputs(batch)]).all()
        ):
            raise ValueError(f"{name} holds nothing but NaN.")


def _compare_gaps(stack: Stack, layout: AnyLayout, many: bool) -> None:
    """Check that the estimator has learned from gaps like these."""
    missing = layout.missing
    if missing.places and any(missing.like(stack[i]) != missing for i in range(len(stack))):
        raise ValueError(
            "This estimator was fitted to one data set, and serves only data with the same gaps. "
            f"{_FOR_GAPS}"
        )
    if missing.share and len(stack):
        counts = stack.summarise(
            lambda batch: np.stack([np.isnan(batch.values), layout.outputs(batch)], 1).sum((2, 3))
        )
        expected = missing.share * counts[:, 1]
        over = counts[:, 0] > expected + 2.5 * np.sqrt(expected * (1 - missing.share))
        if over.any():
            warn(
                f"{f'{over.sum():,} of the data sets have' if many else 'The data have'} more gaps "
                f"than training had, up to {(counts[over, 0] / counts[over, 1]).max():.0%} against "
                f"missing={missing.share}. Their intervals may be too short. Raise missing.",
                MissingDataWarning,
            )


def _without_gaps(stack: Stack, layout: AnyLayout, many: bool, finite: bool) -> Stack:
    gaps = np.zeros(0, bool) if finite else np.asarray(np.isnan(stack.rows).any(axis=1))
    counts = np.zeros(len(stack), int) if finite else stack.count(gaps)
    lengths = stack.lengths - counts
    for i in np.flatnonzero((lengths < layout.min_rows) | (lengths > layout.max_rows))[:1]:
        raise _wrong_length(f"datasets[{i}]" if many else "data", lengths[i], counts[i], layout)
    _warn_of_dropped(counts, many)
    return Stack(stack.rows[~gaps], lengths) if gaps.any() else stack


def _samples_among(members: list[Statistics], layout: NamedLayout) -> list[list[int]]:
    """Gather the arrays that are read as independent draws. Those of one length lose the same rows.

    Of an array of random length the count is data, so none of its rows may be left out.
    """
    if layout.missing:
        return []
    own = [member for member in members if isinstance(member, OfArrays)]
    drawn = {
        i for x in own if isinstance(x.inner, Family) and x.inner.name == "iid" for i in x.group
    }
    drawn -= {i for x in own if x.inner.name in ("raw", "series") for i in x.group}
    groups: dict[int, list[int]] = {}
    for i, array in enumerate(layout.arrays):
        if array.shape and array.length != "random":
            groups.setdefault(0 if array.length == "size" else array.shape[0], []).append(i)
    return [group for group in groups.values() if drawn.issuperset(group)]


def _read_samples(data: Any, layout: NamedLayout, samples: list[list[int]], many: bool) -> Stack:
    """Read named data, without the rows of these samples that have NaN."""
    arrays = list(layout.arrays)
    for i in (i for group in samples for i in group):
        arrays[i] = dataclasses.replace(arrays[i], length="random")
    loose = dataclasses.replace(layout, arrays=tuple(arrays))
    datasets, tables = layout.unstack(data, "datasets") if many else [data], []
    counts = np.zeros(len(datasets), int)
    warned: set[Labels] = set()
    as_given = []  # With all their rows, so that a message gives the place that the user sees.
    for j, each in enumerate(datasets):
        name = f"datasets[{j}]" if many else "data"
        values = loose.read(each, name, warned)
        if has_counts(layout):
            as_given.append(loose.join(values, name))
        for group in samples:
            if len(lengths := {len(values[i]) for i in group}) > 1:
                raise ShapeError(
                    f"{name} has arrays of {sorted(lengths)} rows, but the model's data sets have "
                    f"shape {layout.describe()}."
                )
            marks = [np.isnan(values[i]).any(axis=tuple(range(1, values[i].ndim))) for i in group]
            gaps, first = np.logical_or.reduce(marks), layout.arrays[group[0]]
            low, high = layout.min_rows, layout.max_rows
            low, high = (low, high) if first.length == "size" else first.shape[:1] * 2
            if not low <= len(gaps) - gaps.sum() <= high:
                raise _wrong_length(name, len(gaps) - gaps.sum(), gaps.sum(), layout)
            counts[j] += gaps.sum()
            for i in group:
                values[i] = values[i][~gaps]
        tables.append(layout.join(values, name))
    stack = Stack.of(tables, 1)
    _require_a_row_per_input(stack, layout, many)
    _check_gaps(stack, layout, many, allowed=False)
    _warn_of_dropped(counts, many)
    if as_given:
        warn_of_non_counts(loose, Stack.of(as_given, 1), many)
    return stack


def _wrong_length(name: str, length: int, n_gaps: int, layout: AnyLayout) -> ShapeError:
    return ShapeError(
        f"{name} has {length:,} rows"
        + f" once {n_gaps:,} with NaN are left out" * bool(n_gaps)
        + f", but the model's data sets have shape {layout.describe()}. {FOR_OTHER_LENGTHS}"
        + f" {_FOR_GAPS}" * bool(n_gaps)
    )


def _warn_of_dropped(counts: Array, many: bool) -> None:
    if counts.any():
        where = f" of {np.count_nonzero(counts):,} data sets" * many
        warn(
            f"{counts.sum():,} rows with NaN were left out{where}. "
            "That is right only if they are missing at random.",
            MissingDataWarning,
        )
