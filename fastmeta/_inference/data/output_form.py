"""The form of a simulator's output, before a model's ``noise`` turns it into data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import as_table, columns_in, library_of
from fastmeta._base.errors import ShapeError
from fastmeta._typing import Array

MAX_VALUES = 20_000  # Every run keeps them all, and every emulated one computes them.


class OutputForm(NamedTuple):
    """One array, a dict of arrays, or a table's columns. An output is kept as one flat row."""

    keys: tuple[str, ...]  # One array alone has none.
    shapes: tuple[tuple[int, ...], ...]
    are_whole: tuple[bool, ...]  # Whether each has a type of whole numbers.
    library: str = ""  # That of a table.

    @classmethod
    def of(cls, output: Any, name: str) -> "OutputForm":
        """Describe an example, or raise ValueError if it is not made of a few numbers."""
        arrays = _arrays_in(output)
        if not all(isinstance(key, str) for key in arrays):
            raise ShapeError(f"{name} must have names that are text, not {list(arrays)}.")
        form = cls(
            tuple(filter(None, arrays)),
            tuple(as_floats(x, name).shape for x in arrays.values()),
            tuple(np.asarray(x).dtype.kind in "biu" for x in arrays.values()),
            "" if isinstance(output, Mapping) else library_of(output),
        )
        if not 0 < form.width <= MAX_VALUES:
            raise ShapeError(f"{name} has {form.width:,} values, and may have 1 to {MAX_VALUES:,}.")
        return form

    @property
    def width(self) -> int:
        """The number of values."""
        return sum(map(math.prod, self.shapes))

    def flat(self, output: Any, name: str) -> Array:
        """Check an output, and lay its values end to end."""
        arrays = _arrays_in(output)
        found = {key: as_floats(x, name) for key, x in arrays.items()}
        wanted = dict(zip(self.keys or ("",), self.shapes, strict=True))
        if (shapes := {key: x.shape for key, x in found.items()}) != wanted:
            raise ShapeError(
                f"{name} has shape {shapes.get('', shapes)}, but the first had "
                f"{wanted.get('', wanted)}. With noise=, every output must have the same shape."
            )
        return np.concatenate([found[key] for key in wanted], axis=None)

    def restore(self, row: Array) -> Any:
        """Undo `flat`."""
        arrays, start = [], 0
        for shape, is_whole in zip(self.shapes, self.are_whole, strict=True):
            values = row[start : (start := start + math.prod(shape))].reshape(shape)
            arrays.append((np.rint(values).astype(np.int64) if is_whole else values.copy())[()])
        if self.library:
            return as_table(np.column_stack(arrays), self.keys, self.library)
        return dict(zip(self.keys, arrays, strict=True)) if self.keys else arrays[0]

    def suited_to(self, rows: Array) -> "OutputForm":
        """Take as whole only the arrays that are so in all of these outputs too."""
        arrays = np.hsplit(rows, np.cumsum(list(map(math.prod, self.shapes)))[:-1])
        pairs = zip(self.are_whole, arrays, strict=True)
        return self._replace(
            are_whole=tuple(is_whole and not (x % 1).any() for is_whole, x in pairs)
        )


def _arrays_in(output: Any) -> dict[Any, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    return dict(columns_in(output)) if library_of(output) else {"": output}
