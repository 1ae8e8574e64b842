"""Telling the user why a first run waits."""

import functools
import logging
import multiprocessing
import threading
import time
from typing import Any

from numba.core import event

_SECONDS_BEFORE_TELLING = 2.0
_KEPT = "fastmeta is compiling the kernels that this call needs. This happens only once."
_NOT_KEPT = (
    "fastmeta is compiling its kernels, and has no folder to keep them in. For this to happen only "
    "once, set NUMBA_CACHE_DIR to a folder that it can write."
)


class _Notice(event.Listener):
    """Speaks once a process has spent two seconds on fastmeta's kernels, even in mid-compile."""

    def __init__(self) -> None:
        self.seconds, self.outermost, self.start = 0.0, None, 0.0

    def on_start(self, compiling: Any) -> None:
        dispatcher = compiling.data["dispatcher"]
        is_ours = str(dispatcher.py_func.__module__).startswith("fastmeta.")
        if is_ours and self.outermost is None and self.seconds < _SECONDS_BEFORE_TELLING:
            self.outermost, self.start = compiling.data, time.monotonic()
            is_kept = bool(dispatcher.stats.cache_path)
            self.timer = threading.Timer(
                _SECONDS_BEFORE_TELLING - self.seconds, tell_once, [is_kept]
            )
            self.timer.start()

    def on_end(self, compiling: Any) -> None:
        if compiling.data is self.outermost:
            self.timer.cancel()
            self.timer.join()
            self.seconds, self.outermost = self.seconds + time.monotonic() - self.start, None


@functools.cache
def tell_once(is_kept: bool) -> None:
    """Say it on standard error, through the logger ``fastmeta``."""
    if multiprocessing.parent_process() is None:  # Workers would all say the same.
        logging.getLogger("fastmeta").warning(_KEPT if is_kept else _NOT_KEPT)


def announce_long_compiles() -> None:
    """Listen to Numba, which compiles one function at a time."""
    event.register("numba:compile", _Notice())
