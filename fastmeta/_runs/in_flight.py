"""Keeping enough tasks in flight for the workers that there are, and taking their results."""

import collections
import concurrent.futures
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

LEAST_PER_WORKER = 3
# Waits are cut into spells, since on Windows one with no time-out cannot hear Ctrl-C.
SECONDS_PER_WAIT = 0.25


class Pool:
    """Workers behind ``concurrent.futures``. ``submit`` takes a task, and returns its future."""

    def __init__(self, submit: Callable[[Any], Any], n_workers: int) -> None:
        self._submit, self._n_workers = submit, n_workers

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

    def cancel(self, pending: Sequence[Any]) -> None:
        """Give up the tasks that have not begun."""
        for future in pending:
            future.cancel()


def results_of(
    pool: Pool,
    tasks: Iterable[Any],
    most_per_worker: int = LEAST_PER_WORKER,
    *,
    ordered: bool = True,
) -> Generator[Any, None, None]:
    """Yield the tasks' results, in order or as they finish.

    A task is drawn only when there is room for it. Each spell of waiting makes room for one more
    per worker. So a slow task does not leave the others idle, and an adaptive cluster sees enough
    work to grow. Results cannot pile up behind a slow reader, since that one never waits.
    """
    pending: collections.deque[Any] = collections.deque()
    tasks, waited = iter(tasks), 0.0
    try:
        while True:
            per_worker = min(LEAST_PER_WORKER + int(waited / SECONDS_PER_WAIT), most_per_worker)
            room = max(per_worker * pool.count_workers() - len(pending), 0)
            pending.extend(pool.submit(list(itertools.islice(tasks, room))))
            if not pending:
                return
            start = time.monotonic()
            queue = pending if ordered else pool.finished(pending)
            results = pool.take(queue) if queue else []
            waited += time.monotonic() - start
            taken = list(itertools.islice(queue, len(results)))
            for future, result in zip(taken, results, strict=True):
                pending.remove(future)
                yield result
    finally:
        pool.cancel(pending)
