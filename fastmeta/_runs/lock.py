"""Keeping a second run away from a checkpoint that is in use."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from fastmeta._runs.archives import FilePath
from fastmeta._runs.database import is_locked


@contextlib.contextmanager
def sole_use_of(checkpoint: FilePath | None, seconds_to_wait: float = 0) -> Iterator[None]:
    """Hold a lock on an empty file beside a checkpoint, or raise if another run holds it.

    SQLite's locks serve on every system, also between threads. They end with a killed process,
    and forked workers do not inherit them.
    """
    with contextlib.ExitStack() as stack:
        if checkpoint is not None:
            path = Path(f"{Path(checkpoint).resolve()}-lock")
            try:
                lock = stack.enter_context(
                    contextlib.closing(sqlite3.connect(path, seconds_to_wait))
                )
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
            except sqlite3.Error as error:
                # A folder that is absent or read-only is reported by whatever writes there.
                if is_locked(error):
                    raise OSError(
                        f"The checkpoint {checkpoint} is in use by another run. Wait for that run "
                        "to end, or choose another path."
                    ) from None
            stack.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows keeps an open file, and the next run reuses it.
        path.unlink()
