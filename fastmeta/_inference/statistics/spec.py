"""From a user's ``statistics=`` to the kinds that compute them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmeta._base.checks import require_choice
from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.statistics.kinds import (
    FAMILIES,
    Family,
    Joined,
    Length,
    Raw,
    Statistics,
    Targets,
    members_of,
)
from fastmeta._inference.statistics.moments import MomentStatistics
from fastmeta._inference.statistics.user import UserStatistics
from fastmeta._kernels.compile import Array

Entry = str | Callable[[Any], Any]
StatisticsSpec = Entry | Sequence[Entry]

MAX_STATISTICS = 2_000
BUILT_IN = ("raw", "moments", *FAMILIES)


def entries_of(spec: StatisticsSpec) -> tuple[Entry, ...]:
    """List the families and functions that a choice joins."""
    return tuple(spec) if isinstance(spec, list | tuple) else (spec,)  # type: ignore[return-value]


def check_statistics(spec: Any) -> StatisticsSpec:
    """Check a user's choice, and return it in a form that cannot change."""
    several = isinstance(spec, list | tuple)
    if several and not spec:
        raise ValueError("statistics is an empty list. Name a family or a function.")
    for entry in entries_of(spec):
        if not callable(entry):
            choices = ["auto"] * (not several) + list(BUILT_IN)
            require_choice(entry, "statistics, unless it is a function,", choices)
    return tuple(spec) if several else spec


def newest_revision(name: str) -> int:
    """Return the last revision of built-in statistics, or 0 for a name that is not known."""
    return (
        len(FAMILIES[name].revisions) if name in FAMILIES else int(name in (*BUILT_IN, "targets"))
    )


def built_in(name: str, layout: Layout, revision: int | None = None) -> Statistics:
    """Fit a family to a layout."""
    if name == "raw":
        if layout.sized:
            raise ShapeError("Raw statistics need data sets of one length, but size is a range.")
        return Raw(layout)
    if name == "targets":
        return Targets(layout)
    if name == "moments":
        return MomentStatistics.of(layout, MAX_STATISTICS - layout.sized)
    if layout.width > (most := FAMILIES[name].max_columns):
        raise ShapeError(
            f"The {name!r} statistics serve up to {most} columns, but the data have "
            f"{layout.width:,}. Rows must be observations. Or pass a function as statistics=."
        )
    return Family(name, layout, revision or newest_revision(name))


def join(members: Sequence[Statistics], layout: Layout) -> Statistics:
    """Put statistics side by side, followed by the length where that varies."""
    members = [*members, Length()] if layout.sized else members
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
    if spec == "auto" and layout.n_inputs:
        spec = "moments"
    if spec == "auto":
        names = [
            name
            for name, family in FAMILIES.items()
            if layout.width <= family.max_columns and layout.max_rows >= family.min_rows_for_auto
        ]
        if layout.sized:
            names = names or ["iid"]
        elif Raw(layout).width <= MAX_STATISTICS or not names:
            names.insert(0, "raw")
        return [join([built_in(name, layout)], layout) for name in names]
    members = [
        UserStatistics.bind(entry, layout, example) if callable(entry) else built_in(entry, layout)
        for entry in entries_of(spec)
    ]
    failed = any(isinstance(m, UserStatistics) and not np.isfinite(m.values).any() for m in members)
    return [] if failed else [join(members, layout)]


def with_functions(statistics: Statistics, layout: Layout, spec: StatisticsSpec) -> Statistics:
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
