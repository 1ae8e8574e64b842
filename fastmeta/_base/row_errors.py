"""Running a loop over a user's function past the calls that raise."""

from collections.abc import Callable

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._typing import Array

OnError = Callable[[int, Exception], None]


def reraise(row: int, error: Exception) -> None:
    """Let the error through."""
    raise error


def run_resuming(run: Callable[[Array], None], n_rows: int, on_error: OnError) -> None:
    """Call ``run(cursor)``, which works from row ``cursor[0]`` on and keeps it up to date.

    When a row raises, ``on_error`` either raises in turn, or returns to go on with the next row.
    """
    cursor = np.zeros(3, np.int64)
    while cursor[0] < n_rows:
        try:
            return run(cursor)
        except ShapeError:
            raise
        except Exception as error:
            on_error(int(cursor[0]), error)
            cursor[0] += 1
