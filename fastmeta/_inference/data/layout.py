"""The shape of a model's data sets, and their packing into one array."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import Labels, as_array, collected, labels_of
from fastmeta._base.errors import ShapeError
from fastmeta._base.labels import by_name, permutation
from fastmeta._inference.data.labelling import Labelling, in_shared_order
from fastmeta._inference.data.missing import NO_GAPS, Missing
from fastmeta._inference.data.pairs import Slot, is_pair, split_table
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._typing import Array

ANY, WHOLE, COUNT = range(3)  # What an output's values can be. A count is whole, and from 0.
FOR_OTHER_LENGTHS = "A Model with size=(low, high) serves every length in that range."
_VALUES_PER_BATCH = 1 << 18


@dataclass(frozen=True)
class Part:
    """One array of a data set: the data themselves, or the inputs or targets of a pair."""

    ndim: int
    width: int
    dtype: str
    columns: Labels = ()
    labels: Labels = ()  # The names of the rows, such as a Series has.
    labelling: Labelling = field(default_factory=Labelling)
    # Where known, `ANY`, `WHOLE` or `COUNT` for each column, or for each entry of a short list.
    counts: tuple[int, ...] = field(default=(), compare=False)

    @classmethod
    def learn(
        cls,
        examples: Sequence[Any],
        name: str,
        *,
        stacked: bool = False,
        paired: bool = False,
        is_input: bool = False,
    ) -> "Part":
        """Describe some data sets, or if ``stacked`` those along the leading axis of each."""
        own = Labelling.of(examples, stacked=stacked, paired=paired, is_input=is_input)
        example = own.numbers_of(examples[0], name, stacked=stacked, paired=paired)
        return replace(cls.of(example, name, stacked=stacked), labelling=own)

    @classmethod
    def of(cls, example: Any, name: str, *, stacked: bool = False) -> "Part":
        """Describe the shape of one example, whose values are numbers."""
        values = as_floats(example, name)
        values = np.atleast_1d(values[0] if stacked else values)
        if values.ndim > 2 or values.size == 0:
            raise ShapeError(
                f"{name} must be 1-D or 2-D and not empty, but has shape {values.shape}."
            )
        dtype = {"b": "bool", "i": "int64", "u": "int64"}.get(as_array(example).dtype.kind)
        rows, columns, *_ = *labels_of(example)[stacked:], (), ()
        return cls(values.ndim, values[0].size, dtype or "float64", columns, rows)

    def slot(self, title: str, is_input: bool) -> Slot:
        """Say which columns of a larger table would fill it."""
        own = self.labelling
        return Slot(
            title,
            self.columns,
            own.name,
            self.width,
            takes_text=bool(own.codings),
            usual_name="x" if is_input else "y",
        )

    def table(self, data: Any, name: str, warned: set[Labels], paired: bool = False) -> Array:
        """Return the values with rows first, and named ones in the simulator's order."""
        values = self.ordered(data, name, warned, paired=paired)
        if values.shape == (1, len(self.labels)) and self.ndim == 1:  # One row of a table.
            return values.reshape(-1, 1)
        if values.shape == (len(self.columns),) and labels_of(data):  # One record.
            return values[None]
        return values.reshape(-1, 1) if values.ndim < 2 else values

    def ordered(
        self,
        data: Any,
        name: str,
        warned: set[Labels],
        *,
        ndim: int = 0,
        stacked: bool = False,
        paired: bool = False,
    ) -> Array:
        """Read one data set, or many ``stacked`` along a leading axis, with labels matched.

        ``ndim`` is that of an array for which this is the table of rows.
        """
        wanted = self.labels if self.ndim == 1 else self.columns
        data = self.labelling.read(
            data, ndim or self.ndim, self.columns, name, warned, stacked=stacked, paired=paired
        )
        values = as_floats(by_name(data, wanted, name, warned), name)
        if self.ndim == 2 and self.labels and not paired and len(axes := labels_of(data)) > 1:
            # Rows are often named after their subjects, so other names are no fault.
            turned = axes[-2] and permutation(axes[-1], self.labels)
            places = permutation(axes[-2], self.labels) or turned
            if places and len(places) == values.shape[-2]:
                return np.ascontiguousarray(values[..., places, :])
        return values

    def restore(self, values: Array) -> Array:
        """Give ``(..., rows, width)`` values the simulator's shape, and type if that is exact."""
        values = values[..., 0] if self.ndim == 1 else values
        if self.dtype != "float64":
            with np.errstate(invalid="ignore"):
                cast = values.astype(self.dtype, order="C")
            if np.array_equal(cast, values):
                return cast
        return np.array(values, order="C")

    def decode(self, values: Array) -> Any:
        """Give restored values their text and times back."""
        return self.labelling.decode(values, self.columns)


@dataclass(frozen=True)
class Layout:
    """What every data set of a model looks like."""

    parts: tuple[Part, ...]
    min_rows: int
    max_rows: int
    shown: str = ""  # The shape for messages, where lengths are checked later.
    missing: Missing = NO_GAPS

    @functools.cached_property
    def width(self) -> int:
        """The number of columns of a packed data set."""
        return sum(part.width for part in self.parts)

    @property
    def sized(self) -> bool:
        """Whether the length varies."""
        return self.min_rows < self.max_rows

    @functools.cached_property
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
    def slots(self) -> list[Slot]:
        """What the columns of one table must fill."""
        *inputs, outputs = self.parts
        return [*(x.slot("the inputs", True) for x in inputs), outputs.slot("the outputs", False)]

    @property
    def batch_size(self) -> int:
        """How many data sets to hold at once, so that a batch stays in cache."""
        return max(1, _VALUES_PER_BATCH // (self.max_rows * self.width))

    def of_length(self, rows: int) -> "Layout":
        """Return the layout of data sets with exactly this many rows."""
        same = self.min_rows == rows == self.max_rows
        return self if same else Layout(self.parts, rows, rows, missing=self.missing)

    def length_of(self, table: Array) -> int:
        """Return the length of a packed data set."""
        return len(table)

    def inputs_of(self, table: Array) -> Array:
        """Return the values of its inputs."""
        return table[:, : self.n_inputs]

    def outputs(self, batch: Batch) -> Array:
        """Mark the values that the simulator gave."""
        rows = np.arange(batch.values.shape[1]) < batch.lengths[:, None]
        return rows[..., None] & (np.arange(self.width) >= self.n_inputs)

    def describe(self) -> str:
        """Write the expected shape for a message."""
        length = f"{self.min_rows} to {self.max_rows}" if self.sized else str(self.max_rows)
        shapes = [f"({length},{f' {part.width}' * (part.ndim - 1)})" for part in self.parts]
        return self.shown or " and ".join(shapes)

    def pack(self, data: Any, name: str, warned: set[Labels] | None = None) -> Array:
        """Check the shape of one data set, and return it as ``(rows, columns)``."""
        paired, warned = len(self.parts) == 2, set() if warned is None else warned
        arrays = [data]
        if paired:
            arrays = (
                list(map(collected, data))
                if is_pair(data)
                else split_table(data, self.slots, name, warned)
            )
        tables, fits = [], True
        for part, one in zip(self.parts, arrays, strict=True):
            tables.append(part.table(one, name, warned, paired))
            fits &= tables[-1].shape == (len(tables[0]), part.width)
        if not fits or not self.min_rows <= len(tables[0]) <= self.max_rows:
            shape = " and ".join(str(as_array(array).shape) for array in arrays)
            raise ShapeError(
                f"{name} has shape {shape}, but the model's data sets have shape {self.describe()}."
                + self.parts[0].labelling.disagreement(arrays[0], name)
                + f" {FOR_OTHER_LENGTHS}" * (paired and fits)
            )
        if not paired:
            return tables[0]
        given = [(part.labelling, one) for part, one in zip(self.parts, arrays, strict=True)]
        return np.hstack(in_shared_order(tables, given, name))

    def unpack(self, table: Array, *, decoded: bool = False) -> Any:
        """Return a packed data set in arrays of its own, with text and times if ``decoded``."""
        tables = np.hsplit(table, [self.n_inputs]) if self.n_inputs else [table]
        arrays = [
            part.decode(part.restore(own)) if decoded else part.restore(own)
            for part, own in zip(self.parts, tables, strict=True)
        ]
        return tuple(arrays) if self.n_inputs else arrays[0]

    def stack(self, datasets: Any, name: str, warned: set[Labels] | None = None) -> Stack:
        """Check the shapes of many data sets, given along a leading axis or one by one."""
        warned = set() if warned is None else warned
        if len(self.parts) == 1 and is_block(datasets):
            values = self.parts[0].ordered(datasets, name, warned, stacked=True)
            return self._stack_block(values, name)
        if not isinstance(datasets, Iterable):
            raise TypeError(f"{name} must be a sequence of data sets, not {datasets!r}.")
        tables = [self.pack(data, f"{name}[{i}]", warned) for i, data in enumerate(datasets)]
        return Stack.of(tables, self.width)

    def _stack_block(self, values: Array, name: str) -> Stack:
        padded: Array = values.reshape(values.shape + (1,) * (3 - values.ndim))
        fits = (
            padded.shape[2:] == (self.width,) and self.min_rows <= padded.shape[1] <= self.max_rows
        )
        if values.ndim == 0 or not fits:
            raise ShapeError(
                f"{name} has shape {values.shape}, but needs a leading axis over data sets of "
                f"shape {self.describe()}."
            )
        return Stack(padded.reshape(-1, self.width), np.full(len(padded), padded.shape[1]))


def is_block(datasets: Any) -> bool:
    """Tell one array or table with a leading axis from a sequence of separate data sets."""
    if not hasattr(datasets, "shape"):
        return bool(labels_of(datasets))
    if len(datasets.shape) != 1 or labels_of(datasets)[1:]:
        return True
    cells = np.asarray(datasets)  # A column may hold a data set in each cell.
    return cells.dtype != object or not any(map(np.ndim, cells))
