"""Statistics: from a batch of data sets to one row of numbers each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numba.core.errors import TypingError

from fastmeta._inference.checks import as_floats, require_choice
from fastmeta._inference.errors import ShapeError
from fastmeta._inference.layout import Batch, Layout
from fastmeta._inference.moment_statistics import MomentStatistics
from fastmeta._inference.resuming import OnError, reraise, run_resuming
from fastmeta._kernels.compile import Array
from fastmeta._kernels.loops import is_compiled, link, summarise_rows

StatisticsSpec = str | Callable[[Any], Any]

MAX_STATISTICS = 2_000


class Statistics(Protocol):
    """A rule that turns data sets of one layout into ``width`` numbers each."""

    @property
    def name(self) -> str:
        """What to call it in a report."""

    @property
    def width(self) -> int:
        """The number of statistics."""

    @property
    def compiled(self) -> bool:
        """Whether it runs without the GIL."""

    def __call__(self, batch: Batch, on_error: OnError = ..., stop: Array | None = ...) -> Array:
        """Return ``(n, width)`` statistics. Rows of failed simulations hold anything."""


@dataclass(frozen=True)
class Raw:
    """The values as they are."""

    width: int
    name = "raw"
    compiled = True

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Flatten each data set."""
        return batch.values.reshape(len(batch.values), self.width)


class UserStatistics:
    """A user's function of one data set."""

    def __init__(self, function: Callable[[Any], Any], layout: Layout, width: int) -> None:
        self.function = function
        self.layout = layout
        self.width = width
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.compiled = is_compiled(function) and len(layout.parts) == 1
        self._loops: dict[np.dtype[Any], Callable[..., bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return UserStatistics, (self.function, self.layout, self.width)

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Apply the function to each data set."""
        out = np.full((len(batch.values), self.width, 1), np.nan)
        stop = np.zeros(1, np.bool_) if stop is None else stop
        run = self._run_compiled if self.compiled and len(out) > 1 else self._run_plain
        run_resuming(lambda cursor: run(batch, out, cursor, stop), len(out), on_error)
        return out[..., 0]

    def _run_plain(self, batch: Batch, out: Array, cursor: Array, stop: Array) -> None:
        for i in range(cursor[0], len(out)):
            cursor[0] = i
            if batch.lengths[i]:
                values = _evaluate(self.function, self.layout, batch.values[i, : batch.lengths[i]])
                if len(values) == self.width:
                    out[i, :, 0] = values
                elif np.isfinite(values).any():
                    raise self._changed_length(len(values))

    def _run_compiled(self, batch: Batch, out: Array, cursor: Array, stop: Array) -> None:
        datasets = self.layout.parts[0].restore(batch.values)
        arguments = (datasets, batch.lengths, out, cursor, stop)
        if datasets.dtype not in self._loops:
            try:
                calls = [(self.function, (datasets[0],))]
                self._loops[datasets.dtype] = link(summarise_rows, calls, *arguments)
            except TypingError:  # It returns something that only Python can make an array of.
                self.compiled = False
                return self._run_plain(batch, out, cursor, stop)
        if not self._loops[datasets.dtype](*arguments):
            raise self._changed_length(cursor[1] * cursor[2])

    def _changed_length(self, length: int) -> ShapeError:
        return ShapeError(
            f"The statistics changed shape: the function returned {self.width} values for one "
            f"data set, and {length} for another."
        )


def _evaluate(function: Callable[[Any], Any], layout: Layout, table: Array) -> Array:
    result = function(layout.unpack(table))
    if result is None:
        raise ShapeError("The statistics function returned None. It must return a 1-D array.")
    try:
        values = np.atleast_1d(as_floats(result, "The statistics function's result"))
    except ValueError as error:
        raise ShapeError(str(error)) from error
    if values.ndim != 1 or len(values) == 0:
        raise ShapeError(
            f"The statistics function must return a 1-D array, but returned shape {values.shape}."
        )
    return values


def check_statistics(spec: Any) -> None:
    """Raise unless ``spec`` is a family's name or a function."""
    if not callable(spec):
        require_choice(spec, "statistics, unless it is a function,", ("auto", "raw", "moments"))


def bind_statistics(spec: StatisticsSpec, layout: Layout, example: Array) -> Statistics | None:
    """Fit a choice of statistics to a layout, or return None if the packed example gives none."""
    statistics: Statistics
    if callable(spec):
        values = _evaluate(spec, layout, example)
        if not np.isfinite(values).any():
            return None
        statistics = UserStatistics(spec, layout, len(values))
    elif spec == "moments" or (spec == "auto" and layout.n_inputs):
        statistics = MomentStatistics.of(layout, MAX_STATISTICS)
    elif layout.min_rows < layout.max_rows:
        raise ShapeError("Raw statistics need data sets of one length, but size is a range.")
    else:
        statistics = Raw(layout.max_rows * layout.width)
    if statistics.width > MAX_STATISTICS:
        raise ShapeError(
            f"There are {statistics.width:,} statistics, and the limit is {MAX_STATISTICS:,}. "
            "Pass a function as statistics= that summarises a data set in fewer numbers."
        )
    return statistics


def summarise_finite(
    statistics: Statistics, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
) -> Array:
    """Compute the statistics of simulations, with NaN for those that failed or are not finite."""
    values, lengths = batch
    failed = ~np.isfinite(values).all(axis=(1, 2)) | (lengths == 0)
    if failed.any():
        batch = Batch(np.where(failed[:, None, None], 0.0, values), np.where(failed, 0, lengths))
    return np.where(failed[:, None], np.nan, statistics(batch, on_error, stop))
