"""Three ways to call a simulator for a batch: plain, compiled and vectorised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from fastmeta._base.errors import ShapeError
from fastmeta._base.row_errors import run_resuming
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.simulation.call import Call, is_failure, require_batch
from fastmeta._kernels.compile import Array
from fastmeta._kernels.user_loops import is_compiled, link, result_type, simulate_rows


@dataclass
class Job:
    """A batch to fill. ``fail`` gets a row, its error and a way to rebuild the call."""

    theta: Array
    sizes: Array
    given: Array | None  # The inputs of each row.
    out: Array
    rng: np.random.Generator
    stop: Array
    fail: Callable[[int, Exception, Callable[[], Call]], None]
    tick: Callable[[int], Any]


class PlainCaller:
    """Call a simulator from Python, once per data set."""

    threaded = False

    def __init__(self, model: Model, layout: Layout) -> None:
        self.model = model
        self.layout = layout

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        for row, size in enumerate(job.sizes.tolist()):
            state = job.rng.bit_generator.state
            try:
                result = self._call(job, row, job.rng).using(job.rng)
            except Exception as error:
                job.fail(row, error, partial(self._call, job, row, _generator_at(state)))
            else:
                self._put(result, job.theta[row], job.out[row, :size])
            job.tick(1)

    def _put(self, result: Any, theta: Array, out: Array) -> None:
        try:
            table = self.layout.of_length(len(out)).pack(result, "The simulator's output")
        except ValueError as error:
            if not is_failure(result[1] if self.model.inputs else result):
                raise self._changed_shape(theta, str(error)) from None
            out[0, 0] = np.nan
        else:
            out[:] = table

    def _call(self, job: Job, row: int, rng: np.random.Generator) -> Call:
        x = None if job.given is None else job.given[row]
        return Call(self.model, job.theta[row], int(job.sizes[row]), rng, x)

    def _changed_shape(self, theta: Array, detail: str) -> ShapeError:
        return ShapeError(
            f"The simulator's output changed shape at {self.model._prior.describe(theta)}. "
            f"{detail} For data of random length, return their statistics from the simulator."
        )


def _generator_at(state: Any) -> np.random.Generator:
    bits = np.random.SFC64(0)
    bits.state = state
    return np.random.Generator(bits)


class CompiledCaller(PlainCaller):
    """Call an ``@njit`` simulator from a compiled loop that releases the GIL."""

    def __init__(self, model: Model, layout: Layout, given: Array | None) -> None:
        super().__init__(model, layout)
        # A parallel simulator has the cores already, and Numba may abort if two threads enter it.
        self.threaded = not getattr(model.simulate, "targetoptions", {}).get("parallel")
        # These arguments are here for their types alone.
        rng, theta, counts = np.random.default_rng(0), np.zeros(len(model.names)), np.zeros(3, int)
        calls: list[Any] = [(None, ())] * 4
        if given is not None:
            calls[2] = model.simulate, (theta, rng, given[0])
        elif model.inputs:
            x = result_type(model.inputs, (rng, 1))
            calls[2:] = (model.simulate, (theta, rng, x)), (model.inputs, (rng, 1))
        else:
            calls[bool(model.size)] = model.simulate, (theta, rng, *[1] * bool(model.size))
        self._loop = link(
            simulate_rows,
            calls,
            *(given, counts, theta[None], rng, 0),
            *(np.zeros((1, 1, 1)), counts, np.zeros(1, np.bool_)),
        )

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        state = job.rng.bit_generator.state

        def run(cursor: Array, rng: np.random.Generator = job.rng, last: int | None = None) -> None:
            theta, n_inputs = job.theta[:last], self.layout.n_inputs
            if not self._loop(
                job.given, job.sizes, theta, rng, n_inputs, job.out, cursor, job.stop
            ):
                shape = (int(cursor[1]), int(cursor[2]))[: self.layout.parts[-1].ndim]
                expected = self.layout.of_length(job.sizes[cursor[0]]).describe()
                raise self._changed_shape(
                    theta[cursor[0]], f"It has shape {shape}, not {expected}."
                )

        def rebuild(row: int) -> Call:
            # The loop keeps no states, so run it again up to the call that raised.
            rng = _generator_at(state)
            run(np.zeros(3, np.int64), rng, row)
            return self._call(job, row, rng)

        run_resuming(
            run, len(job.out), lambda row, error: job.fail(row, error, lambda: rebuild(row))
        )
        job.tick(len(job.out))


class BatchedCaller(PlainCaller):
    """Call a vectorised simulator, once per batch."""

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        self._fill_rows(job, 0, len(job.out))
        job.tick(len(job.out))

    def _fill_rows(self, job: Job, start: int, stop: int) -> None:
        theta, size, state = job.theta[start:stop], int(job.sizes[0]), job.rng.bit_generator.state
        try:
            result = Call(self.model, theta, size, job.rng).using(job.rng)
        except Exception as error:
            if len(theta) > 1:  # Halve the batch, so that only the rows at fault fail.
                self._fill_rows(job, start, (start + stop) // 2)
                self._fill_rows(job, (start + stop) // 2, stop)
            if len(theta) == 1 or self.model.on_error == "raise":
                job.fail(start, error, lambda: Call(self.model, theta, size, _generator_at(state)))
        else:
            require_batch(result, len(theta))
            rows = self.layout.stack(result, "The simulator's output").rows
            job.out[start:stop] = rows.reshape(len(theta), -1, self.layout.width)


def choose_caller(model: Model, layout: Layout, given: Array | None) -> PlainCaller:
    """Pick the fastest way that can run a model, with inputs like ``given`` if they are given."""
    if model.batched:
        return BatchedCaller(model, layout)
    draws_inputs = model.inputs is not None and given is None
    if is_compiled(model.simulate) and (not draws_inputs or is_compiled(model.inputs)):
        try:
            return CompiledCaller(model, layout, given)
        except TypingError:  # It returns something that only Python can make an array of.
            pass
    return PlainCaller(model, layout)
