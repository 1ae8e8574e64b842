"""The arrays of a data set that is not one table: reading each, and learning its shape."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import Labels, as_array, labels_of
from fastmeta._base.errors import LengthError, ShapeError
from fastmeta._base.labels import find
from fastmeta._inference.data.layout import Part
from fastmeta._kernels.compile import Array

LENGTHS = "fixed", "size", "random"
_MAX_ROW_WIDTH = 36  # Wider slices of a 3-D array are cut into rows along their last axis.


@dataclass(frozen=True)
class NamedArray:
    """One array, seen as a table. Its key is empty where it stands alone, in no dict."""

    key: str
    is_input: bool
    shape: tuple[int, ...]  # The first axis is the longest that was seen.
    length: str  # What sets the first axis: one of `LENGTHS`.
    part: Part
    twin: str = ""  # The first array whose random length has always been this one's.

    @classmethod
    def of(cls, key: str, is_input: bool, examples: Sequence[Any], name: str) -> "NamedArray":
        """Describe the largest of some examples, as an array of fixed length."""
        example = max(examples, key=lambda each: as_floats(each, name).size)
        shape = as_array(example).shape
        width = math.prod(shape[1:])
        if width == 0:
            raise ShapeError(f"{name} has shape {shape}. Only its first axis may be empty.")
        if len(shape) > 2 or shape[:1] == (0,):
            flat = np.zeros((1, width if width <= _MAX_ROW_WIDTH else shape[-1]))
            example = (flat if len(shape) > 1 else flat[0]).astype(as_array(example).dtype)
        return cls(key, is_input, shape, "fixed", Part.of(example, name))

    @property
    def name(self) -> str:
        """What to call it."""
        return name_of(self.key, self.is_input)

    @property
    def labels(self) -> list[str]:
        """What to call each column of its table."""
        columns = self.part.columns or range(self.part.width)
        return [f"{self.name} {x}" if self.part.width > 1 else self.name for x in columns]

    def rows(self, size: int) -> int:
        """Return the rows of its table at a model's size, or the most seen if they are random."""
        first = size if self.length == "size" else math.prod(self.shape[:1])
        return first * math.prod(self.shape[1:]) // self.part.width

    def read(self, data: Any, name: str, warned: set[Labels] | None) -> Array:
        """Check an array's shape, and return its values in that shape."""
        part, rest = self.part, self.shape[1:]
        values = part.ordered(data, name, warned)
        if values.size == 0 and self.length == "random":
            return values.reshape(0, *rest)
        if (
            len(self.shape) <= 2
            and values.shape[1:] == (1,) * (values.ndim - 1)
            and part.width == 1
        ):
            values = values.reshape(-1, *rest)  # A number, a list and a column are all the same.
        if values.shape[1:] != rest or values.ndim == 0 or (not self.shape and len(values) != 1):
            raise ShapeError(self._mismatch(name, data))
        if self.length == "fixed" and len(values) != math.prod(self.shape[:1]):
            raise LengthError(self._mismatch(name, data), self.name)
        return values

    def restore(self, values: Array) -> Any:
        """Give flat values the simulator's shape and type."""
        values = self.part.restore(values.reshape(-1, self.part.width))
        return values.reshape(-1, *self.shape[1:]) if self.shape else values.item()

    def describe(self) -> str:
        """Write its shape for a message."""
        first = {"size": "n", "random": "any"}.get(self.length)
        shape = (first, *self.shape[1:]) if first else self.shape
        return str(shape).replace("'", "")

    def _mismatch(self, name: str, data: Any) -> str:
        shape = as_array(data).shape
        return f"{name} has shape {shape}, but the model's has shape {self.describe()}."


def name_of(key: str, is_input: bool) -> str:
    """Name an array, so that an input and an output with one key differ."""
    return f"input {key}".strip() if is_input else key or "data"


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
    given = tuple(map(str, data)) if isinstance(data, Mapping) else (labels_of(data) or [()])[-1]
    if (places := find(given, keys, name)) is None:
        has = f"the keys {list(given)}" if given else f"the type {type(data).__name__}"
        raise ShapeError(f"{name} must be a dict with the keys {list(keys)}, but has {has}.")
    if isinstance(data, Mapping):
        values = list(data.values())
        return [values[place] for place in places]
    return [as_array(data, [place])[..., 0] for place in places]


def describe_arrays(
    examples: Sequence[Any],
    sizes: Sequence[int],
    is_input: bool,
    random: Collection[str],
    name: str,
) -> list[NamedArray]:
    """Learn the arrays of examples made at these sizes. ``random`` names some of random length."""
    keys, arrays = tuple(keyed(examples[0], name)), []
    columns = zip(*(pick(example, keys, name) for example in examples), strict=True)
    for key, seen in zip(keys, columns, strict=True):
        array = NamedArray.of(key, is_input, seen, f"{name}[{key!r}]" if key else name)
        lengths = [len(np.atleast_1d(as_array(each))) for each in seen]
        if len(set(sizes)) > 1 and lengths == list(sizes):
            array = replace(array, length="size")
        elif array.shape and (len(set(lengths)) > 1 or 0 in lengths or array.name in random):
            array = replace(array, length="random", part=replace(array.part, labels=()))
        arrays.append(array)
    return arrays
