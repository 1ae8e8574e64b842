"""Data sets that come with keys: a dict of them, or the groups of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmeta._base.containers import as_array, row_keys
from fastmeta._base.labels import permutation
from fastmeta._inference.data.layout import is_block
from fastmeta._inference.data.named import AnyLayout, NamedLayout

Keys = tuple[Any, ...] | None

_GROUPS_SEARCHED = 20


def split_keys(datasets: Any, layout: AnyLayout) -> tuple[Keys, Any]:
    """Return the keys, if there are any, and the data sets."""
    part = layout.parts[0]
    arrays = layout.keys[0] if isinstance(layout, NamedLayout) and layout.keys[0] != ("",) else ()
    if isinstance(datasets, Mapping):
        if permutation(tuple(map(str, datasets)), arrays or part.labels or part.columns):
            return None, datasets  # These are columns, or the arrays of all the data sets.
        return tuple(datasets), list(datasets.values())
    if not type(datasets).__name__.endswith("GroupBy"):
        in_cells = hasattr(datasets, "shape") and not is_block(datasets)
        return tuple(row_keys(datasets)) or None if in_cells else None, datasets
    pairs = [(key if isinstance(key, tuple) else (key,), group) for key, group in datasets]
    named = arrays or (part.labels if part.ndim == 1 else part.columns)
    keys, groups = (
        tuple(key[0] if len(key) == 1 else key for key, _ in pairs),
        [g for _, g in pairs],
    )
    if groups and not named and len(shape := groups[0].shape) == 2 and shape[1] > part.width:
        kept = _value_columns(pairs[:_GROUPS_SEARCHED], shape[1])
        groups = [as_array(group, kept) for group in groups]
    return keys, groups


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
