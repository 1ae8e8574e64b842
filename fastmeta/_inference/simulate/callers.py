"""The ways to call a simulator for a batch: plain, compiled and vectorised."""

import contextlib
import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from fastmeta._base.containers import Labels, as_table
from fastmeta._base.errors import LengthError, ShapeError
from fastmeta._base.memory import require_memory
from fastmeta._base.row_errors import run_resuming
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import (
    OUTPUT,
    Call,
    changed_shape,
    is_failure,
    require_batch,
    simulation_error,
    split_batch,
)
from fastmeta._inference.simulate.given_inputs import GivenInputs
from fastmeta._inference.simulate.timeout import TimedOut
from fastmeta._kernels.simulation.user_loops import is_compiled, link, result_type, simulate_rows
from fastmeta._typing import Array


@dataclass
class Job:
    """A batch to fill, with a row for each call."""

    theta: Array
    sizes: Array
    given: Any  # The inputs of each row, or None.
    out: Batch
    rng: np.random.Generator
    states: Array  # (n, 4), the generator's state for each row. Empty if they share one stream.
    stop: Array
    tick: Callable[[int], Any]
    n_finished: int = 0  # If the job ends in an error, the rows before it are still sound.
    errors: list[str] = field(default_factory=list)  # Those that were skipped.

    def put(self, row: int, packed: Array) -> None:
        """Write a data set. One of random length may need more room than any before it."""
        values, lengths = self.out
        if len(packed) > values.shape[1]:
            require_memory(3 * len(values) * packed.size, "Data sets this long")
            values = np.pad(values, [(0, 0), (0, len(packed) - values.shape[1]), (0, 0)])
            self.out = Batch(values, lengths)
        values[row, : len(packed)] = packed
        lengths[row] = len(packed)

    def count(self, n: int) -> None:
        """Report more rows as finished."""
        self.n_finished += n
        self.tick(n)


class PlainCaller:
    """Call a simulator from Python, once per data set."""

    threaded = False

    def __init__(self, model: Model, layout: Layout) -> None:
        self.model = model
        self.layout = layout
        self._of_length = lru_cache(layout.of_length)
        self._warned: set[Labels] = {NEW_CATEGORIES}

    def fill(self, job: Job) -> None:
        """Write a data set for each row of the job, or give it the length 0 of a failure."""
        for row in range(len(job.sizes)):
            if len(job.states):
                _words_of(job.rng)[:] = *job.states[row], 0
            state = job.rng.bit_generator.state
            try:
                result = self._call(job, row, job.rng).using(job.rng)
            except Exception as error:
                self._fail(job, row, error, partial(self._call, job, row, _generator_at(state)))
            else:
                self._put(job, row, result)
            job.count(1)

    def _call(self, job: Job, row: int, rng: np.random.Generator) -> Call:
        x = None if job.given is None else job.given[row]
        if isinstance(x, np.ndarray) and (part := self.layout.parts[0]).labelling.library:
            x = as_table(x, part.columns, part.labelling.library)
        return Call(self.model, job.theta[row], int(job.sizes[row]), rng, x)

    def _fail(self, job: Job, row: int, error: Exception, rebuild: Callable[[], Call]) -> None:
        """Raise a simulator's error with a way to repeat the call, or skip it if the model says."""
        if self.model.on_error == "raise" and not isinstance(error, TimedOut):
            job.n_finished = row
            raise simulation_error(rebuild(), error) from error
        job.out.lengths[row] = 0
        job.errors.append(repr(error))

    def _put(self, job: Job, row: int, result: Any) -> None:
        try:
            packed = self._of_length(int(job.sizes[row])).pack(result, OUTPUT, self._warned)
        except ValueError as error:
            output = result[1] if self.model.inputs else result
            if isinstance(output, Mapping) or not is_failure(output):
                array = error.args[1] if isinstance(error, LengthError) else None
                raise self._changed_shape(job.theta[row], str(error), array) from None
            job.out.lengths[row] = 0
        else:
            job.put(row, packed)

    def _changed_shape(self, theta: Array, detail: str, array: str | None) -> ShapeError:
        """Make the error. ``array`` names the one of which only the length changed, if any.

        The run then begins again with that length as random, unless the model's size sets it.
        """
        message = changed_shape(self.model, theta, detail)
        sized = [x.name for x in self.layout.arrays if self.model.size and x.length == "size"]
        return LengthError(message, array) if array and array not in sized else ShapeError(message)


class CompiledCaller(PlainCaller):
    """Call an ``@njit`` simulator from a compiled loop that releases the GIL."""

    def __init__(self, model: Model, layout: Layout, given: Array | None) -> None:
        super().__init__(model, layout)
        # A parallel simulator has the cores already, and Numba may abort if two threads enter it.
        self.threaded = not getattr(model.simulate, "targetoptions", {}).get("parallel")
        # These arguments are here for their types alone.
        rng, theta, counts = np.random.default_rng(0), np.zeros(len(model.names)), np.zeros(3, int)
        # The loop takes a simulator with no size, one with a size, one with inputs, and what draws
        # the inputs. Those that the model has not are None.
        calls: list[Any] = [(None, ())] * 4
        if given is not None:
            calls[2] = model.simulate, (theta, rng, given[0])
        elif model.inputs:
            calls[2] = model.simulate, (theta, rng, result_type(model.inputs, (rng, 1)))
            calls[3] = model.inputs, (rng, 1)
        elif model.size:
            calls[1] = model.simulate, (theta, rng, 1)
        else:
            calls[0] = model.simulate, (theta, rng)
        self._loop = link(
            simulate_rows,
            calls,
            *(given, counts, theta[None], rng, np.zeros((0, 4), np.uint64), _words_of(rng), 0),
            *(np.zeros((1, 1, 1)), counts, np.zeros(1, np.bool_)),
        )

    def fill(self, job: Job) -> None:
        """Write a data set for each row of the job, or give it the length 0 of a failure."""
        state = job.rng.bit_generator.state

        def run(cursor: Array, rng: np.random.Generator = job.rng, last: int | None = None) -> None:
            words = _words_of(rng) if len(job.states) else np.empty(0, np.uint64)
            asked = job.given, job.sizes, job.theta[:last]
            filled = self.layout.n_input_columns, job.out.values
            if not self._loop(*asked, rng, job.states, words, *filled, cursor, job.stop):
                row, n_rows, n_columns = cursor.tolist()
                shape = (n_rows, n_columns)[: self.layout.parts[-1].ndim]
                detail = f"It has shape {shape}, not {self._of_length(job.sizes[row]).describe()}."
                array = "data" if math.prod(shape[1:]) == self.layout.width else None
                raise self._changed_shape(job.theta[row], detail, array)

        def rebuild(row: int) -> Call:
            # The loop keeps no states, so run it again up to the call that raised.
            rng = _generator_at(state)
            run(np.zeros(3, np.int64), rng, row)
            if len(job.states):
                _words_of(rng)[:] = *job.states[row], 0
            return self._call(job, row, rng)

        def fail(row: int, error: Exception) -> None:
            self._fail(job, row, error, partial(rebuild, row))

        run_resuming(run, len(job.sizes), fail)
        job.count(len(job.sizes))


class BatchedCaller(PlainCaller):
    """Call a vectorised simulator, once per batch."""

    def fill(self, job: Job) -> None:
        """Write a data set for each row of the job, or give it the length 0 of a failure."""
        self._fill_rows(job, 0, len(job.sizes))
        job.count(len(job.sizes))

    def _fill_rows(self, job: Job, start: int, stop: int) -> None:
        theta, size, state = job.theta[start:stop], int(job.sizes[0]), job.rng.bit_generator.state
        try:
            result = Call(self.model, theta, size, job.rng).using(job.rng)
        except Exception as error:
            if len(theta) > 1:  # Halve the batch, so that only the rows at fault fail.
                self._fill_rows(job, start, (start + stop) // 2)
                self._fill_rows(job, (start + stop) // 2, stop)
            if len(theta) == 1 or self.model.on_error == "raise":
                self._fail(
                    job, start, error, partial(Call, self.model, theta, size, _generator_at(state))
                )
        else:
            self._put_batch(job, result, start, stop)

    def _put_batch(self, job: Job, result: Any, start: int, stop: int) -> None:
        if self.layout.takes_at_once(result):
            require_batch(result, stop - start)
            rows = self.layout.stack(result, OUTPUT, self._warned).rows
            job.out.values[start:stop] = rows.reshape(stop - start, -1, self.layout.width)
        else:
            for row, data in enumerate(split_batch(result, stop - start), start):
                self._put(job, row, data)


def choose_caller(model: Model, layout: Layout, inputs: GivenInputs | None) -> PlainCaller:
    """Pick the fastest way that can run a model, on its own inputs or on given ones."""
    if model.batched:
        return BatchedCaller(model, layout)
    is_table_of_numbers = layout.is_table and not any(x.labelling.codings for x in layout.parts)
    has_inputs_ready = inputs is not None or model.inputs is None or is_compiled(model.inputs)
    if is_table_of_numbers and has_inputs_ready and is_compiled(model.simulate) and not model.noise:
        # It may return something that only Python can make an array of.
        with contextlib.suppress(TypingError):
            return CompiledCaller(model, layout, inputs.table[None] if inputs else None)
    return PlainCaller(model, layout)


def _words_of(rng: np.random.Generator) -> Array:
    """View the four words of an SFC64's state, and a fifth that holds its spare 32 bits."""
    words = (ctypes.c_uint64 * 5).from_address(rng.bit_generator.ctypes.state_address)
    return np.frombuffer(memoryview(words), np.uint64)


def _generator_at(state: Any) -> np.random.Generator:
    bits = np.random.SFC64(0)
    bits.state = state
    return np.random.Generator(bits)
