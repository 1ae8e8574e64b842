"""Reading values and labels out of whatever holds them: arrays, tables and records.

Tables of every library are read through narwhals, which is imported at the first of them.
"""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array

Labels = tuple[str, ...]

_PLAIN = np.ndarray, np.generic, list, tuple, numbers.Number, str, type(None)


def labels_of(data: Any) -> tuple[Labels, ...]:
    """Return the labels of each axis, or nothing for plain data. Only text counts as a label."""
    if fields := _fields(data):
        return (*[()] * np.ndim(fields[0][1]), _text([name for name, _ in fields]))
    if isinstance(data, _PLAIN):
        return ()
    if hasattr(data, "dims") and hasattr(data, "indexes"):  # A labelled array, such as xarray's.
        return tuple(_text(data.indexes.get(dim, ())) for dim in data.dims)
    if (table := _table(data)) is None:
        return ((), _text(data.columns)) if hasattr(data, "columns") else ()
    rows = _text(row_keys(table))
    return (rows, _text(table.columns)) if hasattr(table, "columns") else (rows,)


def columns_of(data: Any) -> Labels:
    """Return the names of a table's columns, or nothing."""
    axes = labels_of(data)
    return axes[1] if len(axes) == 2 else ()


def row_keys(data: Any) -> Any:
    """Return the index of a table that has one, or else nothing."""
    import narwhals.stable.v2 as nw

    table = _table(data)
    index = None if table is None else nw.maybe_get_index(table)
    return () if index is None else index


def as_array(data: Any, places: list[int] | None = None) -> Array:
    """Return the values, or some ``places`` of the last axis, with NaN for missing ones.

    Choosing comes first, so that other columns may hold text or dates.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data if places is None else data[..., places]
    if fields := _fields(data):
        chosen = fields if places is None else [fields[place] for place in places]
        return np.stack([as_array(values) for _, values in chosen], axis=-1)
    if not isinstance(data, _PLAIN) and hasattr(table := _table(data), "columns"):
        # The table's own library converts its missing values.
        data, places = (table if places is None else table[:, places]).to_native(), None
    array = _with_nan(data)
    return array if places is None else array[..., places]


def _with_nan(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float), np.nan) if np.ma.is_masked(data) else data.data
    if isinstance(data, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray | list) for kind in set(map(type, data))
    ):
        return np.asarray([as_array(item) for item in data])
    array = np.asarray(data)
    if array.dtype == object:
        from narwhals.dependencies import get_pandas

        if pandas := get_pandas():
            return np.where(pandas.isna(array), np.nan, array)
    return array


def _fields(data: Any) -> list[tuple[Any, Any]]:
    """List the names and values of a mapping, a named tuple of numbers or a structured array."""
    if isinstance(data, np.ndarray | np.void):
        return [(name, data[name]) for name in data.dtype.names or ()]
    if isinstance(data, tuple) and hasattr(data, "_fields") and all(map(np.isscalar, data)):
        return list(zip(data._fields, data, strict=True))
    # One kind of sparse matrix is a mapping too.
    return list(data.items()) if isinstance(data, Mapping) and not hasattr(data, "nnz") else []


def _table(data: Any) -> Any:
    """Wrap a table or a series. One with repeated column names is left to NumPy."""
    import narwhals.stable.v2 as nw
    from narwhals.exceptions import DuplicateError

    try:
        table = nw.from_native(data, pass_through=True, allow_series=True)
    except DuplicateError:
        return None
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def _text(labels: Any) -> Labels:
    return tuple(map(str, labels)) if all(isinstance(label, str) for label in labels) else ()
