"""Keeping enough tasks in flight for the workers that there are, and taking results in order."""

import collections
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

    def cancel(self, pending: Sequence[Any]) -> None:
        """Give up the tasks that have not begun."""
        for future in pending:
            future.cancel()


def in_order(
    pool: Pool, tasks: Iterable[Any], most_per_worker: int = LEAST_PER_WORKER
) -> Generator[Any, None, None]:
    """Yield the tasks' results. A task is drawn only when there is room for it.

    Each spell of waiting makes room for one more per worker. So a slow task does not leave the
    others idle, and an adaptive cluster sees enough work to grow. Results cannot pile up behind a
    slow reader, since that one never waits.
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
            results = pool.take(pending)
            waited += time.monotonic() - start
            for result in results:
                pending.popleft()
                yield result
    finally:
        pool.cancel(pending)
