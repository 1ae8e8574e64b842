"""The simulation loop: from parameters to statistics, in blocks with streams of their own."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import SimulationError
from fastmeta._base.memory import require_memory
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import entries_of
from fastmeta._inference.simulate.call import Call, simulation_error, statistics_error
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
MAX_BLOCK = 1024
_MIN_BLOCKS = 64


class Task(NamedTuple):
    """Simulations that share one random stream, unless each call has its own generator's state."""

    theta: Array
    sizes: Array
    seed: SeedSequence
    states: Array | None = None  # (n, calls, 4)


class Simulator:
    """A model that is ready to run, on its own inputs or on given ones."""

    def __init__(
        self,
        model: Model,
        layout: AnyLayout,
        statistics: Statistics,
        inputs: GivenInputs | None = None,
    ) -> None:
        self.model, self.layout, self.statistics, self.inputs = model, layout, statistics, inputs
        self._caller = choose_caller(model, layout, inputs)
        self.threaded = self._caller.threaded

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
        n, runner, errors = len(theta), runner or Runner(), [""]
        size = self.inputs.length if self.inputs else size
        sizes = self.draw_sizes(n, stream(seed, "sizes")) if size is None else np.full(n, size)
        step = self.layout.batch_size if few_blocks else self.block_size(n)
        shape, here = (n, self.statistics.width), runner.executor is None

        def task_of(block: Block) -> Task:
            return Task(theta[slice(*block)], sizes[slice(*block)], child(seed, block.start))

        def rows_of(result: tuple[Array, str]) -> Array:
            tick(0 if here else len(result[0]))
            errors[0] = errors[0] or result[1]
            return result[0]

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
        return values, errors[0]

    def require_can_run_on(self, executor: Any) -> None:
        """Raise if the model's functions are sure to kill this executor's workers."""
        model = self.model
        require_safe_to_fork(
            executor, [model.simulate, model.inputs, *entries_of(model.statistics)]
        )

    def error_of_a_crash(self, tasks: list[Task], advice: str) -> SimulationError:
        """Make the error for a worker that died in one of these tasks."""
        theta = np.vstack([task.theta for task in tasks])
        where = f"one of the {len(theta):,} θ in this error's .theta"
        if len(theta) == 1:
            where = self.model._prior.describe(theta := theta[0])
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
        inputs = self.inputs
        if self.model.batched or self.layout.missing.share or (inputs and inputs.resampled):
            return None
        return stream(seed, "states").bit_generator.random_raw(
            (n, inputs.n_calls if inputs else 1, 4)
        )

    def draw_sizes(self, n: int, rng: np.random.Generator) -> Array:
        """Spread lengths evenly in the logarithm, as errors fall with a power of the length."""
        low, high = self.layout.min_rows, self.layout.max_rows
        if low == high:
            return np.full(n, low, np.int64)
        # Drawing past both ends gives the shortest and longest data a share of their own.
        logs = np.log(low) + np.log((high + 1) / low) * rng.uniform(-0.04, 1.04, n)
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
        rng, input_rng = stream(task.seed), self.inputs and stream(task.seed, "inputs")
        if isinstance(layout := self.layout, Layout):
            layout = layout.of_length(max(layout.max_rows, int(task.sizes.max())))
        n_calls = self.inputs.n_calls if self.inputs else 1
        gap_rng = stream(task.seed, "gaps") if layout.missing else rng
        errors: list[str] = []
        n_sound = 0  # The calls of this batch before any that ended the task.

        def count(n: int) -> None:
            nonlocal n_sound
            n_sound += n
            tick(n * (n_calls == 1))

        def simulator_failed(row: int, error: Exception, rebuild: Callable[[], Call]) -> None:
            nonlocal n_sound
            if self.model.on_error == "raise":
                n_sound = row
                raise simulation_error(rebuild(), error) from error
            lengths[row // n_calls] = 0
            errors.append(repr(error))

        def summarise(n: int) -> None:
            def failed(row: int, error: Exception) -> None:
                nonlocal n_sound
                if self.model.on_error == "raise":
                    n_sound = row * n_calls
                    data = layout.unpack(batch.values[row, : batch.lengths[row]], decoded=True)
                    raise statistics_error(self.model, theta[n_sound], data, error) from error
                errors.append(repr(error))

            batch = self._as_batch(job.out[: n * n_calls], layout, lengths[:n])
            seen = as_observed(layout, gap_rng, batch)
            out[start : start + n] = table = summarise_simulations(
                self.statistics, seen, failed, stop
            )
            if keep:
                keep(Block(start, start + n), seen, table, "".join(errors[:1]))

        out = np.empty((len(task.theta), self.statistics.width))
        for start, end in cut(len(out), layout.batch_size):
            if stop[0]:
                break
            # These are copies, since a worker may have been sent the task read-only.
            theta, lengths = task.theta[start:end].repeat(n_calls, 0), task.sizes[start:end].copy()
            given, sizes, n_rows, n_sound = None, lengths.copy(), layout.max_rows, 0
            if self.inputs and input_rng:
                given, n_rows = self.inputs.draw(end - start, input_rng), self.inputs.size
                sizes = np.full(len(given), n_rows)
            blank = _blank(layout, sizes, n_rows)
            job = Job(theta, sizes, given, blank, rng, stop, simulator_failed, count)
            if task.states is not None:
                job.states = task.states[start:end].reshape(-1, 4).copy()
            try:
                self._caller.fill(job)
                tick((end - start) * (n_calls > 1))
                summarise(end - start)
            except BaseException:
                if keep and n_sound >= n_calls:
                    with contextlib.suppress(Exception):  # It must not hide the first error.
                        summarise(n_sound // n_calls)
                raise
        return out, "".join(errors[:1])

    def _as_batch(self, filled: Any, layout: AnyLayout, lengths: Array) -> Batch:
        """Gather a job's output. Where a call raised, its entry of ``lengths`` is 0."""
        if isinstance(layout, NamedLayout):
            require_memory(3 * len(lengths) * max(map(len, filled)), "Data sets this long")
            return Stack.of(filled, 1).batch(np.arange(len(lengths)))
        if self.inputs:
            filled = filled.reshape(len(lengths), -1, layout.width)[:, : self.inputs.length]
        return Batch(np.ascontiguousarray(filled), lengths)


def _blank(layout: AnyLayout, sizes: Array, n_rows: int) -> Any:
    """Make room for the output of each call. The rows of failures are cleared later."""
    if isinstance(layout, NamedLayout):
        return [np.full((1 + len(layout.arrays), 1), np.inf)] * len(sizes)
    shape = len(sizes), n_rows, layout.width
    return np.zeros(shape) if sizes.min(initial=n_rows) < n_rows else np.empty(shape)


def _on_worker(draws: Array, model: Model, *parts: Any) -> Simulator:
    """Rebuild a simulator, once its prior is seen to have survived the trip."""
    for key, ours, theirs in zip(model.names, model._prior.trial_draws().T, draws.T, strict=True):
        rounding = 1e-8 * np.abs(theirs).max()  # A draw near 0 may be a difference of large terms.
        if not np.isnan(ours + theirs).any() and not np.allclose(ours, theirs, atol=rounding):
            raise RuntimeError(
                f"From the same seed, the prior of {key!r} draws other values on a worker than "
                "here. Either it does not survive pickling, or the worker has other versions of "
                "NumPy and SciPy."
            )
    return Simulator(model, *parts)
