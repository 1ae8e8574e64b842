"""Finding the time among the keys of an axis: dates, or an index of years, days or steps."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._base.containers import is_numeric_polars, is_pandas
from fastmeta._base.dates import MAY_BE_A_DATE
from fastmeta._base.keys import TIMES, Key, only_counts, read_as
from fastmeta._typing import Array

# From the coarsest down, which is how the levels of an index rank.
_UNITS = "year", "quarter", "month", "week", "day", "hour", "minute"
_NAMES = *_UNITS, "date", "datetime", "time", "timestamp", "timestep", "t", "step", "generation"
_CYCLIC = _UNITS[1:]
_FIRST_YEAR, _LAST_YEAR = 1500, 2200
_LEVEL = 1000  # More than any unit has in the next coarser one.
_COUNTED = re.compile(rf"({'|'.join(_UNITS)})[ _-]?(\d+)", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")


def time_among(keys: Sequence[Key]) -> Key | None:
    """Return the first key of times, or else what the index counts, as a duration in its own unit.

    A column of numbers is never taken: one called "time" is as likely a measurement.
    """
    if time := next((key for key in keys if key.kind in TIMES), None):
        return time
    clocks = [own for key in keys if key.is_index and len(key.values) and (own := _as_clock(key))]
    if len(clocks) < 2:
        return next(iter(clocks), None)
    clocks.sort(key=lambda own: _NAMES.index(_unit_of(own.name) or "year"))
    ranks = np.column_stack([own.values for own in clocks]) @ _LEVEL ** -np.arange(
        len(clocks) + 0.0
    )
    return Key("time", "duration", ranks)


def unwrapped(time: Key) -> Array:
    """Count on where a cycle starts again, as in the weeks 51, 52, 1, 2 of a winter."""
    values = time.values
    if time.kind == "date" or _unit_of(time.name) not in _CYCLIC or time.missing.any():
        return values
    for sign in 1, -1:
        against = sign * np.diff(values) < 0
        if against.sum() == 1 < (~against).sum() and sign * (values[0] - values[-1]) > 0:
            return np.asarray(values + sign * (np.ptp(values) + 1) * np.append(0, against.cumsum()))
    return values


def is_all_numbers(data: Any) -> bool:
    """Tell quickly whether a table surely has no times, nor text among its values."""
    if is_pandas(data):
        types = data.dtypes.tolist() if data.ndim == 2 else [data.dtype]
        return all(own.kind in "biuf" for own in types) and all(map(_has_no_times, data.axes))
    return is_numeric_polars(data) and not _may_be_a_time("".join(data.columns[:1]))


def _has_no_times(index: Any) -> bool:
    if only_counts(index) or not len(index):
        return True
    if _unit_of(str(index.name)):
        return False
    if index.dtype.kind in "iuf":
        return bool(index[0] < _FIRST_YEAR)
    return isinstance(index[0], str) and not _may_be_a_time(index[0])


def _may_be_a_time(text: str) -> bool:
    return any(form.search(text) for form in (MAY_BE_A_DATE, _COUNTED, _TIME_OF_DAY))


def _unit_of(name: str) -> str:
    """Read a name such as "Year", "days" or "time (s)"."""
    word = re.split(r"[^a-z]", name.strip().lower())[0].removesuffix("s")
    return word if word in _NAMES else ""


def _as_clock(key: Key) -> Key | None:
    if key.kind == "text":
        cells = key.values.tolist()
        if all(counted := [_COUNTED.fullmatch(x) for x in cells]):
            units, numbers = zip(*(x.groups() for x in filter(None, counted)), strict=True)
            is_one = len(set(units)) == 1
            return Key(units[0], "duration", np.array(numbers, float)) if is_one else None
        if all(times := [_TIME_OF_DAY.fullmatch(x) for x in cells]):
            parts = np.array([x.groups("0") for x in filter(None, times)], float)
            return Key("hour", "duration", parts @ [1, 1 / 60, 1 / 3600])
    if (key := read_as(key, "number")).kind != "number":
        return None
    if (dates := read_as(key, "date")).kind == "date" and (_unit_of(key.name) or not key.name):
        return dates
    is_time = _unit_of(key.name) or (not key.name and _are_years(key.values))
    return key._replace(kind="duration") if is_time else None


def _are_years(values: Array) -> bool:
    """The row numbers of a sample from a larger table would not be evenly spaced."""
    years = np.unique(values)
    in_range = years[0] >= _FIRST_YEAR and years[-1] <= _LAST_YEAR
    return bool(in_range and (years % 1 == 0).all() and len(set(np.diff(years))) == 1)
