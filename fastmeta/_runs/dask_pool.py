"""A Dask cluster, whose workers come and go, and where every message has a price."""

import contextlib
import functools
import itertools
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dask import distributed

from fastmeta._runs.in_flight import SECONDS_PER_WAIT, Pool, WorkerLost
from fastmeta._runs.pickling import dumps, dumps_in_parts, loads_in_parts
from fastmeta._runs.threads import as_worker

_MAX_RESULTS_AT_ONCE = 32
_PARTS_KEPT = 4
_SECONDS_PER_BUNDLE, _BYTES_PER_BUNDLE, _MAX_BUNDLE = 1.0, 1 << 23, 16
_parts: dict[str, bytes] = {}  # A worker's, from the least recently used on.
_opening = threading.Lock()


class DaskPool(Pool):
    """It takes `bundles` of tasks, and yields their results as lists.

    ``executor`` is a client, or made by one.
    """

    death = distributed.KilledWorker

    def __init__(self, executor: Any) -> None:
        self._client = getattr(executor, "_client", executor)
        self._options = {**getattr(executor, "_kwargs", {}), "pure": False}
        self._n_workers, self._counted = 1, -SECONDS_PER_WAIT
        self._tasks_per_bundle = 1

    def bundles(self, tasks: Iterable[Any], *, alone: bool) -> Iterator[list[Any]]:
        """Group quick tasks with small results, since Dask spends milliseconds on each."""
        tasks = iter(tasks)
        while bundle := list(itertools.islice(tasks, 1 if alone else self._tasks_per_bundle)):
            yield bundle

    @contextlib.contextmanager
    def serving(self, work: Callable[[Any], Any]) -> Iterator[None]:
        """Leave the work with the scheduler, from which each worker fetches what it lacks.

        Unlike scattered data, it needs no worker yet and outlives them all.
        """
        self._job, (self._root, parts) = f"fastmeta-{uuid.uuid4().hex}", dumps_in_parts(work)
        with contextlib.ExitStack() as stack:
            for digest, part in parts.items():
                variable = distributed.Variable(f"{self._job}-{digest}", self._client)
                variable.set(part)
                stack.callback(variable.delete)
            yield

    def count_workers(self) -> int:
        """Ask the scheduler, at most once a spell."""
        if time.monotonic() >= self._counted + SECONDS_PER_WAIT:
            self._n_workers = max(1, sum(self._client.nthreads().values()))
            self._counted = time.monotonic()
        return self._n_workers

    def submit(self, tasks: list[Any]) -> Iterable[Any]:
        """Send tasks as bytes, which Dask does not search for other tasks."""
        if not tasks:
            return []
        run = functools.partial(_run_bundle, self._job, self._root)
        return self._client.map(run, list(map(dumps, tasks)), key="fastmeta", **self._options)

    def take(self, pending: Sequence[Any]) -> list[Any]:
        """Wait for a third of the tasks, which leaves the workers enough, and take what is done."""
        last = min(len(pending) // 3, _MAX_RESULTS_AT_ONCE - 1)
        self._wait_for_any([pending[0] if pending[last].done() else pending[last]])
        first = itertools.islice(pending, _MAX_RESULTS_AT_ONCE)
        finished = list(itertools.takewhile(lambda each: each.status == "finished", first))
        if not finished and not pending[0].done():
            return []
        results = self._client.gather(finished) if finished else [pending[0].result()]
        for future in finished:  # Or the loss of a worker would have them computed again.
            future.release()
        timed = list(map(pickle.loads, results))
        seconds, last = timed[-1]
        fullness = max(seconds / _SECONDS_PER_BUNDLE, len(results[-1]) / _BYTES_PER_BUNDLE)
        self._tasks_per_bundle = max(1, min(int(len(last) / fullness), 2 * len(last), _MAX_BUNDLE))
        return [bundle for _, bundle in timed]

    def finished(self, pending: Sequence[Any]) -> list[Any]:
        """Return the futures that are done, once there is one, or none after a spell of waiting."""
        self._wait_for_any(pending)
        return [future for future in pending if future.done()]

    def arrived(self, pending: Sequence[Any]) -> list[Any]:
        """Return the results that the workers hold, if the cluster is still there."""
        finished = [future for future in pending if future.status == "finished"]
        with contextlib.suppress(Exception):  # It must not hide the error that ended the run.
            results = self._client.gather(finished, errors="skip") if finished else []
            return [pickle.loads(each)[1] for each in results]
        return []

    def loss(self, pending: Mapping[Any, Any]) -> WorkerLost:
        """Name the tasks that Dask gave up. It also blames those that only waited on a worker."""
        failed = [future for future in pending if future.status == "error"]
        lost = [future for future in failed if isinstance(future.exception(), self.death)]
        return WorkerLost([task for future in lost for task in pending[future]], True)

    def cancel(self, pending: Sequence[Any]) -> None:
        """Cancel them in one message."""
        if pending:
            self._client.cancel(list(pending))

    def _wait_for_any(self, futures: Sequence[Any]) -> None:
        if not any(future.done() for future in futures):
            gave_up = contextlib.suppress(TimeoutError, distributed.CancelledError)
            with gave_up, self._client.as_current():  # Or Dask asks the default client.
                distributed.wait(list(futures), SECONDS_PER_WAIT, "FIRST_COMPLETED")


@functools.lru_cache(maxsize=2)
def _open(job: str, root: str) -> Any:
    def fetch(digest: str) -> bytes:
        part = _parts.pop(digest, None)
        if part is None:
            variable = distributed.Variable(f"{job}-{digest}", distributed.get_client())
            # It is set before any task is sent. If it is gone, so is the job, and waiting is idle.
            part = bytes(variable.get(timeout="100 ms"))
        _parts[digest] = part
        for old in list(_parts)[:-_PARTS_KEPT]:
            del _parts[old]
        return part

    return loads_in_parts(root, fetch)


def _run_bundle(job: str, root: str, bundle: bytes) -> bytes:
    with _opening:
        work = _open(job, root)
    with as_worker():
        start = time.perf_counter()
        results = list(map(work, pickle.loads(bundle)))
        return dumps((time.perf_counter() - start, results))
