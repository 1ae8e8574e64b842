"""How kernels are compiled, and when they may use several threads."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastmeta._kernels.cache import enable_caching

Array = NDArray[Any]

# "contract" allows fused multiply-adds. Full fast-math would hide NaN from the checks, and
# reordered sums round differently in a parallel kernel and in its serial twin.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_IMPORTING_PROCESS = os.getpid()

# Multiply-adds, roughly, under which waking a second thread costs more than it saves.
_WORK_PER_BLOCK = 2_000_000
_MAX_BLOCKS = 256


# Numba's workqueue aborts the process when two threads enter it. Whoever may enter holds this.
POOL_LOCK = threading.RLock()

if numba.config.DISABLE_JIT:
    raise ImportError(
        "fastmeta's kernels use vector instructions, and cannot run with NUMBA_DISABLE_JIT=1. "
        "Unset it. To debug an @njit simulator as plain Python, pass simulate.py_func to the Model."
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial kernel that releases the GIL."""
    return _compile(function, parallel=False)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it. Python runs it uncompiled."""
    return register_jitable(forceinline=True, error_model="numpy", fastmath={"contract"})(function)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a ``prange`` loop over fixed blocks, whose number is its first argument.

    GNU OpenMP kills a forked child, and Numba's workqueue aborts when two threads enter it. So a
    serial twin runs off the main thread and in child processes. Both give the same bits, as long
    as each block writes only its own slot.
    """
    twin = FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ = f"{function.__qualname__}_serial"  # Numba's cache is keyed on this name.
    serial = kernel(twin)
    threaded = _compile(function, parallel=True)

    def run(n_blocks: int, *arguments: Any) -> Any:
        if n_blocks > 1 and _owns_thread_pool() and POOL_LOCK.acquire(blocking=False):
            try:
                return threaded(n_blocks, *arguments)
            finally:
                POOL_LOCK.release()
        return serial(n_blocks, *arguments)

    return run


def _compile(function: Callable[..., Any], *, parallel: bool) -> Any:
    dispatcher = numba.njit(parallel=parallel, **_OPTIONS)(function)
    enable_caching(dispatcher)
    return dispatcher


def _owns_thread_pool() -> bool:
    return (
        threading.current_thread() is threading.main_thread()
        and os.getpid() == _IMPORTING_PROCESS
        and multiprocessing.parent_process() is None
    )


def count_blocks(n_items: int, work_per_item: int) -> int:
    """Choose a number of blocks from the problem's size alone, never from the thread count."""
    wanted = min(n_items, n_items * work_per_item // _WORK_PER_BLOCK, _MAX_BLOCKS)
    return 1 << (max(int(wanted), 1).bit_length() - 1)  # A power of two divides evenly over cores.


@inline
def block_range(block: int, n_blocks: int, n_items: int) -> tuple[int, int]:
    """Return the first item of a block, and the item after its last."""
    index = numba.int64(block)  # prange counts without a sign, and mixing the two gives floats.
    return index * n_items // n_blocks, (index + 1) * n_items // n_blocks


@inline
def square(value: Any) -> Any:
    """Stand in for ``**``, whose code Numba shares with the flags of whoever compiled it first."""
    return value * value
