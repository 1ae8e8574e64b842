"""From a user's ``statistics=`` to the kinds that compute them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.model.statistics_spec import StatisticsSpec, entries_of
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in, names_for_auto
from fastmeta._inference.summaries.fixed.kinds import (
    FAMILIES,
    Joined,
    Length,
    Statistics,
    members_of,
)
from fastmeta._inference.summaries.fixed.of_arrays import groups_of, suited, with_means
from fastmeta._inference.summaries.fixed.user import UserStatistics
from fastmeta._typing import Array

Bind = Callable[[StatisticsSpec, AnyLayout, Array], list[Statistics]]


def join(members: Sequence[Statistics], layout: AnyLayout) -> Statistics:
    """Put statistics side by side, followed by the length where that varies."""
    members = [*members, Length(isinstance(layout, NamedLayout))] if layout.sized else members
    joined = members[0] if len(members) == 1 else Joined(tuple(members))
    if joined.width > MAX_STATISTICS:
        raise ShapeError(
            f"There are {joined.width:,} statistics, and the limit is {MAX_STATISTICS:,}. "
            "Pass a function as statistics= that summarises a data set in fewer numbers."
        )
    return joined


def bind_statistics(spec: StatisticsSpec, layout: AnyLayout, example: Array) -> list[Statistics]:
    """Fit a choice to a layout. ``"auto"`` gives several candidates, from the simplest on.

    There are none if a user's function gives nothing finite for the packed example.
    """
    if (functions := bind_functions(spec, layout, example)) is None:
        return []
    if isinstance(layout, NamedLayout):
        options = [_of_arrays(spec, layout, name) for name in ("raw", *FAMILIES, "moments")]
        distinct = [own + functions for i, own in enumerate(options) if own not in options[:i]]
        narrow = [own for own in distinct if sum(x.width for x in own) < MAX_STATISTICS]
        return [join(own, layout) for own in narrow or distinct[:1]]
    if spec == "auto":
        names = ["moments"] if layout.n_inputs else names_for_auto(layout)
        return [join([built_in(name, layout)], layout) for name in names]
    bound = iter(functions)
    members = [next(bound) if callable(x) else built_in(x, layout) for x in entries_of(spec)]
    return [join(members, layout)]


def bind_functions(
    spec: StatisticsSpec, layout: AnyLayout, example: Array
) -> list[Statistics] | None:
    """Check a choice's keys, and bind its functions. None means that one gave nothing finite."""
    if isinstance(spec, Mapping):
        keys = [key for side in getattr(layout, "keys", ()) for key in side if key]
        for key in sorted(set(spec) - set(keys)) or ([""] if not keys else []):
            has = f"only {keys}" if keys else "no dict"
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


def places_of_families(spec: StatisticsSpec, layout: NamedLayout) -> dict[str, list[int]]:
    """List the arrays that each family is wanted for. One that a dict leaves out gets "auto"."""
    places: dict[str, list[int]] = {}
    for i, array in enumerate(layout.arrays):
        for entry in entries_of(spec.get(array.key, "auto") if isinstance(spec, Mapping) else spec):
            if isinstance(entry, str):
                places.setdefault(entry, []).append(i)
    return places


def _of_arrays(spec: StatisticsSpec, layout: NamedLayout, for_auto: str) -> list[Statistics]:
    members = [
        suited(for_auto if name == "auto" else name, layout, group, auto=name == "auto")
        for name, own in places_of_families(spec, layout).items()
        for group in groups_of(layout, own)
    ]
    return [*with_means(members)]


def with_functions(statistics: Statistics, layout: AnyLayout, spec: StatisticsSpec) -> Statistics:
    """Put a user's functions in the places of those that made earlier statistics, if they agree."""
    functions, members = (
        [entry for entry in entries_of(spec) if callable(entry)],
        members_of(statistics),
    )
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
