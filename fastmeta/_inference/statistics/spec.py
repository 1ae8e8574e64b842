"""From a user's ``statistics=`` to the kinds that compute them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from fastmeta._base.checks import require_choice
from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.statistics.built_in import (
    BUILT_IN,
    MAX_STATISTICS,
    built_in,
    names_for_auto,
)
from fastmeta._inference.statistics.kinds import FAMILIES, Joined, Length, Statistics, members_of
from fastmeta._inference.statistics.of_arrays import groups_of, suited, with_means
from fastmeta._inference.statistics.user import UserStatistics
from fastmeta._kernels.compile import Array

Entry = str | Callable[[Any], Any]
StatisticsSpec = Entry | Sequence[Entry] | Mapping[str, Entry | Sequence[Entry]]
Bind = Callable[[StatisticsSpec, AnyLayout, Array], list[Statistics]]


class OfKey:
    """A user's function of one array, as a function of the whole data set."""

    def __init__(self, function: Callable[[Any], Any], key: str) -> None:
        self.function, self.key = function, key
        self.__name__ = f"{getattr(function, '__name__', type(function).__name__)} of {key}"

    def __call__(self, data: Any) -> Any:
        """Look among the outputs, and then among the inputs."""
        sides = data[::-1] if isinstance(data, tuple) else [data]
        return self.function(
            next(x for x in sides if isinstance(x, dict) and self.key in x)[self.key]
        )


def entries_of(spec: Any) -> tuple[Entry, ...]:
    """List the families and functions that a choice joins."""
    if isinstance(spec, Mapping):
        pairs = ((key, entry) for key in sorted(spec) for entry in entries_of(spec[key]))
        return tuple(OfKey(entry, key) if callable(entry) else entry for key, entry in pairs)
    return tuple(spec) if isinstance(spec, list | tuple) else (spec,)


def check_statistics(spec: Any, *, keyed: bool = True) -> StatisticsSpec:
    """Check a user's choice, and return a copy of it."""
    if isinstance(spec, Mapping):
        if not keyed or not all(isinstance(key, str) for key in spec):
            raise TypeError(f"statistics must map names to families or functions, not {spec!r}.")
        return {key: cast(Entry, check_statistics(own, keyed=False)) for key, own in spec.items()}
    several = isinstance(spec, list | tuple)
    if several and not spec:
        raise ValueError("statistics is an empty list. Name a family or a function.")
    for entry in entries_of(spec):
        if not callable(entry):
            choices = ["auto"] * (not several) + list(BUILT_IN)
            require_choice(entry, "statistics, unless it is a function,", choices)
    return tuple(spec) if several else spec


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
