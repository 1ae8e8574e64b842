"""From a user's ``statistics=`` to the kinds that compute them."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.statistics_spec import StatisticsSpec, entries_of
from fastmeta._inference.summaries.fixed.auto import (
    is_narrow,
    options_for_arrays,
    options_for_table,
)
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in
from fastmeta._inference.summaries.fixed.kinds import (
    Joined,
    Length,
    Statistics,
    members_of,
)
from fastmeta._inference.summaries.fixed.of_arrays import groups_of, suited, with_means
from fastmeta._inference.summaries.fixed.user import UserStatistics
from fastmeta._typing import Array


def join(members: Sequence[Statistics], layout: Layout) -> Statistics:
    """Put statistics side by side, followed by the length where that varies."""
    members = [*members, Length(layout)] if layout.sized else members
    joined = members[0] if len(members) == 1 else Joined(tuple(members))
    if joined.width > MAX_STATISTICS:
        raise ShapeError(
            f"There are {joined.width:,} statistics, and the limit is {MAX_STATISTICS:,}. "
            "Pass a function as statistics= that summarises a data set in fewer numbers."
        )
    return joined


def bind_statistics(spec: StatisticsSpec, layout: Layout, example: Array) -> list[Statistics]:
    """Fit a choice to a layout. ``"auto"`` gives several candidates, from the simplest on.

    There are none if a user's function gives nothing finite for the packed example.
    """
    if (functions := bind_functions(spec, layout, example)) is None:
        return []
    if not layout.is_table:
        places = places_of_families(spec, layout)
        free = places.pop("auto", [])
        named = [
            suited(name, layout, group, auto=False)
            for name, wanted_for in places.items()
            for group in groups_of(layout, wanted_for)
        ]
        if not free:
            return [join([*with_means(named), *functions], layout)]
        options = options_for_arrays(layout, free, named, functions)
    elif spec == "auto":
        options = options_for_table(layout)
    else:
        bound = iter(functions)
        members = [next(bound) if callable(x) else built_in(x, layout) for x in entries_of(spec)]
        return [join(members, layout)]
    distinct = [members for i, members in enumerate(options) if members not in options[:i]]
    narrow = [members for members in distinct if is_narrow(members, layout)]
    # Only statistics that the user named can leave none, and then `join` says so.
    return [join(members, layout) for members in narrow or distinct[-1:]]


def bind_functions(spec: StatisticsSpec, layout: Layout, example: Array) -> list[Statistics] | None:
    """Check a choice's keys, and bind its functions. None means that one gave nothing finite."""
    if isinstance(spec, Mapping):
        keys = [array.key for array in layout.arrays if array.key]
        unknown = sorted(set(spec) - set(keys))
        if unknown or not keys:
            has = f"only {keys}" if keys else "no dict"
            key = unknown[0] if unknown else ""
            raise ShapeError(f"statistics has the key {key!r}, but the data have {has}.")
    functions = [UserStatistics.bind(x, layout, example) for x in entries_of(spec) if callable(x)]
    if any(not np.isfinite(function.values).any() for function in functions):
        return None
    for function in functions if layout.missing.share else ():
        gapped = example.copy()
        gapped[-1, -1] = np.nan
        if not np.isfinite(UserStatistics.bind(function.function, layout, gapped).values).all():
            raise ShapeError(
                f"With missing={layout.missing.share} the function {function.name} gets data with "
                "gaps, but it gives NaN for them. Write it with np.nanmean and the like."
            )
    return [*functions]


def places_of_families(spec: StatisticsSpec, layout: Layout) -> dict[str, list[int]]:
    """List the arrays that each family is wanted for. One that a dict leaves out gets "auto"."""
    places: dict[str, list[int]] = {}
    for i, array in enumerate(layout.arrays):
        for entry in entries_of(spec.get(array.key, "auto") if isinstance(spec, Mapping) else spec):
            if isinstance(entry, str):
                places.setdefault(entry, []).append(i)
    return places


def with_functions(statistics: Statistics, layout: Layout, spec: StatisticsSpec) -> Statistics:
    """Put a user's functions in the places of those that made earlier statistics, if they agree."""
    functions = [entry for entry in entries_of(spec) if callable(entry)]
    members = members_of(statistics)
    places = [(i, member) for i, member in enumerate(members) if isinstance(member, UserStatistics)]
    if len(functions) != len(places):
        raise ValueError(
            f"The simulations were summarised by {statistics.name!r}, with {len(places)} "
            f"functions of your own, but {len(functions)} were given."
        )
    for function, (i, saved) in zip(functions, places, strict=True):
        bound = members[i] = UserStatistics.bind(function, layout, saved.example)
        if bound.width != saved.width or not np.allclose(
            bound.values, saved.values, rtol=1e-6, atol=1e-12, equal_nan=True
        ):
            raise ValueError(
                f"The function {bound.name} does not give the statistics that "
                f"{saved.name} gave in training."
            )
    return join(members, layout)
