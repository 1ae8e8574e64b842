"""What ``"auto"`` offers for one data set: the families of `train`, and pooled ones for wide data.

No shape is refused. A candidate that is too wide, or too slow to compute, is left out.
"""

import math
from collections.abc import Sequence

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.summaries.fixed.binding import (
    bind_functions,
    bind_statistics,
    join,
    places_of_families,
)
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in, names_for_auto
from fastmeta._inference.summaries.fixed.kinds import FAMILIES, Statistics
from fastmeta._inference.summaries.fixed.of_arrays import (
    MAX_VALUES_TAKEN_RAW,
    OfArrays,
    groups_of,
    suited,
    table_layout,
    with_means,
)
from fastmeta._inference.summaries.fixed.pooled import Pooled, column_layout
from fastmeta._typing import Array

_LEAST_COLUMNS_TO_POOL = 9
_MAX_COLUMNS_FOR_MEANS = 256
# Past these, a family takes tens of milliseconds for each simulation.
_MAX_PRODUCTS_OF_PAIRS = 1 << 24
_MAX_VALUES_IN_A_POOLED_SERIES = 1 << 18


def bind_any_shape(spec: StatisticsSpec, layout: AnyLayout, example: Array) -> list[Statistics]:
    """Fit a choice to a layout as `bind_statistics` does, with more candidates for ``"auto"``."""
    if isinstance(layout, NamedLayout) and "auto" in places_of_families(spec, layout):
        functions = bind_functions(spec, layout, example)
        if functions is None:
            return []
        options = _options_for_arrays(spec, layout, functions)
    elif isinstance(layout, Layout) and spec == "auto":
        options = _options_for_table(layout)
    else:
        return bind_statistics(spec, layout, example)
    distinct = [own for i, own in enumerate(options) if own not in options[:i]]
    narrow = [own for own in distinct if _is_narrow(own, layout)]
    # Only statistics that the user named can leave none, and then `join` says so.
    return [join(own, layout) for own in narrow or distinct[-1:]]


def _options_for_table(layout: Layout) -> list[list[Statistics]]:
    names = ["moments"] if layout.n_inputs else _serving(layout)
    options = [[built_in(name, layout)] for name in names]
    is_served = any(_is_narrow(own, layout) for own in options)
    if not is_served or _is_wide(layout):
        options += [[Pooled.of(name, layout)] for name in _families_to_pool(layout)]
    if _needs_means(layout):
        options.append([Pooled.of("iid", layout), built_in("means", layout)])
    return options


def _options_for_arrays(
    spec: StatisticsSpec, layout: NamedLayout, functions: Sequence[Statistics]
) -> list[list[Statistics]]:
    places = places_of_families(spec, layout)
    free = places.pop("auto")
    named = [
        suited(name, layout, group, auto=False)
        for name, own in places.items()
        for group in groups_of(layout, own)
    ]
    outputs = [i for i in free if i >= layout.n_inputs]

    def option(family: str, pooled: Sequence[int] = ()) -> list[Statistics]:
        members, to_pool = [], list(pooled)
        for group in groups_of(layout, [i for i in free if i not in pooled]):
            if _serving(table_layout(layout, group)):
                members.append(suited(family, layout, group, auto=True))
            else:  # Inputs are the same in every simulation, so wide ones can be left out.
                to_pool += [i for i in group if i >= layout.n_inputs]
        members += [each for i in sorted(to_pool) for each in _pooled(family, layout, i)]
        return [*with_means(members + named), *functions]

    options = [option(family) for family in ("raw", *FAMILIES, "moments")]
    fits_a_family = _is_narrow(options[1], layout)
    if wide := [i for i in outputs if _is_wide_array(layout, i)]:
        options += [option(family, wide) for family in FAMILIES]
    if not fits_a_family:  # There are many arrays, so each gets less detail, or all are pooled.
        options += [
            [*(_in_brief(family, layout, i) for i in outputs), *named, *functions]
            for family in ("iid", "moments")
        ]
        if not named and not functions:
            options += [[Pooled.of(name, layout)] for name in _families_to_pool(layout)]
    return options


def _pooled(family: str, layout: NamedLayout, place: int) -> list[OfArrays]:
    table = table_layout(layout, [place])
    name = family if family in _families_to_pool(table) else "iid"
    members = [OfArrays(layout, (place,), Pooled.of(name, table))]
    if name == "iid" and _needs_means(table):
        members.append(OfArrays.of("means", layout, [place]))
    return members


def _in_brief(family: str, layout: NamedLayout, place: int) -> OfArrays:
    """Pool an array, unless its values are fewer than the statistics would be."""
    table = table_layout(layout, [place])
    pooled = Pooled.of(family, table)
    if not table.sized and table.max_rows * table.width <= pooled.width:
        return OfArrays.of("raw", layout, [place])
    return OfArrays(layout, (place,), pooled)


def _serving(table: Layout) -> list[str]:
    """List what `train` would try on a table, less what it would refuse, or is too slow."""
    is_slow = table.max_rows * math.comb(table.width, 2) > _MAX_PRODUCTS_OF_PAIRS
    return [
        name
        for name in names_for_auto(table)
        if (
            built_in(name, table).width <= MAX_STATISTICS
            if name == "raw"
            else table.width <= FAMILIES[name].max_columns and not (is_slow and _is_wide(table))
        )
    ]


def _families_to_pool(layout: AnyLayout) -> list[str]:
    is_slow = column_layout(layout).max_rows > _MAX_VALUES_IN_A_POOLED_SERIES
    return ["iid"] if is_slow else ["iid", "series"]


def _needs_means(table: Layout) -> bool:
    """Tell whether nothing else would show how the columns differ."""
    can_have = not table.sized and not table.n_inputs and table.width <= _MAX_COLUMNS_FOR_MEANS
    return can_have and not _serving(table)


def _is_wide(table: Layout) -> bool:
    n_columns = table.parts[-1].width
    return n_columns >= _LEAST_COLUMNS_TO_POOL and n_columns * table.max_rows > MAX_VALUES_TAKEN_RAW


def _is_wide_array(layout: NamedLayout, place: int) -> bool:
    table, row_shape = table_layout(layout, [place]), layout.arrays[place].shape[1:]
    is_large = table.max_rows * table.width > MAX_VALUES_TAKEN_RAW
    return is_large and math.prod(row_shape) >= _LEAST_COLUMNS_TO_POOL


def _is_narrow(members: Sequence[Statistics], layout: AnyLayout) -> bool:
    return sum(member.width for member in members) + layout.sized <= MAX_STATISTICS
