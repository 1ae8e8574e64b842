"""Simulating data sets like an observed one: steps 2b ii and iii of Algorithm 2."""

import contextlib
import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core.errors import TypingError
from numpy.random import SeedSequence

from fastmeta._inference.callers import Call, is_failure
from fastmeta._inference.errors import ShapeError
from fastmeta._inference.layout import Batch, Layout
from fastmeta._inference.model import Model
from fastmeta._inference.probing import probe, simulation_error, statistics_error
from fastmeta._inference.resuming import run_resuming
from fastmeta._inference.simulation import Simulator
from fastmeta._inference.statistics import Statistics, summarise_finite
from fastmeta._kernels.compile import Array
from fastmeta._kernels.loops import is_compiled, link
from fastmeta._kernels.targets import simulate_targets
from fastmeta._runs.seeds import child, stream

_VALUES_PER_BATCH = 1 << 18


class Unsupervised:
    """A model with no inputs to resample. It simulates data sets of the observed length."""

    def __init__(
        self, model: Model, layout: Layout, statistics: Statistics, data: Array, seed: SeedSequence
    ) -> None:
        self.size = len(data)
        self._simulator = Simulator(model, layout, statistics, probe(model, seed).call)

    def whole(self, theta: Array, seed: SeedSequence) -> Array:
        """Return the statistics of the simulations of ``(n, p)`` parameters that succeed."""
        return self.resampled(theta, seed)[1]

    def resampled(
        self, theta: Array, seed: SeedSequence, centre: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the parameters that succeed and their statistics, less those of ``centre``."""
        statistics = self._simulator.run(theta, seed, size=self.size)[0]
        if centre is not None:  # The same seed gives the same noise to both, so most cancels.
            base = self._simulator.run(np.tile(centre, (len(theta), 1)), seed, size=self.size)[0]
            with np.errstate(invalid="ignore"):
                statistics = statistics - base
        good = np.isfinite(statistics).all(axis=1)
        return theta[good], statistics[good]


class Supervised:
    """A model whose simulator is given the observed inputs, or rows drawn from them."""

    def __init__(self, model: Model, layout: Layout, statistics: Statistics, data: Array) -> None:
        self.model, self.layout, self.statistics = model, layout, statistics
        self.inputs = data[:, : layout.n_inputs]
        # The simulator is called only with lengths that its model allows.
        self.size = int(np.clip(len(data), layout.min_rows, layout.max_rows))
        self._typed_inputs = layout.parts[0].restore(self.inputs)
        self._loop: Callable[..., bool] | None = None

    def whole(self, theta: Array, seed: SeedSequence) -> Array:
        """Return the statistics on all the inputs, for the ``(n, p)`` parameters that succeed."""
        n_rows, rng = len(self.inputs), stream(seed)
        rows = np.resize(np.arange(n_rows), (-(-n_rows // self.size), self.size))
        parts = []
        for part in self._batches(theta, rows.size):
            pieces = self._simulate(part.repeat(len(rows), 0), np.tile(rows, (len(part), 1)), rng)
            parts.append(self._summarise(part, pieces.reshape(len(part), rows.size, -1), n_rows))
        statistics = np.concatenate(parts)
        return statistics[np.isfinite(statistics).all(axis=1)]

    def resampled(
        self, theta: Array, seed: SeedSequence, centre: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the parameters that succeed and their statistics, less those of ``centre``.

        The centre gets the same inputs and the same random numbers, so most noise cancels.
        """
        parts = []
        for index, part in enumerate(self._batches(theta, self.size)):
            rows = stream(seed, index, "rows").integers(0, len(self.inputs), (len(part), self.size))
            both = [part] if centre is None else [part, np.tile(centre, (len(part), 1))]
            own, *base = (
                self._summarise(each, self._simulate(each, rows, stream(seed, index)), self.size)
                for each in both
            )
            with np.errstate(invalid="ignore"):
                parts.append(own - base[0] if base else own)
        statistics = np.concatenate(parts)
        good = np.isfinite(statistics).all(axis=1)
        return theta[good], statistics[good]

    def _batches(self, theta: Array, n_rows: int) -> list[Array]:
        step = max(1, _VALUES_PER_BATCH // (n_rows * self.layout.width))
        return np.split(theta, range(step, len(theta), step))

    def _simulate(self, theta: Array, rows: Array, rng: np.random.Generator) -> Array:
        """Return ``(n, size, columns)`` data sets on the ``(n, size)`` rows of the inputs."""
        x, first_rng = self._typed_inputs.take(rows, axis=0), copy.deepcopy(rng)
        t = np.zeros((*rows.shape, self.layout.parts[1].width))

        def fill(cursor: Array, rng: np.random.Generator = rng, last: int | None = None) -> None:
            loop = self._loop or self._fill_plain
            if not loop(theta[:last], rng, x, t, cursor):
                raise self._changed_shape(theta[cursor[0]])

        def failed(row: int, error: Exception) -> None:
            if self.model.on_error == "raise":
                fill(np.zeros(3, np.int64), first_rng, row)  # Brings the generator to that call.
                model = replace(self.model, inputs=functools.partial(_given, x[row].copy()))
                call = Call(model, theta[row].copy(), self.size, first_rng)
                raise simulation_error(call, error) from error
            t[row] = np.nan

        if self._loop is None:
            self._loop = self._link(theta, rng, x, t)
        run_resuming(fill, len(theta), failed)
        return np.concatenate([x.reshape(*rows.shape, -1), t], axis=2)

    def _link(self, theta: Array, rng: np.random.Generator, x: Array, t: Array) -> Any:
        simulate = self.model.simulate
        if is_compiled(simulate):
            calls = [(simulate, (theta[0], rng, x[0]))]
            with contextlib.suppress(TypingError):  # Only Python can make an array of its result.
                return link(simulate_targets, calls, theta, rng, x, t, np.zeros(3, np.int64))
        return self._fill_plain

    def _fill_plain(
        self, theta: Array, rng: np.random.Generator, x: Array, t: Array, cursor: Array
    ) -> bool:
        for row in range(cursor[0], len(theta)):
            cursor[0] = row
            result = self.model.simulate(theta[row].copy(), rng, x[row].copy())
            table = self.layout.parts[1].table(result, "The simulator's output")
            if table.shape != t[row].shape and not is_failure(result):
                return False
            t[row] = table if table.shape == t[row].shape else np.nan
        return True

    def _changed_shape(self, theta: Array) -> ShapeError:
        return ShapeError(
            f"The simulator's output changed shape at {self.model._prior.describe(theta)}. Its "
            f"data sets must have shape {self.layout.describe(self.size)}."
        )

    def _summarise(self, theta: Array, values: Array, n_rows: int) -> Array:
        def failed(row: int, error: Exception) -> None:
            if self.model.on_error == "raise":
                data = self.layout.unpack(values[row, :n_rows])
                raise statistics_error(self.model, theta[row], data, error) from error

        batch = Batch(np.ascontiguousarray(values[:, :n_rows]), np.full(len(values), n_rows))
        return summarise_finite(self.statistics, batch, failed)


def _given(x: Array, rng: np.random.Generator, n: int) -> Array:
    return x.copy()


def resampler_for(
    model: Model, layout: Layout, statistics: Statistics, data: Array, seed: SeedSequence
) -> Supervised | Unsupervised:
    """Prepare to simulate near one packed data set, of shape ``(rows, columns)``."""
    if model.inputs:
        return Supervised(model, layout, statistics, data)
    return Unsupervised(model, layout, statistics, data, child(seed, "probe"))
