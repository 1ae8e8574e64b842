"""What a user may pass as ``statistics=``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from fastmeta._base.checks import require_choice

BUILT_IN = "raw", "moments", "iid", "series"
Entry = str | Callable[[Any], Any]
StatisticsSpec = Entry | Sequence[Entry] | Mapping[str, Entry | Sequence[Entry]]


class OfKey:
    """A user's function of one array, as a function of the whole data set."""

    def __init__(self, function: Callable[[Any], Any], key: str) -> None:
        self.function, self.key = function, key
        self.__name__ = f"{getattr(function, '__name__', type(function).__name__)} of {key}"

    def __call__(self, data: Any) -> Any:
        """Look among the outputs, and then among the inputs."""
        sides = data[::-1] if isinstance(data, tuple) else [data]
        return self.function(
            next(x for x in sides if isinstance(x, dict) and self.key in x)[self.key]
        )


def entries_of(spec: Any) -> tuple[Entry, ...]:
    """List the families and functions that a choice joins."""
    if isinstance(spec, Mapping):
        pairs = ((key, entry) for key in sorted(spec) for entry in entries_of(spec[key]))
        return tuple(OfKey(entry, key) if callable(entry) else entry for key, entry in pairs)
    return tuple(spec) if isinstance(spec, list | tuple) else (spec,)


def check_statistics(spec: Any, *, keyed: bool = True) -> StatisticsSpec:
    """Check a user's choice, and return a copy of it."""
    if isinstance(spec, Mapping):
        if not keyed or not all(isinstance(key, str) for key in spec):
            raise TypeError(f"statistics must map names to families or functions, not {spec!r}.")
        return {key: cast(Entry, check_statistics(own, keyed=False)) for key, own in spec.items()}
    several = isinstance(spec, list | tuple)
    if several and not spec:
        raise ValueError("statistics is an empty list. Name a family or a function.")
    for entry in entries_of(spec):
        if not callable(entry):
            choices = list(BUILT_IN) if several else ["auto", *BUILT_IN]
            require_choice(entry, "statistics, unless it is a function,", choices)
    return tuple(spec) if several else spec
