"""Pickling objects that hold a user's functions and distributions."""

import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

_LARGE = 1 << 16  # Bytes.


def dumps(value: Any) -> bytes:
    """Pickle by value what has no importable name, such as lambdas and a notebook's functions."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def dumps_in_parts(value: Any) -> tuple[str, dict[str, bytes]]:
    """Pickle with each large string of bytes apart, such as a model, which may then be kept.

    Return the digest of the outermost part, and all the parts by their digests.
    """
    parts, buffer = {}, io.BytesIO()

    def set_apart(part: bytes) -> str:
        parts[digest := hashlib.sha256(part).hexdigest()] = part
        return digest

    class Pickler(_Pickler):
        def persistent_id(self, part: Any) -> str | None:
            return set_apart(part) if type(part) is bytes and len(part) > _LARGE else None

    Pickler(buffer).dump(value)
    return set_apart(buffer.getvalue()), parts


def loads_in_parts(root: str, fetch: Callable[[str], bytes]) -> Any:
    """Undo `dumps_in_parts`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, digest: str) -> bytes:
            return fetch(digest)

    return Unpickler(io.BytesIO(fetch(root))).load()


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
        # A pickled poisson_binom would take its chances for as many separate distributions.
        if type(value).__name__ == "poisson_binomial_frozen":
            return _poisson_binom, (value.args, value.kwds)
        return super().reducer_override(value)


def _poisson_binom(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    from scipy import stats

    return stats.poisson_binom(*arguments, **keywords)


def _blank(kind: type) -> Any:
    return object.__new__(kind)
