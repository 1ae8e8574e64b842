"""What tells rows apart: an index, a coordinate or a column, of text, times or numbers."""

import contextlib
import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.containers import as_array, columns_in, is_pandas, is_xarray
from fastmeta._base.dates import in_utc, read_dates
from fastmeta._typing import Array

KINDS = "text", "date", "duration", "number"
TIMES = "date", "duration"

_EPOCH, _MICROSECONDS_PER_DAY = np.datetime64(0, "us"), 86_400_000_000
_EARLIEST_DIGITS, _LATEST_DIGITS = 15000101, 22001231


class Key(NamedTuple):
    """A value for each place along an axis. A missing one is NaN, or empty text."""

    name: str
    kind: str  # One of `KINDS`.
    values: Array  # Text, or floats. Times are in days, and dates count from 1970.
    column: int | None = None  # Its place, if it is a column of the table itself.
    other_reading: Array | None = None  # Of dates in which day and month could be exchanged.
    is_index: bool = False  # It is no column, and no coordinate that only rides along.

    @property
    def missing(self) -> Array:
        """Mark the places with no value."""
        return self.values == "" if self.kind == "text" else np.isnan(self.values)

    @property
    def is_distinct(self) -> bool:
        """Whether no value occurs twice."""
        return len(np.unique(self.values)) == len(self.values)


@dataclass(frozen=True)
class WithKeys:
    """Values that were taken out of a table or a dict, with the keys of their rows."""

    values: Any
    keys: list[Key]

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        return as_array(self.values)


def key_of(name: Any, data: Any, column: int | None = None) -> Key | None:
    """Read a column or an index, or return None if it holds things of another or of mixed kinds."""
    name, values = "" if name is None else str(name), as_array(data)
    if values.dtype == object:
        values = _with_one_type(values)
    if values.dtype.kind in "biuf":
        return Key(name, "number", values.astype(float), column)
    if values.dtype.kind in "mM":
        return Key(name, "date" if values.dtype.kind == "M" else "duration", _days(values), column)
    if values.dtype.kind not in "US":
        return None
    values = values.astype(str)
    if readings := _as_dates(values):
        return Key(name, "date", readings[0], column, readings[1] if readings[1:] else None)
    return Key(name, "text", values, column)


def read_as(key: Key, kind: str) -> Key:
    """Read a key as another kind if it can be one: "10" as 10, 10 as "10", 20200131 as a date."""
    if key.kind == kind or not len(key.values) or key.missing.any():
        return key
    if (key.kind, kind) == ("text", "number"):
        with contextlib.suppress(ValueError):
            return key._replace(kind=kind, values=key.values.astype(float))
    if key.kind == "number" and np.abs(key.values).max() < 2**53 and (key.values % 1 == 0).all():
        digits = key.values.astype(np.int64).astype(str)
        if kind == "text":
            return key._replace(kind=kind, values=digits)
        in_range = key.values.min() >= _EARLIEST_DIGITS and key.values.max() <= _LATEST_DIGITS
        if kind == "date" and in_range and (readings := _as_dates(digits)):
            return key._replace(kind=kind, values=readings[0])
    return key


def keys_of_index(data: Any) -> list[list[Key]]:
    """List the index's levels, or the coordinates, along each axis of an array or a table."""
    if is_xarray(data):
        coordinates = [(name, own) for name, own in data.coords.items() if own.ndim == 1]
        found = [
            [
                (key_of(name, own.values), name in data.xindexes)
                for name, own in coordinates
                if own.dims == (dim,)
            ]
            for dim in data.dims
        ]
    elif is_pandas(data):
        found = [
            [(key_of(name, index.get_level_values(i)), True) for i, name in enumerate(index.names)]
            if not only_counts(index)
            else []
            for index in data.axes
        ]
    elif isinstance(data, Mapping) and data and all(map(np.isscalar, data.values())):
        names = key_of("", np.fromiter(data, object))
        if not names or read_as(names, "number").kind == "text":  # The entries of a record.
            return []
        found = [[(names, True)]]
    else:
        return []
    return [[key._replace(is_index=marked) for key, marked in keys if key] for keys in found]


def row_keys_of(data: Any) -> list[Key]:
    """List all that could tell the rows apart: the index, and each column of a table."""
    if isinstance(data, WithKeys):
        own = row_keys_of(data.values)
        return own + [key for key in data.keys if (len(key.values),) == np.shape(data)[:1]]
    columns = columns_in(data)
    index = keys_of_index(data) or (keys_of_index(columns[0][1]) if columns else [])
    return (index[0] if index else []) + keys_of_columns(columns)


def keys_of_columns(columns: list[tuple[Any, Any]]) -> list[Key]:
    """Read what `columns_in` listed."""
    found = (key_of(name, values, place) for place, (name, values) in enumerate(columns))
    return [key for key in found if key]


def as_times(kind: str, days: Array) -> Array:
    """Turn a key's days back into NumPy's dates or durations."""
    # A float holds today's date to under a microsecond, so the last digit is rounded away.
    spans = (np.round(days * _MICROSECONDS_PER_DAY, -1)).astype("timedelta64[us]")
    return _EPOCH + spans if kind == "date" else spans


def written(kind: str, values: Any) -> tuple[str, ...]:
    """Write a key's values for a message."""
    if kind == "date":
        return tuple(map(str, np.datetime_as_string(as_times(kind, np.array(values)), "auto")))
    return tuple(str(x) if kind == "text" else f"{x:g}" for x in values)


def only_counts(index: Any) -> bool:
    """Tell the index that pandas gives to rows that have no labels."""
    return index.name is None and (getattr(index, "start", 1), getattr(index, "step", 0)) == (0, 1)


def _days(times: Array) -> Array:
    is_date = times.dtype.kind == "M"
    spans = times.astype("datetime64[us]") - _EPOCH if is_date else times.astype("timedelta64[us]")
    return np.asarray(spans / np.timedelta64(1, "D"))


def _with_one_type(objects: Array) -> Array:
    """Give Python's objects the type of array that they share, if there is one."""
    cells = [None if x != x else x for x in objects.ravel().tolist()]
    present = [x for x in cells if x is not None]
    values: Array
    if present and all(isinstance(x, str) for x in present):
        values = np.array([x or "" for x in cells], str)
    elif present and all(isinstance(x, datetime.timedelta | np.timedelta64) for x in present):
        values = np.array(cells, "timedelta64[us]")
    elif present and all(
        isinstance(x, datetime.date | np.datetime64) or hasattr(x, "start_time") for x in present
    ):
        values = np.array([in_utc(getattr(x, "start_time", x)) for x in cells], "datetime64[us]")
    else:
        try:
            return objects.astype(float)
        except (TypeError, ValueError):
            return objects
    return values.reshape(objects.shape)


def _as_dates(text: Array) -> list[Array]:
    """List the ways to read text as days, with the likeliest first."""
    readings = map(_days, read_dates(text))
    # With day and month exchanged, a run of days would be strewn over the year.
    return sorted(readings, key=lambda days: (not direction(days), np.ptp(days[text != ""])))


def direction(values: Array) -> int:
    """Return 1 if numbers never fall, -1 if they only fall, and otherwise 0."""
    steps = np.diff(values.ravel())
    return 1 if (steps >= 0).all() else -int((steps <= 0).all())
