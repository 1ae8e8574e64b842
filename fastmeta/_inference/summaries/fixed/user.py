"""Statistics that a user wrote."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from fastmeta._base.checks import as_floats
from fastmeta._base.errors import ShapeError
from fastmeta._base.row_errors import OnError, reraise, run_resuming
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._kernels.simulation.user_loops import is_compiled, link, summarise_rows
from fastmeta._runs.pickling import reduce_by_value
from fastmeta._typing import Array


class UserStatistics:
    """A user's function of one data set, with a packed example and the values that it gave."""

    def __init__(
        self, function: Callable[[Any], Any], layout: Layout, example: Array, values: Array
    ) -> None:
        self.function = function
        self.layout = layout
        self.example = example
        self.values = values
        self.width = len(values)
        self.name = str(getattr(function, "__name__", type(function).__name__))
        self.names = [f"{self.name}[{i}]" for i in range(self.width)]
        is_one_table = layout.is_table and not layout.n_inputs
        has_text = bool(layout.parts[0].labelling.codings)
        self._compiled = is_compiled(function) and is_one_table and not has_text
        self._loops: dict[np.dtype[Any], Callable[..., bool]] = {}
        self._lock = threading.Lock()

    @classmethod
    def bind(
        cls, function: Callable[[Any], Any], layout: Layout, example: Array
    ) -> "UserStatistics":
        """Try the function on a packed data set."""
        return cls(function, layout, example.copy(), _evaluate(function, layout, example).copy())

    @classmethod
    def absent(cls, name: str, layout: Layout, example: Array, values: Array) -> "UserStatistics":
        """Stand in for the function of a saved estimator."""

        def explain(data: Any) -> Array:
            raise ValueError(
                f"This estimator needs the statistics function {name}, which a file cannot hold. "
                "Use load(path, model) or load(path, statistics=function)."
            )

        explain.__name__ = name
        return cls(explain, layout, example, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_by_value(
            UserStatistics, self.function, self.layout, self.example, self.values
        )

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Apply the function to each data set."""
        out = np.full((len(batch.values), self.width, 1), np.nan)
        stop = np.zeros(1, np.bool_) if stop is None else stop
        run = self._run_compiled if self._compiled and len(out) > 1 else self._run_plain
        run_resuming(lambda cursor: run(batch, out, cursor, stop), len(out), on_error)
        return out[..., 0]

    def _run_plain(self, batch: Batch, out: Array, cursor: Array, stop: Array) -> None:
        with self._lock:  # Compiled simulators run on threads, and this function may keep state.
            for i in range(cursor[0], len(out)):
                cursor[0] = i
                if batch.lengths[i] and not stop[0]:
                    values = _evaluate(
                        self.function, self.layout, batch.values[i, : batch.lengths[i]]
                    )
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
                self._compiled = False
                return self._run_plain(batch, out, cursor, stop)
        if not self._loops[datasets.dtype](*arguments):
            raise self._changed_length(cursor[1] * cursor[2])

    def _changed_length(self, length: int) -> ShapeError:
        return ShapeError(
            f"The statistics changed shape: the function returned {self.width} values for one "
            f"data set, and {length} for another."
        )


def _evaluate(function: Callable[[Any], Any], layout: Layout, table: Array) -> Array:
    if not layout.is_table and layout.keys != [("",)]:  # Numba takes no Python dict.
        function = getattr(function, "py_func", function)
    result = function(layout.unpack(table, decoded=True))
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
