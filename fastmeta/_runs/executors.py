"""Running tasks in order: here, on a ``concurrent.futures`` executor, or on Dask."""

import functools
import os
import uuid
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

import cloudpickle

from fastmeta._runs.pickling import dumps
from fastmeta._runs.threads import as_worker, in_order

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


def check_executor(executor: Any) -> None:
    """Raise unless ``executor`` is None or can take tasks."""
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(
            "executor must be a dask.distributed.Client or a concurrent.futures.Executor, "
            f"not {executor!r}."
        )


def map_tasks(
    work: Callable[[Shared, Task], Result], shared: Shared, tasks: Iterable[Task], executor: Any
) -> Generator[Result, None, None]:
    """Yield ``work(shared, task)`` for each task, in order, with a bounded number in flight.

    ``shared`` may hold lambdas and compiled functions. A worker unpickles it once, so it compiles
    once. Scheduling and retries are left to the executor.
    """
    check_executor(executor)
    if executor is None:
        yield from (work(shared, task) for task in tasks)
        return
    payload: Any = dumps((work, shared))
    submit = executor.submit
    is_dask = hasattr(executor, "scheduler_info")
    if is_dask:
        submit = functools.partial(executor.submit, pure=False)
        # As a task's result it is sent once per worker, and unlike scattered data it can be
        # made again when a worker dies.
        payload = executor.submit(bytes, payload, key=f"fastmeta-job-{uuid.uuid4().hex}")
    futures = (submit(_run_task, payload, task) for task in tasks)
    yield from in_order(futures, lambda: _count_workers(executor, is_dask))


def _count_workers(executor: Any, is_dask: bool) -> int:
    if is_dask:
        return max(1, sum(executor.nthreads().values()))
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


@functools.lru_cache(maxsize=2)
def _unpickle(payload: bytes) -> Any:
    return cloudpickle.loads(payload)


def _run_task(payload: bytes, task: Any) -> Any:
    work, shared = _unpickle(payload)
    with as_worker():
        return work(shared, task)
