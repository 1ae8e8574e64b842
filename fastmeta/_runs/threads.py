"""Threads: spreading GIL-free blocks over them, and holding BLAS to one."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from fastmeta._runs.in_flight import Pool, Rescue, results_of
from fastmeta._typing import Array

Block = TypeVar("Block")
Result = TypeVar("Result")

_this_thread = threading.local()


def iterate_blocks(
    work: Callable[[Block, Array], Result],
    blocks: Iterable[Block],
    *,
    threaded: bool,
    rescue: Rescue | None = None,
) -> Generator[Result, None, None]:
    """Yield ``work(block, stop)`` for each block, with a bounded number in flight.

    ``stop[0]`` turns true after an error or Ctrl-C, and compiled loops poll it. They run off the
    calling thread even with one core, because only that thread can hear Ctrl-C.
    """
    stop = np.zeros(1, np.bool_)
    if not threaded or getattr(_this_thread, "is_worker", False):
        yield from (work(block, stop) for block in blocks)
        return
    n_threads = numba.get_num_threads()
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="fastmeta")
    try:
        workers = Pool(lambda block: pool.submit(work, block, stop), n_threads)
        yield from results_of(workers, blocks, rescue=rescue)
    finally:
        stop[0] = True
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(tasks: Iterable[Callable[[], Result]]) -> list[Result]:
    """Run independent pieces of NumPy's work on threads, each with the caller's error state."""
    if getattr(_this_thread, "is_worker", False):
        return [task() for task in tasks]
    context = contextvars.copy_context()

    def run(task: Callable[[], Result], _stop: Array) -> Result:
        with as_worker():
            return context.copy().run(task)

    return list(iterate_blocks(run, tasks, threaded=True))


class _BlasLimit:
    """threadpoolctl's limit is process-wide, so the first user sets it and the last lifts it."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.n_users = 0
        self.original: list[int] = []


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        # threadpoolctl 3.8 gives OpenBLAS to the first thread that limits it, and silently
        # ignores the public setter in every other. Results must not depend on who came first.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


_limit = _BlasLimit()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS and LAPACK to one thread, since their rounding depends on the thread count."""
    global _limit
    if _limit.pid != os.getpid():  # A fork copies the lock, but not the thread that holds it.
        _limit = _BlasLimit()
    limit = _limit
    with limit.lock:
        if limit.n_users == 0:
            limit.original = [library.num_threads for library in _blas_libraries()]
        _set_blas_threads([1] * len(limit.original))  # Some libraries keep a limit per thread.
        limit.n_users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.n_users -= 1
            if limit.n_users == 0:
                _set_blas_threads(limit.original)


@contextlib.contextmanager
def as_worker() -> Iterator[None]:
    """Keep a task to the one core that its executor gave it."""
    _this_thread.is_worker = True
    try:
        with one_blas_thread():
            yield
    finally:
        _this_thread.is_worker = False
