"""Three ways to call a simulator for a batch: plain, compiled and vectorised."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from fastmeta._inference.checks import as_floats
from fastmeta._inference.errors import ShapeError
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.resuming import run_resuming
from fastmeta._kernels.compile import Array
from fastmeta._kernels.loops import is_compiled, link, simulate_rows


@dataclass(frozen=True)
class Call:
    """One call of a simulator, which can be made any number of times."""

    model: Model
    theta: Array
    size: int
    rng: np.random.Generator

    def __call__(self) -> Any:
        """Make the call from a copy of the generator."""
        return call_simulator(self.model, self.theta, self.size, copy.deepcopy(self.rng))


def call_simulator(model: Model, theta: Array, size: int, rng: np.random.Generator) -> Any:
    """Simulate from Python, with the arguments that the model's kind takes."""
    if model.inputs:
        x = model.inputs(rng, size)
        return copy.copy(x), model.simulate(theta.copy(), rng, x)
    return model.simulate(theta.copy(), rng, *([size] if model.size else []))


def is_failure(result: Any) -> bool:
    """Tell whether a result holds nothing finite, as when a simulator gives up with ``np.nan``."""
    try:
        return not np.isfinite(as_floats(result, "result")).any()
    except ValueError:
        return False


@dataclass
class Job:
    """A batch to fill. ``fail`` gets a row, its error and a way to rebuild the call."""

    theta: Array
    sizes: Array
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
                result = call_simulator(self.model, job.theta[row], size, job.rng)
            except Exception as error:
                job.fail(row, error, self._call(job.theta[row], size, state))
            else:
                self._put(result, job.theta[row], job.out[row, :size])
            job.tick(1)

    def _put(self, result: Any, theta: Array, out: Array) -> None:
        try:
            table = self.layout.pack(result, "The simulator's output")
        except ValueError as error:
            if not is_failure(result[1] if self.model.inputs else result):
                raise self._changed_shape(theta, str(error)) from None
            out[0, 0] = np.nan
        else:
            if len(table) != len(out):
                raise self._changed_shape(theta, f"It has {len(table)} rows for n={len(out)}.")
            out[:] = table

    def _call(self, theta: Array, size: int, state: Any) -> Callable[[], Call]:
        return lambda: Call(self.model, theta.copy(), size, _generator_at(state))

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

    def __init__(self, model: Model, layout: Layout, example: Call) -> None:
        super().__init__(model, layout)
        # A parallel simulator has the cores already, and Numba may abort if two threads enter it.
        self.threaded = not getattr(model.simulate, "targetoptions", {}).get("parallel")
        if not model.simulate.signatures:  # type: ignore[attr-defined]
            example()  # On a worker nothing has compiled it yet.
        rng, theta = copy.deepcopy(example.rng), np.array(example.theta)
        extra = [model.inputs(rng, example.size)] if model.inputs else [1] * bool(model.size)
        calls: list[Any] = [(None, ())] * 3 + [(model.inputs, (rng, 1))]
        calls[2 if model.inputs else len(extra)] = model.simulate, (theta, rng, *extra)
        counts = np.zeros(3, np.int64)
        self._loop = link(
            simulate_rows,
            calls,
            *(counts, theta[None], rng, 0),
            *(np.zeros((1, 1, 1)), counts, np.zeros(1, np.bool_)),
        )

    def fill(self, job: Job) -> None:
        """Write a data set, or a NaN, for each row of the job."""
        state = job.rng.bit_generator.state

        def run(cursor: Array, rng: np.random.Generator = job.rng, last: int | None = None) -> None:
            sizes, theta = job.sizes, job.theta[:last]
            if not self._loop(sizes, theta, rng, self.layout.n_inputs, job.out, cursor, job.stop):
                shape = (int(cursor[1]), int(cursor[2]))[: self.layout.parts[-1].ndim]
                expected = self.layout.describe(job.sizes[cursor[0]])
                raise self._changed_shape(
                    theta[cursor[0]], f"It has shape {shape}, not {expected}."
                )

        def rebuild(row: int) -> Call:
            # The loop keeps no states, so run it again up to the call that raised.
            rng = _generator_at(state)
            run(np.zeros(3, np.int64), rng, row)
            return Call(self.model, job.theta[row].copy(), int(job.sizes[row]), rng)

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
            result = call_simulator(self.model, theta, size, job.rng)
        except Exception as error:
            if len(theta) > 1:  # Halve the batch, so that only the rows at fault fail.
                self._fill_rows(job, start, (start + stop) // 2)
                self._fill_rows(job, (start + stop) // 2, stop)
            if len(theta) == 1 or self.model.on_error == "raise":
                job.fail(start, error, self._call(theta, size, state))
        else:
            values = self.layout.batch(unbatch(result, len(theta)), "The simulator's output").values
            job.out[start:stop] = values


def unbatch(result: Any, n: int) -> Array:
    """Check that a vectorised simulator returned ``n`` data sets."""
    values = as_floats(result, "The simulator's output")
    if values.shape[:1] != (n,):
        raise ShapeError(
            f"With batched=True the simulator's output needs a leading axis of {n} for theta of "
            f"{n} rows, but it has shape {values.shape}."
        )
    return values


def choose_caller(model: Model, layout: Layout, example: Call) -> PlainCaller:
    """Pick the fastest way that can run a model, given a call that succeeded."""
    if model.batched:
        return BatchedCaller(model, layout)
    if is_compiled(model.simulate) and (model.inputs is None or is_compiled(model.inputs)):
        try:
            return CompiledCaller(model, layout, example)
        except TypingError:  # It returns something that only Python can make an array of.
            pass
    return PlainCaller(model, layout)
