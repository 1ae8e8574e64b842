"""What ``"auto"`` offers: raw values, the families, and pooled families for wide data.

No shape is refused. A candidate that is too wide, or too slow to compute, is left out.
"""

import math
from collections.abc import Sequence

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in, names_for_auto
from fastmeta._inference.summaries.fixed.kinds import BY_COLUMN, FAMILIES, Statistics
from fastmeta._inference.summaries.fixed.of_arrays import (
    OfArrays,
    groups_of,
    suited,
    table_layout,
    with_means,
)
from fastmeta._inference.summaries.fixed.pilot import MAX_SHORT
from fastmeta._inference.summaries.fixed.pooled import PooledValues, column_layout

# A few columns are different quantities, as a rule. From this many they may well be a grid or a
# panel, so pooling them is offered too, and the held-out score decides.
_LEAST_COLUMNS_TO_POOL = 9
_MAX_COLUMNS_FOR_MEANS = 256  # Each mean is one more statistic for the simulations to pay for.
# Past these, a family takes tens of milliseconds for each simulation.
_MAX_PRODUCTS_OF_PAIRS = 1 << 24
_MAX_VALUES_IN_A_POOLED_SERIES = 1 << 18


def options_for_table(layout: Layout) -> list[list[Statistics]]:
    """List the members of each candidate, from the simplest on."""
    names = ["moments"] if layout.n_inputs else _serving(layout)
    options = [[built_in(name, layout)] for name in names]
    is_served = any(is_narrow(own, layout) for own in options)
    if not is_served or _is_wide(layout):
        options += [[PooledValues.of(name, layout)] for name in _families_to_pool(layout)]
    options += [[built_in(name, layout)] for name in _for_whole_table(layout)]
    if _needs_means(layout):
        options.append([PooledValues.of("iid", layout), built_in("means", layout)])
    return options


def options_for_arrays(
    layout: Layout, free: Sequence[int], named: list[OfArrays], functions: Sequence[Statistics]
) -> list[list[Statistics]]:
    """Do the same for the arrays at the ``free`` places, beside what the user chose for others."""
    outputs = [i for i in free if i >= layout.n_inputs]

    def option(family: str, pooled: Sequence[int] = ()) -> list[Statistics]:
        members, to_pool = [], list(pooled)
        by_column = "iid" if family in FAMILIES and family not in BY_COLUMN else family
        for group in groups_of(layout, [i for i in free if i not in pooled]):
            if _serving(table_layout(layout, group)):
                members.append(suited(by_column, layout, group, auto=True))
            else:  # Inputs that are left out may cost precision, but never calibration.
                to_pool += [i for i in group if i >= layout.n_inputs]
        members += [each for i in sorted(to_pool) for each in _pooled(family, layout, i)]
        return [*with_means(members + named), *functions]

    options = [option(family) for family in ("raw", *BY_COLUMN, "moments")]
    fits_a_family = is_narrow(options[1], layout)
    if wide := [i for i in outputs if _is_wide_array(layout, i)]:
        options += [option(family, wide) for family in FAMILIES]
    if not fits_a_family:  # There are many arrays, so each gets less detail, or all are pooled.
        options += [
            [*(_in_brief(family, layout, i) for i in outputs), *named, *functions]
            for family in ("iid", "moments")
        ]
        if not named and not functions:
            options += [[PooledValues.of(name, layout)] for name in _families_to_pool(layout)]
    return options


def _pooled(family: str, layout: Layout, place: int) -> list[OfArrays]:
    table = table_layout(layout, [place])
    if family in _for_whole_table(table):
        return [OfArrays.of(family, layout, [place])]
    name = family if family in _families_to_pool(table) else "iid"
    members = [OfArrays(layout, (place,), PooledValues.of(name, table))]
    if name == "iid" and _needs_means(table):
        members.append(OfArrays.of("means", layout, [place]))
    return members


def _in_brief(family: str, layout: Layout, place: int) -> OfArrays:
    """Pool an array, unless its values are fewer than the statistics would be."""
    table = table_layout(layout, [place])
    pooled = PooledValues.of(family, table)
    if not table.sized and table.max_rows * table.width <= pooled.width:
        return OfArrays.of("raw", layout, [place])
    return OfArrays(layout, (place,), pooled)


def _serving(table: Layout) -> list[str]:
    """List what can serve a table column by column, less what is too wide or too slow."""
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


def _for_whole_table(table: Layout) -> list[str]:
    """List the families that pool the columns themselves, if this may be a grid or a panel."""
    if table.n_inputs or not _is_wide(table) or "series" not in _families_to_pool(table):
        return []
    return [
        name
        for name, family in FAMILIES.items()
        if family.pools_columns and table.max_rows >= family.min_rows_for_auto
    ]


def _families_to_pool(layout: Layout) -> list[str]:
    is_slow = column_layout(layout).max_rows > _MAX_VALUES_IN_A_POOLED_SERIES
    return ["iid"] if is_slow else ["iid", "series"]


def _needs_means(table: Layout) -> bool:
    """Tell whether nothing else would show how the columns differ."""
    can_have = not table.sized and not table.n_inputs and table.width <= _MAX_COLUMNS_FOR_MEANS
    return can_have and not _serving(table)


def _is_wide(table: Layout) -> bool:
    n_columns = table.parts[-1].width
    return n_columns >= _LEAST_COLUMNS_TO_POOL and n_columns * table.max_rows > MAX_SHORT


def _is_wide_array(layout: Layout, place: int) -> bool:
    table, row_shape = table_layout(layout, [place]), layout.arrays[place].shape[1:]
    is_large = table.max_rows * table.width > MAX_SHORT
    return is_large and math.prod(row_shape) >= _LEAST_COLUMNS_TO_POOL


def is_narrow(members: Sequence[Statistics], layout: Layout) -> bool:
    """Tell whether statistics, with the length if that varies, stay within the limit."""
    return sum(member.width for member in members) + layout.sized <= MAX_STATISTICS
