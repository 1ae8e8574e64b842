"""Noticing a pilot whose neighbouring rows are alike, as in a time series."""

from typing import Any

import numpy as np

from fastmeta._base.containers import as_array
from fastmeta._base.errors import SmallSampleWarning, warn
from fastmeta._typing import Array

_MAX_ROWS, _MAX_COLUMNS = 5000, 200
_SHARE_OF_NEARER = 0.62
_Z_FOR_DEPENDENCE = 4.5
_SHARE_OF_A_SORTED_COLUMN = 0.9


def warn_if_serial(X: Any, y: Any, classes: Array | None) -> None:
    """Look for a column in which the next row is nearer than one a little further on.

    Sorting independent rows, by a class or by one column, does not make that so in the others.
    """
    columns = np.array([column for data in (X, y) for column in _numeric_columns(data)]).T
    if not columns.size:
        return
    lag, steps = int(np.clip(len(columns) // 40, 3, 12)), np.diff(columns, axis=0)
    one_way = np.maximum((steps >= 0).mean(axis=0), (steps <= 0).mean(axis=0))
    columns = columns[:, one_way < _SHARE_OF_A_SORTED_COLUMN]
    here = columns[:-lag]
    nearer = np.sign(np.abs(columns[lag:] - here) - np.abs(columns[1 : 1 - lag] - here))
    if classes is not None and np.count_nonzero(np.diff(classes)) == classes.max():
        nearer[classes[: len(here)] != classes[lag : len(columns)]] = 0
    surplus, count = np.nansum(nearer, axis=0), np.nansum(np.abs(nearer), axis=0)
    if (
        surplus > np.maximum((2 * _SHARE_OF_NEARER - 1) * count, _Z_FOR_DEPENDENCE * count**0.5)
    ).any():
        warn(
            "Neighbouring rows of the pilot are alike, as in a time series or in repeated "
            "measurements. Shuffled splits then flatter the learner, and the forecast may be far "
            "too low. Pass groups=, such as np.arange(len(X)) // 100 for blocks of time.",
            SmallSampleWarning,
        )


def _numeric_columns(data: Any) -> list[Array]:
    values = as_array(data) if hasattr(data, "shape") else np.array(data, object)
    if values.ndim == 0:  # No data, or a sparse matrix.
        return []
    columns = values[:_MAX_ROWS].reshape(min(len(values), _MAX_ROWS), -1).T[:_MAX_COLUMNS]
    return [column.astype(float) for column in columns if _is_numeric(column)]


def _is_numeric(column: Array) -> bool:
    if column.dtype == object:
        return all(isinstance(value, float | int | np.number) for value in column)
    return column.dtype.kind in "biuf"
