"""Finding the data sets in a user's container, and the arrays in each data set."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastmeta._base.containers import (
    Labels,
    as_array,
    collected,
    columns_in,
    index_as_columns,
    is_xarray,
    labels_of,
)
from fastmeta._base.errors import ShapeError
from fastmeta._base.keys import Key, WithKeys, key_of, keys_of_index, row_keys_of
from fastmeta._base.labels import find


def keyed(data: Any, name: str) -> dict[str, Any]:
    """Return the arrays of a dict, or a lone array under the empty key."""
    if not isinstance(data, Mapping):
        return {"": data}
    if not data or not all(isinstance(key, str) and key for key in data):
        raise ShapeError(f"{name} must have names as its keys, but has {list(data)}.")
    return dict(data)


def pick(data: Any, keys: Labels, name: str) -> list[Any]:
    """Find the arrays with these keys, in a dict or among the columns of a table."""
    if keys == ("",):
        return [data]
    data = index_as_columns(data, keys)
    given = tuple(map(str, data)) if isinstance(data, Mapping) else (labels_of(data) or [()])[-1]
    if (places := find(given, keys, name)) is None:
        has = f"the keys {list(given)}" if given else f"the type {type(data).__name__}"
        raise ShapeError(f"{name} must be a dict with the keys {list(keys)}, but has {has}.")
    if isinstance(data, Mapping):
        values = list(data.values())
        return [values[place] for place in places]
    if columns := columns_in(data):
        return [as_array(columns[place][1]) for place in places]
    return [as_array(data, [place])[..., 0] for place in places]


def pick_with_keys(data: Any, keys: Labels, name: str) -> list[Any]:
    """Find arrays as `pick` does. Each is given its neighbours, which may label its rows."""
    data = collected(data)
    arrays = pick(data, keys, name)
    if keys == ("",):
        return arrays
    beside = _keys_of_arrays(data) if isinstance(data, Mapping) else row_keys_of(data)
    return [x if isinstance(x, WithKeys) else WithKeys(x, beside) for x in arrays]


def _keys_of_arrays(data: Mapping[str, Any]) -> list[Key]:
    # Those with an index have keys of their own, and may each be in another order.
    lone = {
        key: values
        for key, values in data.items()
        if not isinstance(values, WithKeys) and not any(keys_of_index(values))
    }
    keys = (key_of(key, values) for key, values in lone.items() if _is_column(values))
    return [key for key in keys if key]


def _is_column(values: Any) -> bool:
    with contextlib.suppress(ValueError):  # Data may hold anything under a key that is not wanted.
        return as_array(values).ndim == 1
    return False


def lengths_of(arrays: Iterable[Any]) -> tuple[int, ...]:
    """Return the first axis of each array, which is 1 for a number."""
    return tuple(len(np.atleast_1d(as_array(each))) for each in arrays)


def is_block(datasets: Any) -> bool:
    """Tell one array or table with a leading axis from a sequence of separate data sets."""
    if not hasattr(datasets, "shape"):
        return bool(labels_of(datasets))
    if len(datasets.shape) != 1 or labels_of(datasets)[1:]:
        return True
    cells = np.asarray(datasets)  # A column may hold a data set in each cell.
    return cells.dtype != object or not any(map(np.ndim, cells))


def unstack(datasets: Any, name: str) -> list[Any]:
    """List the data sets in a sequence, an array, or a dict of either."""
    if isinstance(datasets, Mapping):
        columns = {
            key: unstack(own, f"{name}[{key!r}]") for key, own in keyed(datasets, name).items()
        }
        if len(counts := set(map(len, columns.values()))) > 1:
            raise ShapeError(
                f"The arrays of {name} need the same leading axis over data sets, but theirs are "
                f"{sorted(counts)}."
            )
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if len(labels_of(datasets)) > 1 and not is_xarray(datasets):
        datasets = as_array(datasets)
    if not isinstance(datasets, Iterable) or getattr(datasets, "shape", None) == ():
        raise ShapeError(f"{name} needs a leading axis over data sets, but is {datasets!r}.")
    return list(datasets)


def is_one_table(data: Any) -> bool:
    """Tell whether data are one array of up to two axes, and not empty."""
    if isinstance(data, Mapping):
        return False
    values = as_array(data)
    return values.ndim <= 2 and values.size > 0
