"""Running tasks: here, on a ``concurrent.futures`` executor, or on Dask."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

import cloudpickle

from fastmeta._runs.forks import CURE, forks_with_openmp
from fastmeta._runs.in_flight import LEAST_PER_WORKER, Pool, Rescue, results_of
from fastmeta._runs.pickling import dumps
from fastmeta._runs.threads import as_worker

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_PER_WORKER = 32


def check_executor(executor: Any) -> None:
    """Raise unless ``executor`` is None or can take tasks."""
    is_submitit = any(kind.__module__.startswith("submitit.") for kind in type(executor).__mro__)
    if executor is not None and (is_submitit or not callable(getattr(executor, "submit", None))):
        raise _unsuitable(executor)


def _unsuitable(executor: Any) -> TypeError:
    return TypeError(
        "executor must be a dask.distributed.Client or a concurrent.futures.Executor, not "
        f"{executor!r}. For Slurm and other queues, pass a Client of a dask-jobqueue cluster, "
        "such as Client(SLURMCluster(...))."
    )


def map_tasks(
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task] | Callable[[Callable[[], int]], Iterable[Task]],
    executor: Any,
    *,
    rescue: Rescue | None = None,
) -> Generator[Result, None, None]:
    """Yield ``work(shared, task)`` for each task, with a bounded number in flight.

    ``shared`` may hold lambdas and compiled functions. A worker unpickles it once, so it compiles
    once. Scheduling and retries are left to the executor. ``tasks`` may be a function, which cuts
    small ones to suit a count of the workers. `results_of` says what ``rescue`` does.
    """
    check_executor(executor)
    if executor is None:
        yield from (work(shared, task) for task in _cut(tasks, lambda: 1))
    elif hasattr(getattr(executor, "_client", executor), "scheduler_info"):
        from fastmeta._runs.dask_pool import DaskPool

        with (cluster := DaskPool(executor)).serving(functools.partial(work, shared)):
            bundles = cluster.bundles(_cut(tasks, cluster.count_workers), alone=callable(tasks))
            rescue_bundle = (lambda bundle: list(map(rescue, bundle))) if rescue else None
            results = results_of(cluster, bundles, _MOST_PER_WORKER, rescue=rescue_bundle)
            with contextlib.closing(results):
                yield from itertools.chain.from_iterable(results)
    else:
        submit = functools.partial(_submit, executor, dumps((work, shared)))
        n_workers = getattr(executor, "_max_workers", None) or os.cpu_count() or 1
        pool = Pool(submit, n_workers, CURE * forks_with_openmp(executor))
        # These results wait in the driver's memory, so only small ones may be many.
        most = _MOST_PER_WORKER if callable(tasks) else LEAST_PER_WORKER
        yield from results_of(pool, _cut(tasks, pool.count_workers), most, rescue=rescue)


def _submit(executor: Any, payload: bytes, task: Any) -> Future[Any]:
    if not isinstance(future := executor.submit(_run_task, payload, task), Future):
        raise _unsuitable(executor)
    return future


def _cut(tasks: Any, count_workers: Callable[[], int]) -> Iterable[Any]:
    return tasks(count_workers) if callable(tasks) else tasks


@functools.lru_cache(maxsize=2)
def _unpickle(payload: bytes) -> Any:
    return cloudpickle.loads(payload)


def _run_task(payload: bytes, task: Any) -> Any:
    work, shared = _unpickle(payload)
    with as_worker():
        return work(shared, task)
