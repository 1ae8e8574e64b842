"""Data sets that come with keys: a dict of them, or the groups of a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmeta._base.containers import as_array, columns_of, row_keys, select_columns
from fastmeta._base.labels import loosely, permutation
from fastmeta._inference.data.finding import is_block
from fastmeta._inference.data.layout import Layout

Keys = tuple[Any, ...] | None

_GROUPS_SEARCHED = 20  # A column that equals the key in this many groups does not do so by chance.


def split_keys(datasets: Any, layout: Layout) -> tuple[Keys, Any]:
    """Return the keys, if there are any, and the data sets."""
    part = layout.parts[0]
    arrays = layout.keys[0] if any(layout.keys[0]) else ()
    if isinstance(datasets, Mapping):
        if permutation(tuple(map(str, datasets)), arrays or part.labels or part.columns):
            return None, datasets  # These are columns, or the arrays of all the data sets.
        return tuple(datasets), list(datasets.values())
    if not type(datasets).__name__.endswith("GroupBy"):
        in_cells = hasattr(datasets, "shape") and not is_block(datasets)
        return tuple(row_keys(datasets)) or None if in_cells else None, datasets
    pairs = [(key if isinstance(key, tuple) else (key,), group) for key, group in _groups(datasets)]
    slots = [array.slot for array in layout.arrays]
    named = all(slot.names for slot in slots) or (part.ndim == 1 and part.labels)
    keys = tuple(key[0] if len(key) == 1 else key for key, _ in pairs)
    groups = [group for _, group in pairs]
    shape: tuple[int, ...] = getattr(groups[0], "shape", ()) if groups else ()
    if not named and len(shape) == 2 and shape[1] > sum(slot.width for slot in slots):
        wanted = {loosely(name) for slot in slots for name in (*slot.names, slot.hint)}
        kept = _value_columns(pairs[:_GROUPS_SEARCHED], shape[1])
        kept += [i for i, name in enumerate(columns_of(groups[0])) if loosely(name) in wanted]
        groups = [select_columns(group, sorted(set(kept))) for group in groups]
    return keys, groups


def _groups(grouped: Any) -> Iterator[tuple[Any, Any]]:
    """Give each key with its rows in order, also where the library itself only aggregates."""
    kind = type(grouped).__name__
    if kind == "TableGroupBy":  # Arrow's. It has no public way back to its table.
        table, names = grouped._table, grouped.keys
        rows: dict[Any, list[int]] = {}
        for i, key in enumerate(zip(*(table[x].to_pylist() for x in names), strict=True)):
            rows.setdefault(key, []).append(i)
        return ((key, table.take(own)) for key, own in rows.items())
    if kind == "LazyGroupBy" and hasattr(grouped, "all"):  # Of polars.
        names, lists = grouped.agg().collect_schema().names(), grouped.all().collect()
        table = lists.explode([name for name in lists.columns if name not in names])
        return iter(table.group_by(names, maintain_order=True))
    return iter(grouped)


def _value_columns(pairs: list[tuple[tuple[Any, ...], Any]], width: int) -> list[int]:
    """Leave out the columns that only repeat the key."""

    def repeats(column: int, place: int) -> bool:
        cells = ((as_array(group, [column]), key[place]) for key, group in pairs)
        return all(
            np.all(values.astype(object) == part) or _same_day(values, part)
            for values, part in cells
        )

    columns = list(range(width))
    for place in range(len(pairs[0][0])):
        found = next((column for column in columns if repeats(column, place)), None)
        columns = [column for column in columns if column != found]
    return columns


def _same_day(values: Any, key: Any) -> Any:
    """Compare dates, which each library writes in a type of its own."""
    return (
        values.dtype.kind == "M" and hasattr(key, "year") and np.all(values == np.datetime64(key))
    )
