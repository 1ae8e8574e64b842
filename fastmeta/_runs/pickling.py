"""Pickling objects that hold a user's functions and distributions."""

import io
from collections.abc import Callable
from typing import Any

import cloudpickle


def dumps(value: Any) -> bytes:
    """Pickle by value what has no importable name, such as lambdas and a notebook's functions."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def reduce_by_value(build: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """Serve ``__reduce__``, so that plain pickle carries all that `dumps` does."""
    return _rebuild, (build, dumps(arguments))


def _rebuild(build: Callable[..., Any], payload: bytes) -> Any:
    return build(*cloudpickle.loads(payload))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickle calls __new__ with no arguments, and SciPy's Normal then makes a standard normal.
        if type(value).__module__ == "scipy.stats._new_distributions":
            return _blank, (type(value),), vars(value)
        return super().reducer_override(value)


def _blank(kind: type) -> Any:
    return object.__new__(kind)
