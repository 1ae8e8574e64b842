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
from fastmeta._kernels.simulation.user_loops import (
    ANY_LENGTH,
    OF_THE_SIZE,
    is_compiled,
    link,
    result_type,
    simulate_columns,
    simulate_rows,
)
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

    def make_room(self, length: int) -> None:
        """Widen the batch. A data set of random length may need more room than any before it."""
        values, lengths = self.out
        if length > values.shape[1]:
            require_memory(3 * len(values) * length * values.shape[2], "Data sets this long")
            self.out = Batch(
                np.pad(values, [(0, 0), (0, length - values.shape[1]), (0, 0)]), lengths
            )

    def put(self, row: int, packed: Array) -> None:
        """Write a data set."""
        self.make_room(len(packed))
        self.out.values[row, : len(packed)] = packed
        self.out.lengths[row] = len(packed)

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
        words = _words_of(job.rng)
        for row in range(len(job.sizes)):
            if len(job.states):
                words[:] = *job.states[row], 0
            self._fill_row(job, row)

    def _fill_row(self, job: Job, row: int) -> None:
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
        self.threaded = _may_share_cores(model)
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


class CompiledNamedCaller(PlainCaller):
    """Likewise for named arrays, or those of random length.

    A call that raises or gives an unusual result is repeated from Python, which has every check.
    """

    def __init__(self, model: Model, layout: Layout, given: Array | None) -> None:
        super().__init__(model, layout)
        self.threaded, self._given = _may_share_cores(model), given
        self._form = _form_of(layout)
        rng, theta, counts = np.random.default_rng(0), np.zeros(len(model.names)), np.zeros(3, int)
        extra = [given] if given is not None else [1] if model.size else []
        calls: list[Any] = [(None, ())] * 3
        calls[2 if given is not None else len(extra)] = model.simulate, (theta, rng, *extra)
        words = _words_of(rng)
        self._loop = link(
            simulate_columns,
            calls,
            *(given, self._form, counts, theta[None], rng, np.zeros((0, 4), np.uint64), words),
            *(words.copy(), np.zeros((1, 1)), counts, counts, np.zeros(1, np.bool_)),
        )

    def fill(self, job: Job) -> None:
        """Write a data set for each row of the job, or give it the length 0 of a failure."""
        words, header, cursor = _words_of(job.rng), job.out.values.shape[1], np.zeros(1, int)
        asked = self._given, self._form, job.sizes, job.theta, job.rng, job.states
        before, n = words.copy(), len(job.sizes)
        job.make_room(header + self.layout.n_values(int(job.sizes.max())))
        while cursor[0] < n and not job.stop[0]:
            columns, lengths = job.out.values.reshape(n, -1), job.out.lengths
            with contextlib.suppress(Exception):
                self._loop(*asked, words, before, columns, lengths, cursor, job.stop)
            job.count(int(cursor[0]) - job.n_finished)
            if cursor[0] < n and not job.stop[0]:
                words[:], columns[cursor[0]] = before, 0
                self._fill_row(job, int(cursor[0]))
                cursor[0] += 1
        # Random gaps are drawn for the whole batch, so it must be as wide as Python would leave it.
        values, lengths = job.out
        job.out = Batch(np.ascontiguousarray(values[:, : lengths.max(initial=header)]), lengths)


def _form_of(layout: Layout) -> tuple[Labels, Array, Array, Array]:
    """Describe the outputs as `simulate_columns` takes them."""
    outputs = layout.arrays[layout.n_inputs :]
    shapes = np.ones((len(outputs), max(len(outputs[0].shape), 1)), int)
    grids = {key.name: key.array for key in layout.neighbour_keys}
    starts = np.full((len(outputs), max(map(len, grids.values()), default=0)), np.nan)
    for array, shape, start in zip(outputs, shapes, starts, strict=True):
        shape[: len(array.shape)] = array.shape
        shape[0] = {"random": ANY_LENGTH, "size": OF_THE_SIZE}.get(array.length, shape[0])
        if array.key in grids:
            start[: len(grids[array.key])] = grids[array.key]
    return layout.keys[-1], shapes, np.array([array.part.width for array in outputs]), starts


def _may_share_cores(model: Model) -> bool:
    """A parallel simulator has the cores already, and Numba may abort if two threads enter it."""
    return not getattr(model.simulate, "targetoptions", {}).get("parallel")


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
    has_text = any(part.labelling.codings for part in layout.parts)
    if is_compiled(model.simulate) and not (model.noise or has_text):
        # It may return something that only Python can make an array of.
        with contextlib.suppress(TypingError):
            if not layout.is_table:
                if _packs_as_it_comes(layout, inputs):
                    given = np.ascontiguousarray(inputs.table) if inputs else None
                    return CompiledNamedCaller(model, layout, given)
            elif inputs is not None or model.inputs is None or is_compiled(model.inputs):
                return CompiledCaller(model, layout, inputs.table[None] if inputs else None)
    return PlainCaller(model, layout)


def _packs_as_it_comes(layout: Layout, inputs: GivenInputs | None) -> bool:
    """Tell whether arrays need no sorting, and any inputs are one array that is always the same."""
    if layout.n_inputs:
        x = inputs and inputs.table
        is_table = isinstance(x, np.ndarray) and x.ndim in (1, 2)
        if not is_table or layout.parts[0].labelling.library or layout.sized:
            return False
    n_axes = {max(len(array.shape), 1) for array in layout.arrays[layout.n_inputs :]}
    return len(n_axes) == 1 and all(key.values for key in layout.neighbour_keys)


def _words_of(rng: np.random.Generator) -> Array:
    """View the four words of an SFC64's state, and a fifth that holds its spare 32 bits."""
    words = (ctypes.c_uint64 * 5).from_address(rng.bit_generator.ctypes.state_address)
    return np.frombuffer(memoryview(words), np.uint64)


def _generator_at(state: Any) -> np.random.Generator:
    bits = np.random.SFC64(0)
    bits.state = state
    return np.random.Generator(bits)
