"""Checking a user's data, and turning them into statistics."""

import dataclasses
from typing import Any

import numpy as np

from fastmeta._base.checks import require_finite
from fastmeta._base.containers import Labels, labels_of
from fastmeta._base.errors import MissingDataWarning, ShapeError, warn
from fastmeta._inference.data.counts import warn_of_non_counts
from fastmeta._inference.data.finding import is_block
from fastmeta._inference.data.layout import FOR_OTHER_LENGTHS, Layout
from fastmeta._inference.data.ordering import OUT_OF_ORDER
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.summaries.fixed.kinds import Family, Statistics, core_of, members_of
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._inference.summaries.fixed.of_arrays import OfArrays
from fastmeta._typing import Array

# Data that lose values at the greatest share of training pass this many binomial sds above it
# less than once in a hundred.
_SDS_OF_TOO_MANY_GAPS = 2.5
_FOR_GAPS = (
    "For gaps, use fit, or train a Model with missing=0.3, the greatest share that may be missing. "
    'If the simulator itself gives NaN, as for a time-out, use missing="simulated".'
)


def summarise_observed(stack: Stack, statistics: Statistics, *, many: bool) -> Array:
    """Return the ``(n, d)`` statistics of what `read_observed` gave."""
    table = stack.summarise(statistics) if len(stack) else np.empty((0, statistics.width))
    require_finite(table if many else table[0], "The statistics of the data")
    return table if table.flags.carray else table.copy()


def other_length_in(stack: Stack, layout: Layout) -> int:
    """Return the length of a table that is outside the layout's range, or 0 if none is."""
    least, most = stack.extremes
    if not layout.is_table or (layout.min_rows <= least and most <= layout.max_rows):
        return 0
    return int(least if least < layout.min_rows else most)


def read_observed(data: Any, layout: Layout, statistics: Statistics, *, many: bool) -> Stack:
    """Check one data set, or many, for an estimator."""
    members = members_of(statistics)
    # These statistics are the same in any order, so dates out of order deserve no warning.
    warned: set[Labels] = {OUT_OF_ORDER} if all(map(_is_iid, members)) else set()
    samples = _samples_among(members, layout)
    # Gaps may shorten a sample into the range, so its length is checked once they are gone.
    places = [place for sample in samples for place in sample]
    lenient = layout.of_any_length(places) if places else _lenient(layout, statistics)
    stack = _packed(data, lenient, many, warned)
    warn_of_non_counts(layout, stack, many)
    finite = np.count_nonzero(np.isfinite(stack.rows)) == stack.rows.size
    is_sound_table = finite and layout.is_table and not other_length_in(stack, layout)
    if samples and not is_sound_table:
        stack = _without_gaps(stack, layout, samples, many)
    if not finite or layout.missing.places:
        _check_gaps(stack, layout, many, allowed=bool(layout.missing))
        _compare_gaps(stack, layout, many)
    return stack


def read_with_gaps(data: Any, layout: Layout, statistics: Statistics | None) -> Array:
    """Check one data set whose gaps the simulations can be given, and return it packed."""
    lenient = _lenient(layout, statistics) if statistics else layout
    stack = _packed(data, lenient, many=False, warned=set())
    _check_gaps(stack, layout, many=False, allowed=True)
    warn_of_non_counts(layout, stack, many=False)
    return stack.rows


def layout_like(layout: Layout, packed: Array) -> Layout:
    """Return the layout of simulations with the length and the gaps of a packed data set."""
    missing = layout.missing.like(packed)
    for array, table in zip(layout.arrays, layout.split(packed), strict=True):
        if missing.places and array.length == "random" and np.isnan(table).any():
            raise ValueError(
                f"The {array.name} has NaN and a random length, so simulations cannot be given "
                'its gaps. Simulate them, with missing="simulated", or leave them out.'
            )
    return dataclasses.replace(layout.of_length(layout.length_of(packed)), missing=missing)


def _name(index: int | np.integer, many: bool) -> str:
    return f"datasets[{index}]" if many else "data"


def _is_iid(member: Statistics) -> bool:
    core = core_of(member)
    return isinstance(core, Family) and core.name == "iid"


def _lenient(layout: Layout, statistics: Statistics) -> Layout:
    """Let the moments of inputs and targets, which are means over rows, take any length."""
    if not layout.n_inputs or not layout.is_table:
        return layout
    are_moments = all(isinstance(core_of(x), MomentStatistics) for x in members_of(statistics))
    return layout.of_any_length() if are_moments else layout


def _packed(data: Any, layout: Layout, many: bool, warned: set[Labels]) -> Stack:
    if many:
        is_flat = len(getattr(data, "shape", ())) == 1 and not labels_of(data)[1:]
        if is_flat and layout.is_table and layout.max_rows > 1 and is_block(data):
            raise ShapeError("datasets needs a leading axis over data sets. For one, use estimate.")
        stack = layout.stack(data, "datasets", warned)
    else:
        stack = Stack.of([layout.pack(data, "data", warned)], layout.width)
    for place in range(layout.n_inputs, len(layout.arrays)) if layout.n_inputs else ():
        if (twin := layout.input_twin(place)) is not None:
            _require_a_row_per_input(stack, layout, place, twin, many)
    return stack


def _require_a_row_per_input(
    stack: Stack, layout: Layout, place: int, twin: int, many: bool
) -> None:
    arrays, stacks = layout.arrays, layout.split_stack(stack)
    found, wanted = (stacks[i].lengths // arrays[i].rows_per_step for i in (place, twin))
    if (found != wanted).any():
        i = np.argmax(found != wanted)
        raise ShapeError(
            f"In {_name(i, many)}, {arrays[place].name} has {found[i]} rows and "
            f"{arrays[twin].name} has {wanted[i]}, but simulations have as many of each."
        )


def _check_gaps(stack: Stack, layout: Layout, many: bool, allowed: bool) -> None:
    """Refuse infinities, gaps in the inputs, and gaps that are not allowed."""
    flaws = np.isinf(stack.rows) if allowed else ~np.isfinite(stack.rows)
    for i in np.flatnonzero(stack.count(np.asarray(flaws.any(axis=1)))):
        packed = np.where(np.isnan(stack[i]), 0, stack[i]) if allowed else stack[i]
        for array, table in zip(layout.arrays, layout.split(packed), strict=True):
            values = table if table.shape[1] > 1 else table[:, 0]
            try:
                require_finite(values, array.title_in(_name(i, many)))
            except ValueError as error:
                advice = f" {_FOR_GAPS}" if np.isnan(values).any() else ""
                raise ValueError(f"{error}{advice}") from None
    for i in np.flatnonzero(stack.count(np.asarray(np.isnan(stack.rows).any(axis=1)))):
        if layout.n_inputs and np.isnan(layout.inputs_of(stack[i])).any():
            raise ValueError(
                f"The inputs of {_name(i, many)} hold NaN. Only the outputs may have gaps."
            )
        if not many and not layout.missing.simulated:
            batch = Batch.of(stack[i])
            if np.isnan(batch.values[layout.outputs(batch)]).all():
                raise ValueError("data holds nothing but NaN.")


def _compare_gaps(stack: Stack, layout: Layout, many: bool) -> None:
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
        over = counts[:, 0] > expected + _SDS_OF_TOO_MANY_GAPS * np.sqrt(
            expected * (1 - missing.share)
        )
        if over.any():
            warn(
                f"{f'{over.sum():,} of the data sets have' if many else 'The data have'} more gaps "
                f"than training had, up to {(counts[over, 0] / counts[over, 1]).max():.0%} against "
                f"missing={missing.share}. Their intervals may be too short. Raise missing.",
                MissingDataWarning,
            )


def _samples_among(members: list[Statistics], layout: Layout) -> list[list[int]]:
    """Gather the arrays that are read as independent draws. Those of one length lose the same rows.

    Of an array of random length the count is data, so none of its rows may be left out.
    """
    if layout.missing:
        return []
    drawn: set[int] = set()
    ordered: set[int] = set()
    for member in members:
        places = member.group if isinstance(member, OfArrays) else range(len(layout.arrays))
        if _is_iid(member):
            drawn.update(places)
        elif core_of(member).name in ("raw", "series"):
            ordered.update(places)
    if not drawn:
        return []
    groups: dict[int | None, list[int]] = {}
    for i, array in enumerate(layout.arrays):
        if array.shape and array.length != "random":
            groups.setdefault(None if array.length == "size" else array.shape[0], []).append(i)
    return [group for group in groups.values() if (drawn - ordered).issuperset(group)]


def _without_gaps(stack: Stack, layout: Layout, samples: list[list[int]], many: bool) -> Stack:
    """Leave out the rows of these samples that have NaN, and check the lengths that remain."""
    stacks, n_dropped = layout.split_stack(stack), np.zeros(len(stack), int)
    for places in samples:
        steps = {place: layout.arrays[place].rows_per_step for place in places}
        lengths = np.array([stacks[place].lengths // steps[place] for place in places])
        for i in np.flatnonzero((lengths != lengths[0]).any(axis=0)):
            raise layout.unequal_lengths(_name(i, many), set(lengths[:, i].tolist()))
        gaps = np.zeros(lengths[0].sum(), bool)
        for place in places:
            gaps |= np.isnan(stacks[place].rows).any(axis=1).reshape(-1, steps[place]).any(axis=1)
        n_gaps = Stack(gaps, lengths[0]).count(gaps)
        n_left = lengths[0] - n_gaps
        low, high = layout.allowed_lengths(places[0])
        for i in np.flatnonzero((n_left < low) | (n_left > high)):
            raise _wrong_length(_name(i, many), n_left[i], n_gaps[i], layout)
        for place, step in steps.items():
            stacks[place] = Stack(stacks[place].rows[~gaps.repeat(step)], n_left * step)
        n_dropped += n_gaps
    if not n_dropped.any():
        return stack
    where = f" of {np.count_nonzero(n_dropped):,} data sets" if many else ""
    warn(
        f"{n_dropped.sum():,} rows with NaN were left out{where}. "
        "That is right only if they are missing at random.",
        MissingDataWarning,
    )
    return layout.join_stacks(stacks, "data")


def _wrong_length(name: str, length: int, n_gaps: int, layout: Layout) -> ShapeError:
    dropped = f" once {n_gaps:,} with NaN are left out" if n_gaps else ""
    advice = f"{FOR_OTHER_LENGTHS} {_FOR_GAPS}" if n_gaps else FOR_OTHER_LENGTHS
    return ShapeError(
        f"{name} has {length:,} rows{dropped}, but the model's data sets have shape "
        f"{layout.describe()}. {advice}"
    )
