"""The shape of a model's data sets, and their packing into one array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.errors import ShapeError
from fastmeta._kernels.compile import Array

_VALUES_PER_BATCH = 1 << 18


class Batch(NamedTuple):
    """Data sets padded to one length. Inputs, if any, fill the first columns."""

    values: Array  # (n, rows, columns)
    lengths: Array  # (n,); 0 marks a failed simulation


@dataclass(frozen=True)
class Part:
    """One array of a data set: the data themselves, or the inputs or targets of a pair."""

    ndim: int
    width: int
    dtype: str
    columns: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # The names of a 1-D data set's values, such as a Series has.

    @classmethod
    def of(cls, example: Any, name: str) -> "Part":
        """Describe an example."""
        values = np.atleast_1d(as_floats(example, name))
        if values.ndim > 2 or values.size == 0:
            raise ShapeError(
                f"{name} must be 1-D or 2-D and not empty, but has shape {values.shape}."
            )
        dtype = {"b": "bool", "i": "int64", "u": "int64"}.get(np.asarray(example).dtype.kind)
        return cls(
            values.ndim,
            values[0].size,
            dtype or "float64",
            _names(example, "columns"),
            _names(example, "index") if values.ndim == 1 else (),
        )

    def table(self, data: Any, name: str) -> Array:
        """Return the values with rows first, and named ones in the simulator's order."""
        values = as_floats(data, name)
        if self.labels and values.shape == (1, len(self.labels)):  # One row of a DataFrame.
            values = _by_name(values, _names(data, "columns"), self.labels, name)[0]
        elif values.ndim == 1:
            values = _by_name(values, _names(data, "index"), self.labels, name)
        else:
            values = _by_name(values, _names(data, "columns"), self.columns, name)
        return values.reshape(-1, 1) if values.ndim < 2 else values

    def restore(self, values: Array) -> Array:
        """Give ``(..., rows, width)`` values the simulator's shape, and type if that is exact."""
        values = values[..., 0] if self.ndim == 1 else values
        if self.dtype != "float64":
            with np.errstate(invalid="ignore"):
                cast = values.astype(self.dtype, order="C")
            if np.array_equal(cast, values):
                return cast
        return np.array(values, order="C")


def _names(data: Any, axis: str) -> tuple[str, ...]:
    """Read the labels of a pandas axis, if they are text."""
    labels = getattr(data, axis, ()) if hasattr(data, "iloc") else ()
    return tuple(labels) if all(isinstance(label, str) for label in labels) else ()


def _by_name(values: Array, given: tuple[str, ...], wanted: tuple[str, ...], name: str) -> Array:
    """Order the last axis by its labels. Wholly different labels are read by position."""
    if given == wanted or not set(given) & set(wanted):
        return values
    if sorted(given) != sorted(wanted) or len(set(given)) < len(given):
        raise ShapeError(f"{name} has the labels {list(given)}, but the model has {list(wanted)}.")
    return np.ascontiguousarray(values[..., [given.index(label) for label in wanted]])


@dataclass(frozen=True)
class Layout:
    """What every data set of a model looks like."""

    parts: tuple[Part, ...]
    min_rows: int
    max_rows: int
    shown: str = ""  # The shape for messages, where lengths are checked later.

    @property
    def width(self) -> int:
        """The number of columns of a packed data set."""
        return sum(part.width for part in self.parts)

    @property
    def sized(self) -> bool:
        """Whether the length varies."""
        return self.min_rows < self.max_rows

    @property
    def n_inputs(self) -> int:
        """The number of those columns that hold inputs."""
        return self.width - self.parts[-1].width

    @property
    def labels(self) -> list[str]:
        """What to call each column. A lone one needs no name."""
        prefixes = ["x", "t"] if len(self.parts) == 2 else ["column "]
        labels = [
            part.columns[j] if part.columns else f"{prefix}{j}"
            for prefix, part in zip(prefixes, self.parts, strict=True)
            for j in range(part.width)
        ]
        return labels if len(labels) > 1 else [""]

    @property
    def batch_size(self) -> int:
        """How many data sets to hold at once, so that a batch stays in cache."""
        return max(1, _VALUES_PER_BATCH // (self.max_rows * self.width))

    def of_length(self, rows: int) -> "Layout":
        """Return the layout of data sets with exactly this many rows."""
        return self if self.min_rows == rows == self.max_rows else Layout(self.parts, rows, rows)

    def describe(self) -> str:
        """Write the expected shape for a message."""
        length = f"{self.min_rows} to {self.max_rows}" if self.sized else str(self.max_rows)
        shapes = [f"({length},{f' {part.width}' * (part.ndim - 1)})" for part in self.parts]
        return self.shown or " and ".join(shapes)

    def pack(self, data: Any, name: str) -> Array:
        """Check the shape of one data set, and return it as ``(rows, columns)``."""
        if len(self.parts) == 2 and not (isinstance(data, tuple | list) and len(data) == 2):
            raise ShapeError(f"{name} must be a pair (x, t), since the model has inputs.")
        arrays = data if len(self.parts) == 2 else [data]
        tables = [part.table(array, name) for part, array in zip(self.parts, arrays, strict=True)]
        rows = len(tables[0])
        expected = [(rows, part.width) for part in self.parts]
        if [
            table.shape for table in tables
        ] != expected or not self.min_rows <= rows <= self.max_rows:
            shape = " and ".join(str(np.shape(array)) for array in arrays)
            raise ShapeError(
                f"{name} has shape {shape}, but the model's data sets have shape {self.describe()}."
            )
        return tables[0] if len(tables) == 1 else np.hstack(tables)

    def unpack(self, table: Array) -> Any:
        """Return a packed data set as the simulator gave it, in arrays of its own."""
        if len(self.parts) == 1:
            return self.parts[0].restore(table)
        x, t = np.hsplit(table, [self.n_inputs])
        return self.parts[0].restore(x), self.parts[1].restore(t)

    def batch(self, datasets: Any, name: str) -> Batch:
        """Check the shapes of many data sets, given along a leading axis or one by one."""
        if hasattr(datasets, "shape") and len(self.parts) == 1:
            values = as_floats(datasets, name)
            return self._stacked(
                _by_name(values, _names(datasets, "columns"), self.parts[0].labels, name), name
            )
        if not isinstance(datasets, Iterable):
            raise TypeError(f"{name} must be a sequence of data sets, not {datasets!r}.")
        return self.pad([self.pack(data, f"{name}[{i}]") for i, data in enumerate(datasets)])

    def pad(self, tables: Sequence[Array]) -> Batch:
        """Join packed data sets."""
        lengths = np.array([len(table) for table in tables], np.int64)
        values = np.zeros((len(tables), lengths.max(initial=self.min_rows), self.width))
        for padded, table in zip(values, tables, strict=True):
            padded[: len(table)] = table
        return Batch(values, lengths)

    def _stacked(self, values: Array, name: str) -> Batch:
        padded: Array = values.reshape(values.shape + (1,) * (3 - values.ndim))
        fits = (
            padded.shape[2:] == (self.width,) and self.min_rows <= padded.shape[1] <= self.max_rows
        )
        if values.ndim == 0 or not fits:
            raise ShapeError(
                f"{name} has shape {values.shape}, but needs a leading axis over data sets of "
                f"shape {self.describe()}."
            )
        return Batch(padded, np.full(len(padded), padded.shape[1]))
