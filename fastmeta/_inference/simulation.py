"""The simulation loop: from parameters to statistics, in blocks with streams of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.callers import Call, Job, choose_caller
from fastmeta._inference.errors import SimulationWarning, warn
from fastmeta._inference.layout import Batch, Layout
from fastmeta._inference.model import Model
from fastmeta._inference.probing import simulation_error, statistics_error
from fastmeta._inference.statistics import Statistics, summarise_finite
from fastmeta._kernels.compile import Array
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import map_blocks

_MAX_FAILED_SHARE = 0.95
_MAX_BLOCK = 1024
_MIN_BLOCKS = 64


@dataclass(frozen=True)
class Simulations:
    """The simulations that succeeded, and a count of the others."""

    theta: Array  # (n, p)
    statistics: Array  # (n, d)
    n_failed: int

    @classmethod
    def of_finite(cls, theta: Array, statistics: Array, first_error: str = "") -> "Simulations":
        """Drop the rows whose statistics are not finite, and report them."""
        good = np.isfinite(statistics).all(axis=1)
        n_failed = int((~good).sum())
        if n_failed == 0:
            return cls(theta, statistics, 0)
        cause = (
            f"gave NaN or inf, or raised (first {first_error})"
            if first_error
            else "gave NaN or inf"
        )
        report = f"{n_failed:,} of {len(theta):,} simulations {cause}"
        if n_failed >= _MAX_FAILED_SHARE * len(theta):
            raise ValueError(
                f"Nearly all simulations failed: {report}. Check the model and the prior."
            )
        warn(
            f"{report}, such as at theta={theta[~good][0].tolist()}. They were dropped, so "
            "estimates assume that a simulation succeeds.",
            SimulationWarning,
        )
        return cls(theta[good], statistics[good], n_failed)

    def joined(self, other: "Simulations") -> "Simulations":
        """Pool with more simulations from the same distribution."""
        return Simulations(
            np.concatenate([self.theta, other.theta]),
            np.concatenate([self.statistics, other.statistics]),
            self.n_failed + other.n_failed,
        )


class Simulator:
    """A model that is ready to run."""

    def __init__(self, model: Model, layout: Layout, statistics: Statistics, example: Call) -> None:
        self.model = model
        self.layout = layout
        self.statistics = statistics
        self._caller = choose_caller(model, layout, example)

    def run(
        self, theta: Array, seed: SeedSequence, label: str, progress: bool | None
    ) -> Simulations:
        """Simulate a data set for each row of ``(n, p)`` parameters, and keep its statistics."""
        n = len(theta)
        sizes = self._draw_sizes(n, stream(seed, "sizes"))
        out = np.empty((n, self.statistics.width))
        # A vectorised simulator wants few large calls. Others want enough blocks to share out.
        step = _MAX_BLOCK if self.model.batched else min(_MAX_BLOCK, -(-n // _MIN_BLOCKS))
        with progress_bar(n, label, progress) as bar:

            def run_block(start: int, stop: Array) -> list[str]:
                rng, end = stream(seed, start), min(start + step, n)
                errors: list[str] = []
                for first in range(start, end, self.layout.batch_size):
                    rows = slice(first, min(first + self.layout.batch_size, end))
                    out[rows] = self._run_batch(
                        theta[rows], sizes[rows], rng, stop, errors, bar.update
                    )
                    if stop[0]:
                        break
                return errors[:1]

            errors = map_blocks(run_block, range(0, n, step), threaded=self._caller.threaded)
        return Simulations.of_finite(theta, out, next((first[0] for first in errors if first), ""))

    def _draw_sizes(self, n: int, rng: np.random.Generator) -> Array:
        """Spread lengths evenly in the logarithm, as errors fall with a power of the length."""
        low, high = self.layout.min_rows, self.layout.max_rows
        if low == high:
            return np.full(n, low, np.int64)
        return (
            np.exp(rng.uniform(np.log(low), np.log(high + 1), n)).astype(np.int64).clip(low, high)
        )

    def _run_batch(
        self,
        theta: Array,
        sizes: Array,
        rng: np.random.Generator,
        stop: Array,
        errors: list[str],
        tick: Callable[[int], Any],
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
