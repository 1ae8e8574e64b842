"""Keeping enough tasks in flight for the workers that there are, and taking their results."""

import collections
import concurrent.futures
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

LEAST_PER_WORKER = 3
# Waits are cut into spells, since on Windows one with no time-out cannot hear Ctrl-C.
SECONDS_PER_WAIT = 0.25


Rescue = Callable[[Any], object]


class WorkerLost(RuntimeError):
    """A worker died in one of the ``tasks``. Some executors can go on after that."""

    def __init__(self, tasks: list[Any], can_go_on: bool, advice: str = "") -> None:
        super().__init__(f"A worker died, as after a crash or for lack of memory. {advice}".strip())
        self.tasks, self.can_go_on, self.advice = tasks, can_go_on, advice


class Pool:
    """Workers behind ``concurrent.futures``. ``submit`` takes a task, and returns its future.

    ``advice`` is for when a worker dies, which the executor tells by raising a `death`.
    """

    death: type[Exception] = concurrent.futures.BrokenExecutor

    def __init__(self, submit: Callable[[Any], Any], n_workers: int, advice: str = "") -> None:
        self._submit, self._n_workers, self._advice = submit, n_workers, advice

    def count_workers(self) -> int:
        """Return how many tasks can run at once, just now."""
        return self._n_workers

    def submit(self, tasks: list[Any]) -> Iterable[Any]:
        """Start tasks, and return their futures."""
        return map(self._submit, tasks)

    def take(self, pending: Sequence[Any]) -> list[Any]:
        """Return the results of the first few futures, or none after a spell of waiting."""
        try:
            return [pending[0].result(timeout=SECONDS_PER_WAIT)]
        except TimeoutError:  # The task itself may have raised this.
            return [pending[0].result()] if pending[0].done() else []

    def finished(self, pending: Sequence[Any]) -> list[Any]:
        """Return the futures that are done, once there is one, or none after a spell of waiting."""
        done, _ = concurrent.futures.wait(pending, SECONDS_PER_WAIT, "FIRST_COMPLETED")
        return [future for future in pending if future in done]

    def arrived(self, pending: Sequence[Any]) -> list[Any]:
        """Return the results that are there already."""
        return [future.result() for future in pending if _has_result(future)]

    def loss(self, pending: Mapping[Any, Any]) -> WorkerLost:
        """Name the tasks that were running. A pool starts them in order, and a death breaks it."""
        failed = [task for future, task in pending.items() if not _has_result(future)]
        return WorkerLost(failed[: self._n_workers], False, self._advice)

    def cancel(self, pending: Sequence[Any]) -> None:
        """Give up the tasks that have not begun."""
        for future in pending:
            future.cancel()


def _has_result(future: Any) -> bool:
    return bool(future.done() and not future.cancelled() and future.exception() is None)


def results_of(
    pool: Pool,
    tasks: Iterable[Any],
    most_per_worker: int = LEAST_PER_WORKER,
    *,
    rescue: Rescue | None = None,
) -> Generator[Any, None, None]:
    """Yield the tasks' results, in order, or with a ``rescue`` as they finish.

    If the run is cut short, ``rescue`` gets every result that had arrived. The one that was yielded
    last may be among them.

    A task is drawn only when there is room for it. Each spell of waiting makes room for one more
    per worker. So a slow task does not leave the others idle, and an adaptive cluster sees enough
    work to grow. Results cannot pile up behind a slow reader, since that one never waits.
    """
    pending: dict[Any, Any] = {}  # From each future to its task.
    ready: collections.deque[Any] = collections.deque()
    tasks, waited = iter(tasks), 0.0
    try:
        while True:
            per_worker = min(LEAST_PER_WORKER + int(waited / SECONDS_PER_WAIT), most_per_worker)
            room = max(per_worker * pool.count_workers() - len(pending), 0)
            drawn = list(itertools.islice(tasks, room))
            pending.update(zip(pool.submit(drawn), drawn, strict=True))
            if not pending:
                return
            start = time.monotonic()
            queue = pool.finished(list(pending)) if rescue else list(pending)
            ready.extend(pool.take(queue) if queue else [])
            waited += time.monotonic() - start
            for future in queue[: len(ready)]:
                del pending[future]
            while ready:
                yield ready[0]
                ready.popleft()
    except pool.death as error:
        if not (loss := pool.loss(pending)).tasks:
            raise
        raise loss from error
    finally:
        try:
            if rescue:
                for result in (*ready, *pool.arrived(list(pending))):
                    rescue(result)
        finally:
            pool.cancel(list(pending))
