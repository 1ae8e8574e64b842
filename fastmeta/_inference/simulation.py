"""The simulation loop: from parameters to statistics, in blocks with streams of their own."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.callers import Call, Job, choose_caller
from fastmeta._inference.layout import Batch, Layout
from fastmeta._inference.model import Model
from fastmeta._inference.probing import simulation_error, statistics_error
from fastmeta._inference.statistics import Statistics, summarise_finite
from fastmeta._kernels.compile import Array
from fastmeta._runs.executors import map_tasks
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import iterate_blocks, one_blas_thread

Tick = Callable[[int], Any]

_MAX_BLOCK = 1024
_MIN_BLOCKS = 64


class Block(NamedTuple):
    """Simulations that share one random stream. Which they are depends on the run's size alone."""

    theta: Array
    sizes: Array
    seed: SeedSequence


class Watch(NamedTuple):
    """A task's links to the thread that started it. On another machine it has none."""

    stop: Array
    tick: Tick = int


class Simulator:
    """A model that is ready to run. ``example`` is a call that succeeded."""

    def __init__(self, model: Model, layout: Layout, statistics: Statistics, example: Call) -> None:
        self.model = model
        self.layout = layout
        self.statistics = statistics
        self.example = example
        self._caller = choose_caller(model, layout, example)

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.model, self.layout, self.statistics, self.example)

    def run(
        self,
        theta: Array,
        seed: SeedSequence,
        tick: Tick = int,
        executor: Any = None,
        *,
        size: int | None = None,
        done: Array | None = None,
        on_block: Callable[[Array], None] | None = None,
    ) -> tuple[Array, str]:
        """Return the statistics for ``(n, p)`` parameters, NaN for failures, and the first error.

        ``done`` holds the first rows from an earlier try, and ``on_block`` sees the rows so far.
        """
        n = len(theta)
        sizes = self.draw_sizes(n, stream(seed, "sizes")) if size is None else np.full(n, size)
        # A vectorised simulator wants few large calls. Others want enough blocks to share out.
        step = _MAX_BLOCK if self.model.batched else min(_MAX_BLOCK, max(1, -(-n // _MIN_BLOCKS)))
        out, first_error = np.empty((n, self.statistics.width)), ""
        n_done = 0 if done is None else n if len(done) >= n else len(done) // step * step
        if done is not None:
            out[:n_done] = done[:n_done]
            tick(n_done)
        starts = range(n_done, n, step)
        blocks = (Block(theta[i : i + step], sizes[i : i + step], child(seed, i)) for i in starts)
        with self.map(Simulator.run_block, self, blocks, tick, executor) as results:
            for start, (statistics, error) in zip(starts, results, strict=True):
                out[start : start + step], first_error = statistics, first_error or error
                tick(len(statistics) if executor else 0)
                if on_block:
                    on_block(out[: start + step])
        return out, first_error

    @contextlib.contextmanager
    def map(
        self, work: Callable[..., Any], shared: Any, tasks: Iterable[Any], tick: Tick, executor: Any
    ) -> Generator[Iterable[Any], None, None]:
        """Run ``work(shared, task, watch)`` in order, where this model's simulator can run."""
        if executor is None:
            results = iterate_blocks(
                lambda task, stop: work(shared, task, Watch(stop, tick)),
                tasks,
                threaded=self._caller.threaded,
            )
        else:
            results = map_tasks(functools.partial(_unwatched, work), shared, tasks, executor)
        with one_blas_thread(), contextlib.closing(results):
            yield results

    def draw_sizes(self, n: int, rng: np.random.Generator) -> Array:
        """Spread lengths evenly in the logarithm, as errors fall with a power of the length."""
        low, high = self.layout.min_rows, self.layout.max_rows
        if low == high:
            return np.full(n, low, np.int64)
        # Drawing past both ends gives the shortest and longest data a share of their own.
        logs = np.log(low) + np.log((high + 1) / low) * rng.uniform(-0.04, 1.04, n)
        return np.exp(logs).astype(np.int64).clip(low, high)

    def run_block(self, block: Block, watch: Watch) -> tuple[Array, str]:
        """Simulate and summarise a batch at a time, so that raw data are never kept."""
        rng, step = stream(block.seed), self.layout.batch_size
        out = np.empty((len(block.theta), self.statistics.width))
        errors: list[str] = []
        for start in range(0, len(out), step):
            if watch.stop[0]:
                break
            rows = slice(start, start + step)
            theta = np.array(block.theta[rows])  # A worker may have been sent it read-only.
            out[rows] = self._run_batch(
                theta, np.array(block.sizes[rows]), rng, watch.stop, errors, watch.tick
            )
        return out, "".join(errors[:1])

    def _run_batch(
        self,
        theta: Array,
        sizes: Array,
        rng: np.random.Generator,
        stop: Array,
        errors: list[str],
        tick: Tick,
    ) -> Array:
        batch = Batch(np.zeros((len(theta), self.layout.max_rows, self.layout.width)), sizes.copy())

        def drop(row: int, error: Exception) -> None:
            batch.lengths[row] = 0
            errors.append(repr(error))

        def simulator_failed(row: int, error: Exception, rebuild: Callable[[], Call]) -> None:
            if self.model.on_error == "raise":
                raise simulation_error(rebuild(), error) from error
            drop(row, error)

        def statistics_failed(row: int, error: Exception) -> None:
            if self.model.on_error == "raise":
                data = self.layout.unpack(batch.values[row, : sizes[row]])
                raise statistics_error(self.model, theta[row], data, error) from error
            drop(row, error)

        self._caller.fill(Job(theta, sizes, batch.values, rng, stop, simulator_failed, tick))
        return summarise_finite(self.statistics, batch, statistics_failed, stop)


def _unwatched(work: Callable[..., Any], shared: Any, task: Any) -> Any:
    return work(shared, task, Watch(np.zeros(1, np.bool_)))
