"""Numba's cache, made safe against upgrades, failing disks and other processes.

Numba has no public way to do this, so ``pyproject.toml`` admits no release newer than the tests'.
"""

import contextlib
import hashlib
import importlib.resources
import os
from typing import Any

import numba
from numba.core.caching import FunctionCache

from fastmeta._kernels.machinery.ahead import wait_for


def _digest_of_kernels() -> str:
    kernels = importlib.resources.files("fastmeta._kernels")
    folders = [kernels, *(each for each in kernels.iterdir() if each.is_dir())]
    files = (file for folder in folders for file in folder.iterdir())
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]


_DIGEST = _digest_of_kernels()


def enable_caching(dispatcher: Any) -> None:
    """Keep a kernel's compiled code on disk, if there is anywhere to write."""
    # Numba watches only a function's own file, though its callees are compiled into it. It names
    # the cache's files after the function, so the name carries all the kernels' source just then.
    function = dispatcher.py_func
    name, function.__qualname__ = function.__qualname__, f"{function.__qualname__}-{_DIGEST}"
    with contextlib.suppress(RuntimeError):
        cache = FunctionCache(function)
        cache._cache_file = _CheckedFiles(cache._cache_file, function.__module__)
        cache._guard_against_spurious_io_errors = lambda: contextlib.suppress(OSError)
        dispatcher._cache = cache
    function.__qualname__ = name


def is_missing(dispatcher: Any) -> bool:
    """Tell whether a kernel could be kept on disk, but has never been compiled."""
    files = getattr(dispatcher._cache, "_cache_file", None)
    return not (files is None or dispatcher.overloads or os.path.exists(files.files._index_path))


class _CheckedFiles:
    """Store each key beside its code, and take any other file for a miss.

    Two processes that add a signature at once may pick the same file. The index then points to code
    for other types, or for another processor.
    """

    def __init__(self, files: Any, module: str) -> None:
        self.files, self.flush, self.module = files, files.flush, module

    def save(self, key: Any, code: Any) -> None:
        try:
            self.files.load(key)
        except Exception:  # A damaged index would refuse every later entry.
            self.flush()
        self.files.save(key, (numba.__version__, key, code))

    def load(self, key: Any) -> Any:
        wait_for(self.module)
        with contextlib.suppress(Exception):  # Damage surfaces as any error of unpickling.
            version, own_key, code = self.files.load(key)
            return code if (version, own_key) == (numba.__version__, key) else None
        return None
