"""One array of a data set: its shape, its labels, and reading a user's values into them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import Labels, as_array, labels_of
from fastmeta._base.errors import ShapeError
from fastmeta._base.labels import by_name, permutation
from fastmeta._inference.data.labelling import Labelling
from fastmeta._inference.data.pairs import Slot
from fastmeta._typing import Array

ANY, WHOLE, COUNT = range(3)  # What an output's values can be. A count is whole, and from 0.
LENGTHS = "fixed", "size", "random"
# The most columns that the "iid" family serves. Wider slices of a 3-D array are cut into rows along
# their last axis.
_MAX_ROW_WIDTH = 36


@dataclass(frozen=True)
class Part:
    """An array seen as a table: its columns, its type and its labels."""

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
        labelling = Labelling.of(examples, stacked=stacked, paired=paired, is_input=is_input)
        example = labelling.numbers_of(examples[0], name, stacked=stacked, paired=paired)
        return replace(cls.of(example, name, stacked=stacked), labelling=labelling)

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


@dataclass(frozen=True)
class NamedArray:
    """One array of a data set. Its key is empty where it stands alone, in no dict."""

    key: str
    is_input: bool
    shape: tuple[int, ...]  # A random first axis is the longest that was seen.
    length: str  # What sets the first axis: nothing, the layout's size, or chance. See `LENGTHS`.
    part: Part
    twin: str = ""  # The first array whose random length has always been this one's.

    @classmethod
    def of(
        cls, key: str, is_input: bool, examples: Sequence[Any], name: str, paired: bool
    ) -> "NamedArray":
        """Describe the largest of some examples, as an array of fixed length."""
        examples = sorted(examples, key=lambda each: -as_array(each).size)
        labelling = Labelling.of(examples, paired=paired, is_input=is_input)
        example = labelling.numbers_of(examples[0], name, paired=paired)
        shape = as_floats(example, name).shape
        width = math.prod(shape[1:])
        if width == 0:
            raise ShapeError(f"{name} has shape {shape}. Only its first axis may be empty.")
        if len(shape) > 2 or shape[:1] == (0,):
            flat = np.zeros((1, width if width <= _MAX_ROW_WIDTH else shape[-1]))
            example = (flat if len(shape) > 1 else flat[0]).astype(as_array(example).dtype)
        part = replace(Part.of(example, name), labelling=labelling)
        return cls(key, is_input, shape, "fixed", part)

    @functools.cached_property
    def name(self) -> str:
        """What to call it, so that an input and an output with one key differ."""
        return f"input {self.key}".strip() if self.is_input else self.key or "data"

    @property
    def labels(self) -> list[str]:
        """What to call each column of its table."""
        columns = self.part.columns or range(self.part.width)
        return [f"{self.name} {x}" if self.part.width > 1 else self.name for x in columns]

    @functools.cached_property
    def rows_per_step(self) -> int:
        """The rows of its table for each step along its first axis: 1, unless it was cut up."""
        return math.prod(self.shape[1:]) // self.part.width

    def first_axis(self, size: int) -> int:
        """Return its length at a model's size, or the longest seen if that is random."""
        return size if self.length == "size" else math.prod(self.shape[:1])

    def rows(self, size: int) -> int:
        """Return the rows of its table at that length."""
        return self.first_axis(size) * self.rows_per_step

    @property
    def slot(self) -> Slot:
        """The columns of a larger table that would fill it."""
        part = self.part
        title, usual_name = ("the inputs", "x") if self.is_input else ("the outputs", "y")
        return Slot(
            self.name if self.key else title,
            part.columns or ((self.key,) if self.key and part.width == 1 else ()),
            part.labelling.name,
            part.width,
            is_single=self.length == "fixed" and math.prod(self.shape) == 1,
            takes_text=bool(part.labelling.codings),
            usual_name=usual_name,
        )

    def title_in(self, name: str) -> str:
        """Say, for a message, that it belongs to the data set of this name."""
        return f"{name}'s {self.name}" if self.key or self.is_input else name

    def read(self, data: Any, name: str, warned: set[Labels], paired: bool) -> Array:
        """Return the values in the simulator's order, and in its shape where they allow that."""
        part, row_shape = self.part, self.shape[1:]
        values = part.ordered(data, name, warned, ndim=len(self.shape), paired=paired)
        if values.size == 0 and self.length == "random":
            return values.reshape(0, *row_shape)
        if part.ndim == 1 and values.shape == (1, len(part.labels)):  # One row of a table.
            return values[0]
        if values.shape == (len(part.columns),) and labels_of(data):  # One record.
            return values[None]
        if len(self.shape) <= 2 and part.width == 1 and math.prod(values.shape[1:]) == 1:
            return values.reshape(-1, *row_shape)  # A number, a list and a column are the same.
        return values

    def restore(self, table: Array, decoded: bool = False) -> Any:
        """Give its table the simulator's shape and type, and text and times if ``decoded``."""
        values = self.part.restore(table).reshape(-1, *self.shape[1:])
        if decoded:
            values = self.part.labelling.decode(values, self.part.columns)
        return values if self.shape else values.item()

    def describe(self, size: str) -> str:
        """Write its shape for a message."""
        first = {"size": size, "random": "any"}.get(self.length)
        shape = (first, *self.shape[1:]) if first else self.shape
        return str(shape).replace("'", "")
