"""Refusing an array that cannot fit in memory, before any work is done."""

import contextlib
import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 1 << 26
_LIMIT_IF_UNKNOWN = 1 << 40


def require_memory(
    n_values: int, what: str, advice: str = "", *, limit: int | None = None, itemsize: int = 8
) -> None:
    """Raise if the values pass a stated ``limit``, or the memory of the machine or its container.

    An allocation that large often succeeds, and the process is killed later while filling it.
    """
    n_bytes = n_values * itemsize
    if limit is not None and n_values > limit:
        room = f"the limit is {limit:,} values"
    elif n_bytes > _ALWAYS_FITS and n_bytes > (size := _memory_size()):
        room = f"there are only {size / 1e9:,.1f} GB of memory"
    else:
        return
    raise ValueError(f"{what} would need {n_bytes / 1e9:,.1f} GB, but {room}. {advice}".strip())


def _memory_size() -> int:
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
            limits.append(int(Path(path).read_text()))
    return min(limits, default=_LIMIT_IF_UNKNOWN)
