"""Reading values and labels out of whatever holds them: arrays, tables and records.

Tables of every library are read through narwhals, which is imported at the first of them.
"""

import numbers
from collections.abc import Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np

from fastmeta._typing import Array

Labels = tuple[str, ...]

LIBRARIES = "pandas", "polars", "pyarrow"
_PLAIN = np.ndarray, np.generic, list, tuple, numbers.Number, str, type(None)


def labels_of(data: Any) -> tuple[Labels, ...]:
    """Return the labels of each axis, or nothing for plain data. Only text counts as a label."""
    if fields := _fields(data):
        shape = _shape_of(fields[0][1])
        return () if shape is None else (*[()] * len(shape), _text([name for name, _ in fields]))
    if isinstance(data, _PLAIN):
        return ()
    if is_xarray(data):
        return tuple(_text(data.indexes.get(dim, ())) for dim in data.dims)
    if is_pandas(data):
        return tuple(map(_text, data.axes))
    if (table := _table(data)) is None:
        return ((), _text(data.columns)) if hasattr(data, "columns") else ()
    rows = _text(row_keys(table))
    return (rows, _text(table.columns)) if hasattr(table, "columns") else (rows,)


def _shape_of(values: Any) -> tuple[int, ...] | None:
    """Return None for what is no array, such as a pair of inputs and targets of unlike shapes."""
    try:
        return np.shape(values)
    except ValueError:
        return None


def is_empty(data: Any) -> bool:
    """Tell whether data has no rows. A single number is not empty."""
    return isinstance(data, Sized) and np.iterable(data) and not len(data)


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
        return _side_by_side([as_array(values) for _, values in chosen])
    converts_itself = places is None and (is_pandas(data) or is_numeric_polars(data))
    if not converts_itself and hasattr(table := _table_of_columns(data), "columns"):
        table = table if places is None else table[:, places]
        if table.columns and not table.implementation.is_pandas_like():
            # As a whole, Arrow's tables lose some nulls, and polars turns dates into numbers.
            return _side_by_side([as_array(each.to_native()) for each in table.iter_columns()])
        data, places = table.to_native(), None
    array = _with_nan(data)
    return array if places is None else array[..., places]


def columns_in(data: Any) -> list[tuple[Any, Any]]:
    """List the name and the values of each column of a table, or nothing for other data."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):  # Records.
        if not all(isinstance(row, Mapping) and row.keys() == data[0].keys() for row in data):
            return []
        data = {name: [row[name] for row in data] for name in data[0]}
    if fields := _fields(data):
        shapes = {_shape_of(values) or () for _, values in fields}
        return fields if len(shapes) == 1 and len(shapes.pop()) == 1 else []
    if is_pandas(data):  # Its names may repeat, which narwhals refuses.
        return list(data.items()) if data.ndim == 2 else []
    if hasattr(table := _table_of_columns(data), "columns"):
        return [(column.name, column.to_native()) for column in table.iter_columns()]
    return []


def select_columns(data: Any, places: list[int]) -> Any:
    """Keep some columns. A table stays a table, with its index."""
    table = _table(data)
    return table[:, places].to_native() if hasattr(table, "columns") else as_array(data, places)


def collected(data: Any) -> Any:
    """Compute a lazy table. Doing so twice could give its rows in two orders."""
    is_lazy = hasattr(data, "collect") and (table := _table(data)) is not None
    return table.to_native() if is_lazy else data


def index_as_columns(data: Any, wanted: Sequence[str]) -> Any:
    """Move the levels of a pandas index that are wanted as columns."""
    if not wanted or not is_pandas(data):
        return data
    taken = getattr(data, "columns", [data.name] if data.ndim == 1 else [])
    levels = [name for name in data.index.names if name in wanted and name not in taken]
    return data.reset_index(levels) if levels else data


def library_of(data: Any) -> str:
    """Name the library of a table that `as_table` can make again, or return nothing."""
    library = type(data).__module__.partition(".")[0]
    return library if library in LIBRARIES and columns_of(data) else ""


def as_table(values: Array, columns: Labels, library: str) -> Any:
    """Make a library's table of records, or of ``(rows, columns)`` numbers."""
    import narwhals.stable.v2 as nw

    arrays = [values[name] for name in columns] if values.dtype.names else values.T
    own = {name: np.array(array) for name, array in zip(columns, arrays, strict=True)}
    return nw.from_dict(own, backend=cast(Any, library)).to_native()


def is_pandas(data: Any) -> bool:
    """Tell a Series or a DataFrame, without importing pandas."""
    return hasattr(data, "iloc") and hasattr(data, "axes")


def is_numeric_polars(data: Any) -> bool:
    """Tell a polars DataFrame whose columns are all numbers."""
    if not type(data).__module__.startswith("polars.dataframe"):
        return False
    return all(own.is_numeric() for own in data.dtypes)


def is_xarray(data: Any) -> bool:
    """Tell one array with named dimensions."""
    return hasattr(data, "dims") and hasattr(data, "coords") and not isinstance(data, Mapping)


def _side_by_side(columns: list[Array]) -> Array:
    if any(column.dtype.kind not in "biuf" for column in columns):
        # Times finer than a microsecond would become plain integers.
        units = {"M": "datetime64[us]", "m": "timedelta64[us]"}
        columns = [x.astype(units.get(x.dtype.kind, object)).astype(object) for x in columns]
    return np.stack(columns, axis=-1)


def _with_nan(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float), np.nan) if np.ma.is_masked(data) else data.data
    if isinstance(data, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray | list) for kind in set(map(type, data))
    ):
        return np.asarray([as_array(item) for item in data])
    if hasattr(getattr(data, "type", None), "index_type"):
        # Arrow's chunked dictionary columns give NumPy some category's value for each null.
        data = data.cast(data.type.value_type)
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


def _table_of_columns(data: Any) -> Any:
    """Wrap what may be a table. Wrapping each of its columns in turn would be slow."""
    is_column = len(getattr(data, "shape", ())) == 1
    return None if isinstance(data, _PLAIN) or is_column or is_xarray(data) else _table(data)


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
