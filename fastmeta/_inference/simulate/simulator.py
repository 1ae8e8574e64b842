"""The simulation loop: from parameters to statistics, in blocks with streams of their own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import SimulationError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import entries_of
from fastmeta._inference.simulate.call import statistics_error
from fastmeta._inference.simulate.callers import Job, choose_caller
from fastmeta._inference.simulate.given_inputs import GivenInputs
from fastmeta._inference.summaries.fixed.kinds import Statistics, as_observed, summarise_simulations
from fastmeta._runs.blocks import Block, Runner, cut
from fastmeta._runs.forks import require_safe_to_fork
from fastmeta._runs.in_flight import WorkerLost
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

Tick = Callable[[int], Any]

# Changing these changes which random numbers each simulation gets, and so breaks old checkpoints.
MAX_BLOCK = 1024  # Enough that a block's own costs vanish beside those of its simulations.
_MIN_BLOCKS = 64  # Enough for the cores of one machine to finish together.
# Log lengths are uniform in this range, where 0 is the least size and 1 the greatest, and are then
# clipped. Drawing past both ends gives the shortest and longest data a share of their own.
_SPAN_OF_SIZES = -0.04, 1.04


class Task(NamedTuple):
    """Simulations that share one random stream, unless each call has its own generator's state."""

    theta: Array
    sizes: Array
    seed: SeedSequence
    states: Array | None = None  # (n, calls, 4)
    groups: Array | None = None  # (n,), if each stands for one group of a study


class Simulator:
    """A model that is ready to run, on its own inputs or on given ones."""

    def __init__(
        self,
        model: Model,
        layout: Layout,
        statistics: Statistics,
        inputs: GivenInputs | None = None,
    ) -> None:
        self.model, self.layout, self.statistics, self.inputs = model, layout, statistics, inputs
        self._caller = choose_caller(model, layout, inputs)
        self.threaded = self._caller.threaded
        self._n_calls = inputs.n_calls if inputs else 1  # For each data set.

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.model, self.layout, self.statistics, self.inputs
        return _on_worker, (self.model._prior.trial_draws(), *parts)

    def run(
        self,
        theta: Array,
        seed: SeedSequence,
        runner: Runner | None = None,
        tick: Tick = int,
        *,
        size: int | None = None,
        name: str = "",
        few_blocks: bool = False,
    ) -> tuple[Array, str]:
        """Return the statistics for ``(n, p)`` parameters, NaN for failures, and the first error.

        ``tick`` is told of finished simulations, and a checkpoint keeps them under ``name``.
        ``few_blocks`` suits a run that is short and often repeated.
        """
        n, runner = len(theta), runner or Runner()
        first_error = ""
        size = self.inputs.length if self.inputs else size
        sizes = self.draw_sizes(n, stream(seed, "sizes")) if size is None else np.full(n, size)
        step = self.layout.batch_size if few_blocks else self.block_size(n)
        shape = n, self.statistics.width
        here = runner.executor is None

        def task_of(block: Block) -> Task:
            return Task(theta[slice(*block)], sizes[slice(*block)], child(seed, block.start))

        def rows_of(result: tuple[Array, str]) -> Array:
            nonlocal first_error
            rows, error = result
            first_error = first_error or error
            tick(0 if here else len(rows))
            return rows

        tick(len(runner.saved(name, shape, step)))
        work = functools.partial(self.run_task, tick=tick if here else int)
        self.require_can_run_on(runner.executor)
        try:
            with one_blas_thread():
                values = runner.fill(
                    name,
                    work,
                    shape,
                    step,
                    threaded=self.threaded,
                    task_of=task_of,
                    rows_of=rows_of,
                )
        except WorkerLost as lost:
            raise self.error_of_a_crash(lost.tasks, lost.advice) from lost.__cause__
        return values, first_error

    def require_can_run_on(self, executor: Any) -> None:
        """Raise if the model's functions are sure to kill this executor's workers."""
        model = self.model
        require_safe_to_fork(
            executor, [model.simulate, model.noise, model.inputs, *entries_of(model.statistics)]
        )

    def error_of_a_crash(self, tasks: list[Task], advice: str) -> SimulationError:
        """Make the error for a worker that died in one of these tasks."""
        theta = np.vstack([task.theta for task in tasks])
        where = f"one of the {len(theta):,} θ in this error's .theta"
        if len(theta) == 1:
            theta = theta[0]
            where = self.model._prior.describe(theta)
        return SimulationError(
            f"A worker died while it simulated at {where}. The simulator may have crashed, or run "
            "out of memory. This error's .replay() repeats the work here, and may end this process "
            f"too. {advice}".strip(),
            theta,
            lambda: [self.run_task(task, np.zeros(1, np.bool_))[0] for task in tasks],
        )

    def block_size(self, n: int) -> int:
        """Cut few large calls for a vectorised simulator, and for others enough to share out."""
        return MAX_BLOCK if self.model.batched else min(MAX_BLOCK, max(1, -(-n // _MIN_BLOCKS)))

    def states(self, n: int, seed: SeedSequence) -> Array | None:
        """Draw a generator's state for each call, unless a block's rows must share their draws."""
        resamples = self.inputs and self.inputs.resampled
        if self.model.batched or self.layout.missing.share or resamples:
            return None
        return stream(seed, "states").bit_generator.random_raw((n, self._n_calls, 4))

    def draw_sizes(self, n: int, rng: np.random.Generator) -> Array:
        """Spread lengths evenly in the logarithm, as errors fall with a power of the length."""
        low, high = self.layout.min_rows, self.layout.max_rows
        if low == high:
            return np.full(n, low, np.int64)
        logs = np.log(low) + np.log((high + 1) / low) * rng.uniform(*_SPAN_OF_SIZES, n)
        return np.exp(logs).astype(np.int64).clip(low, high)

    def run_task(
        self,
        task: Task,
        stop: Array,
        tick: Tick = int,
        keep: Callable[[Block, Batch, Array, str], None] | None = None,
    ) -> tuple[Array, str]:
        """Simulate and summarise a batch at a time.

        Only ``keep`` sees the data sets themselves, with their statistics and the first error so
        far. If a batch is cut short, it still gets the part that had finished.
        """
        layout = self.layout.of_length(max(self.layout.max_rows, int(task.sizes.max())))
        rng = stream(task.seed)
        gap_rng = stream(task.seed, "gaps") if layout.missing else rng
        out = np.empty((len(task.theta), self.statistics.width))
        first_error = ""

        def summarise(job: Job, start: int) -> None:
            nonlocal first_error
            batch = self._observed(job, layout, gap_rng, task, start)
            on_error = functools.partial(self._statistics_failed, job, batch)
            rows = Block(start, start + len(batch.values))
            out[slice(*rows)] = summarise_simulations(self.statistics, batch, on_error, stop)
            first_error = first_error or "".join(job.errors[:1])
            if keep:
                keep(rows, batch, out[slice(*rows)], first_error)

        for start, job in self._jobs(task, layout, rng, stop, tick):
            try:
                self._caller.fill(job)
                if self._n_calls > 1:
                    tick(len(job.sizes) // self._n_calls)
                summarise(job, start)
            except BaseException:
                if keep and job.n_finished >= self._n_calls:
                    with contextlib.suppress(Exception):  # It must not hide the first error.
                        summarise(job, start)
                raise
        return out, first_error

    def _observed(
        self, job: Job, layout: Layout, rng: np.random.Generator, task: Task, start: int
    ) -> Batch:
        """Return a job's data sets with the gaps that they are to have. It began at this row."""
        return as_observed(layout, rng, self._finished_datasets(job))

    def _jobs(
        self, task: Task, layout: Layout, rng: np.random.Generator, stop: Array, tick: Tick
    ) -> Iterator[tuple[int, Job]]:
        """Cut a task into batches until it is stopped, and give each with its first row."""
        input_rng = stream(task.seed, "inputs") if self.inputs else rng
        for start, end in cut(len(task.theta), layout.batch_size):
            if stop[0]:
                return
            # These are copies, since a worker may have been sent the task read-only.
            theta = task.theta[start:end].repeat(self._n_calls, 0)
            states = np.empty((0, 4), np.uint64)
            if task.states is not None:
                states = task.states[start:end].reshape(-1, 4).copy()
            if self.inputs:
                given = self.inputs.draw(end - start, input_rng)
                sizes = np.full(len(given), self.inputs.size)
            else:
                given, sizes = None, task.sizes[start:end].copy()
            blank = layout.blank(sizes, self.inputs.size if self.inputs else layout.max_rows)
            tick_calls = tick if self._n_calls == 1 else int
            yield start, Job(theta, sizes, given, blank, rng, states, stop, tick_calls)

    def _finished_datasets(self, job: Job) -> Batch:
        """Gather a job's output, and join the calls that are pieces of one data set."""
        n = job.n_finished // self._n_calls
        values, lengths = (each[: n * self._n_calls] for each in job.out)
        if self.inputs and not self.inputs.whole:
            values = values.reshape(n, -1, self.layout.width)[:, : self.inputs.length]
            lengths = np.where(lengths.reshape(n, -1).all(axis=1), self.inputs.length, 0)
        return Batch(np.ascontiguousarray(values), lengths)

    def _statistics_failed(self, job: Job, batch: Batch, row: int, error: Exception) -> None:
        """Raise the error of a user's statistics function, or skip it if the model says."""
        if self.model.on_error == "raise":
            job.n_finished = row * self._n_calls
            data = self.layout.unpack(batch.values[row, : batch.lengths[row]], decoded=True)
            raise statistics_error(self.model, job.theta[job.n_finished], data, error) from error
        job.errors.append(repr(error))


def _on_worker(draws: Array, model: Model, *parts: Any) -> Simulator:
    """Rebuild a simulator on a worker."""
    require_same_prior(model, draws)
    return Simulator(model, *parts)


def require_same_prior(model: Model, draws: Array) -> None:
    """Check that a prior survived the trip to a worker, given its `trial_draws` at home."""
    for key, ours, theirs in zip(model.names, model._prior.trial_draws().T, draws.T, strict=True):
        rounding = 1e-8 * np.abs(theirs).max()  # A draw near 0 may be a difference of large terms.
        if not np.isnan(ours + theirs).any() and not np.allclose(ours, theirs, atol=rounding):
            raise RuntimeError(
                f"From the same seed, the prior of {key!r} draws other values on a worker than "
                "here. Either it does not survive pickling, or the worker has other versions of "
                "NumPy and SciPy."
            )
