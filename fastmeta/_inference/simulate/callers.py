"""The ways to call a simulator for a batch: plain, compiled and vectorised."""

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from fastmeta._base.containers import Labels, as_array, as_table
from fastmeta._base.errors import LengthError, ShapeError
from fastmeta._base.row_errors import run_resuming
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.layout import Layout, is_block
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import Call, is_failure, require_batch, split_batch
from fastmeta._inference.simulate.given_inputs import GivenInputs
from fastmeta._kernels.simulation.user_loops import is_compiled, link, result_type, simulate_rows
from fastmeta._typing import Array


@dataclass
class Job:
    """A batch to fill. ``fail`` gets a row, its error and a way to rebuild the call."""

    theta: Array
    sizes: Array
    given: Any  # The inputs of each row, or None.
    out: Any  # An (n, rows, columns) array, or for named data a list of packed data sets.
    rng: np.random.Generator
    stop: Array
    fail: Callable[[int, Exception, Callable[[], Call]], None]
    tick: Callable[[int], Any]
    # The generator's state for each row, if the rows do not share one stream.
    states: Array = field(default_factory=lambda: np.empty((0, 4), np.uint64))


class PlainCaller:
    """Call a simulator from Python, once per data set."""

    threaded = False

    def __init__(self, model: Model, layout: Any) -> None:
        self.model = model
        self.layout = layout
        self._warned: set[Labels] = {NEW_CATEGORIES}

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        for row in range(len(job.sizes)):
            if len(job.states):
                _words_of(job.rng)[:] = *job.states[row], 0
            state = job.rng.bit_generator.state
            try:
                result = self._call(job, row, job.rng).using(job.rng)
            except Exception as error:
                job.fail(row, error, partial(self._call, job, row, _generator_at(state)))
            else:
                self._put(job, row, result)
            job.tick(1)

    def _put(self, job: Job, row: int, result: Any) -> None:
        theta, out = job.theta[row], job.out[row, : job.sizes[row]]
        try:
            table = self.layout.of_length(len(out)).pack(
                result, "The simulator's output", self._warned
            )
        except ValueError as error:
            if not is_failure(result[1] if self.model.inputs else result):
                raise self._changed_shape(theta, str(error), self._shape_of(result)) from None
            out[0, 0] = np.inf
        else:
            out[:] = table

    def _call(self, job: Job, row: int, rng: np.random.Generator) -> Call:
        x = None if job.given is None else job.given[row]
        if isinstance(x, np.ndarray) and (part := self.layout.parts[0]).labelling.library:
            x = as_table(x, part.columns, part.labelling.library)
        return Call(self.model, job.theta[row], int(job.sizes[row]), rng, x)

    def _changed_shape(self, theta: Array, detail: str, shape: tuple[int, ...]) -> ShapeError:
        """Make the error. One of length alone has the run begin again, with that as random."""
        message = changed_shape(self.model, theta, detail)
        same_width = bool(shape) and math.prod(shape[1:]) == self.layout.width
        return (
            LengthError(message, "data")
            if same_width and not self.model.size
            else ShapeError(message)
        )

    def _shape_of(self, result: Any) -> tuple[int, ...]:
        """Return the shape of a result's values, without the columns that only label its rows."""
        try:
            return as_array(self.layout.parts[-1].labelling.numbers_of(result, "result")).shape
        except ValueError:
            return ()


def changed_shape(model: Model, theta: Array, detail: str) -> str:
    """Write the message for an output that is unlike the first."""
    return f"The simulator's output changed shape at {model._prior.describe(theta)}. {detail}"


def _words_of(rng: np.random.Generator) -> Array:
    """View the four words of an SFC64's state, and a fifth that holds its spare 32 bits."""
    words = (ctypes.c_uint64 * 5).from_address(rng.bit_generator.ctypes.state_address)
    return np.frombuffer(memoryview(words), np.uint64)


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
            *(given, counts, theta[None], rng, np.zeros((0, 4), np.uint64), _words_of(rng), 0),
            *(np.zeros((1, 1, 1)), counts, np.zeros(1, np.bool_)),
        )

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        state = job.rng.bit_generator.state

        def run(cursor: Array, rng: np.random.Generator = job.rng, last: int | None = None) -> None:
            theta, n_inputs = job.theta[:last], self.layout.n_inputs
            streams = rng, job.states, _words_of(rng) if len(job.states) else np.empty(0, np.uint64)
            if not self._loop(
                job.given, job.sizes, theta, *streams, n_inputs, job.out, cursor, job.stop
            ):
                shape = (int(cursor[1]), int(cursor[2]))[: self.layout.parts[-1].ndim]
                expected = self.layout.of_length(job.sizes[cursor[0]]).describe()
                raise self._changed_shape(
                    theta[cursor[0]], f"It has shape {shape}, not {expected}.", shape
                )

        def rebuild(row: int) -> Call:
            # The loop keeps no states, so run it again up to the call that raised.
            rng = _generator_at(state)
            run(np.zeros(3, np.int64), rng, row)
            if len(job.states):
                _words_of(rng)[:] = *job.states[row], 0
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
            self._put_batch(job, result, start, stop)

    def _put_batch(self, job: Job, result: Any, start: int, stop: int) -> None:
        require_batch(result, stop - start)
        try:
            rows = self.layout.stack(result, "The simulator's output", self._warned).rows
        except ShapeError as error:
            if is_block(result):
                raise
            shape = max(map(self._shape_of, result))
            raise self._changed_shape(job.theta[start], str(error), shape) from None
        job.out[start:stop] = rows.reshape(stop - start, -1, self.layout.width)


class NamedCaller(PlainCaller):
    """Call a simulator of named data from Python, whether it is compiled or not."""

    def _put(self, job: Job, row: int, result: Any) -> None:
        try:
            job.out[row] = self.layout.pack(result, "The simulator's output", self._warned)
        except ValueError as error:
            output = result[1] if self.model.inputs else result
            if isinstance(output, Mapping) or not is_failure(output):
                message = changed_shape(self.model, job.theta[row], str(error))
                if isinstance(error, LengthError):
                    raise LengthError(message, error.args[1]) from None
                raise ShapeError(message) from None


class BatchedNamedCaller(BatchedCaller, NamedCaller):
    """Call a vectorised simulator of named data."""

    def _put_batch(self, job: Job, result: Any, start: int, stop: int) -> None:
        for row, data in enumerate(split_batch(result, stop - start), start):
            self._put(job, row, data)


def choose_caller(model: Model, layout: AnyLayout, inputs: GivenInputs | None) -> PlainCaller:
    """Pick the fastest way that can run a model, on its own inputs or on given ones."""
    if isinstance(layout, NamedLayout):
        return (BatchedNamedCaller if model.batched else NamedCaller)(model, layout)
    given = inputs and inputs.table[None]
    if model.batched:
        return BatchedCaller(model, layout)
    draws_inputs = model.inputs is not None and given is None
    is_coded = any(part.labelling.codings for part in layout.parts)
    if (
        is_compiled(model.simulate)
        and not is_coded
        and (not draws_inputs or is_compiled(model.inputs))
    ):
        try:
            return CompiledCaller(model, layout, given)
        except TypingError:  # It returns something that only Python can make an array of.
            pass
    return PlainCaller(model, layout)
