"""Objects as a tree of parts. Each has a ``kind`` in the header, and arrays named by its path.

A kind fixes what a part's arrays mean for good. To change that, add a kind and keep the old one.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from fastmeta._typing import Array

Read = TypeVar("Read", bound=Callable[..., Any])
Write = Callable[[Any], Mapping[str, Any]]

# What a reader may raise on a header that has been damaged.
DAMAGE = (KeyError, TypeError, ValueError, IndexError, OverflowError)

_WRITERS: dict[type, tuple[str, Write]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def kind(name: str, write: Write, *classes: type) -> Callable[[Read], Read]:
    """Register a reader, with the function that names the fields of these classes in a file."""

    def register(read: Read) -> Read:
        _WRITERS.update(dict.fromkeys(classes, (name, write)))
        _READERS[name] = read
        return read

    return register


def fields(*names: str) -> Write:
    """Store these attributes under their own names. If one is renamed, write a function instead."""
    return lambda part: {name: getattr(part, name) for name in names}


def flatten(value: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """Return a value's entry in the header, and put its arrays and floats into ``arrays``."""
    if type(value) in _WRITERS:
        name, write = _WRITERS[type(value)]
        entry = {"kind": name}
        for field, item in write(value).items():
            if isinstance(item, np.ndarray | float):
                arrays[path + field] = np.asarray(item)
            else:
                entry[field] = flatten(item, arrays, f"{path}{field}/")
        return entry
    if isinstance(value, tuple | list):
        return [flatten(item, arrays, f"{path}{i}/") for i, item in enumerate(value)]
    return value


class Stored:
    """One part of a file. Readers check every shape through it, since kernels check none."""

    def __init__(self, entry: Any, arrays: Mapping[str, Array], path: str = "") -> None:
        self.entry, self.arrays, self.path = entry, arrays, path

    def __getitem__(self, field: str) -> Any:
        return self.entry[field]

    def read(self, role: Any, *context: Any) -> Any:
        """Build the part, which must be a ``role``. Its reader is given ``context``."""
        name = self["kind"]
        self.require(name in _READERS, f"is of the kind {name!r}, which needs a newer fastmeta")
        part = _READERS[name](self, *context)
        self.require(isinstance(part, role), f"cannot be of the kind {name!r}")
        return part

    def part(self, field: str, role: Any, *context: Any) -> Any:
        """Read a part of this one."""
        return Stored(self[field], self.arrays, f"{self.path}{field}/").read(role, *context)

    def parts(self, field: str) -> list["Stored"]:
        """List a run of parts, to be read one by one."""
        return [
            Stored(entry, self.arrays, f"{self.path}{field}/{i}/")
            for i, entry in enumerate(self[field])
        ]

    def array(
        self,
        field: str,
        *shape: int | None,
        dtype: Any = float,
        finite: bool = True,
        empty: bool = False,
    ) -> Array:
        """Return an array of this shape, where None is any length but 0, unless ``empty``."""
        array = self.arrays[self.path + field]
        fits = array.ndim == len(shape) and all(
            (length > 0 or empty) if wanted is None else length == wanted
            for length, wanted in zip(array.shape, shape, strict=True)
        )
        self.require(
            fits and array.dtype == dtype,
            f"has {field} as {array.shape} of {array.dtype}, not {shape} of {np.dtype(dtype)}",
        )
        self.require(not finite or np.isfinite(array).all(), f"has {field} that is not finite")
        return array

    def optional(self, field: str, *shape: int | None, **options: Any) -> Array | None:
        """Return an array that may be absent."""
        return self.array(field, *shape, **options) if self.path + field in self.arrays else None

    def require(self, condition: Any, problem: str) -> None:
        """Refuse the file unless this holds."""
        if not condition:
            raise ValueError(f"{self.path.rstrip('/') or 'it'} {problem}")
