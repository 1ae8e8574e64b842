"""Pickling objects that hold a user's functions."""

from collections.abc import Callable
from typing import Any

import cloudpickle


def reduce_by_value(build: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """Serve ``__reduce__``, so that plain pickle carries lambdas and a notebook's functions."""
    return _rebuild, (build, cloudpickle.dumps(arguments))


def _rebuild(build: Callable[..., Any], payload: bytes) -> Any:
    return build(*cloudpickle.loads(payload))
