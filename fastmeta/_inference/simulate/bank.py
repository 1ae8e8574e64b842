"""All the simulations that a fit knows, for it and for later fits to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.data.positions import Positions
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.data.study import Study
from fastmeta._inference.simulate.raw_values import Chunk, RawValues
from fastmeta._inference.simulate.results import FinishedBlock, Results
from fastmeta._inference.summaries.fixed.kinds import Statistics, as_observed, summarise_simulations
from fastmeta._inference.summaries.fixed.pilot import pilot_statistics
from fastmeta._runs.blocks import cut
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class SimulationBank:
    """The simulations behind an `Estimate`. Pass it as ``simulations=`` to `fit` to build on them.

    They serve other data and another prior too, for the same simulator and statistics. The
    data must have the same size, inputs and gaps.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    theta : ndarray of shape (n, p)
        The parameters, in the order in which they were simulated.
    statistics : ndarray of shape (n, d)
        The statistics of each data set. A failed simulation has NaN or inf among them. Where `fit`
        emulated a model with ``noise``, they are the simulator's flattened outputs.
    """

    names: tuple[str, ...]
    theta: Array
    statistics: Array
    _layout: Layout
    _kind: Statistics
    _data: Array  # The packed data set whose length and inputs they share.
    _signature: Array | None  # Of the model that last added to them.
    _raw: RawValues | None = None
    # Until a run has chosen among these, ``_kind`` is their `pilot_statistics`.
    _candidates: tuple[Statistics, ...] = ()
    _study: Study | None = None  # If each simulation is of one group, and ``_data`` is the first.
    _output: OutputForm | None = None  # If the statistics are flat outputs, still without noise.

    @classmethod
    def _empty(
        cls,
        names: tuple[str, ...],
        layout: Layout,
        candidates: Sequence[Statistics],
        data: Array,
        signature: Array | None = None,
        raw: RawValues | None = None,
    ) -> "SimulationBank":
        """Begin a bank for data sets like a packed one."""
        kind = pilot_statistics(list(candidates))
        theta, statistics = np.empty((0, len(names))), np.empty((0, kind.width))
        return cls(names, theta, statistics, layout, kind, data, signature, raw, tuple(candidates))

    def _with_room_for(self, n_more: int) -> "SimulationBank":
        """Plan to keep as many raw values as will fit, once these simulations are added."""
        return replace(self, _raw=self._raw and self._raw.with_room_for(n_more))

    def _blank_results(self, theta: Array, first_row: int | None = None) -> Results:
        """Make room for the results of ``(n, p)`` parameters, which by default are the next."""
        start, n = len(self) if first_row is None else first_row, len(theta)
        nothing = Chunk(np.empty(0, int), np.empty((0, 0)))
        chunk = self._raw.new_chunk(start, start + n) if self._raw else nothing
        return Results(theta, np.empty((n, self._kind.width)), chunk, start)

    def _results_of(self, theta: Array, packed: Sequence[Array | None]) -> Results:
        """Summarise the next simulations, given their packed data sets, with None for a failure."""
        results, layout, positions = self._blank_results(theta), self._layout, self._positions
        rng = np.random.default_rng(0)  # Unused, since a bank's gaps are the data's and not random.
        for start, stop in cut(len(theta), layout.batch_size):
            own = packed[start:stop]
            stack = Stack.of([self._data if x is None else x for x in own], layout.width)
            values, lengths = stack.batch(np.arange(len(own)))
            batch = as_observed(layout, rng, Batch(values, lengths * [x is not None for x in own]))
            raw = positions(batch)[results.kept(start, stop)] if positions else np.empty((0, 0))
            results.put(FinishedBlock(start, summarise_simulations(self._kind, batch), raw))
        return results

    def _extended(self, results: Results) -> "SimulationBank":
        return replace(
            self,
            theta=np.vstack([self.theta, results.theta]),
            statistics=np.vstack([self.statistics, results.statistics]),
            _raw=self._raw and self._raw.extended(results.chunk),
        )

    def _first(self, n: int) -> "SimulationBank":
        raw = self._raw and self._raw.first(n)
        return replace(self, theta=self.theta[:n], statistics=self.statistics[:n], _raw=raw)

    @property
    def _options(self) -> list[Statistics]:
        """The statistics that a fit may still choose from."""
        return list(self._candidates or [self._kind])

    @property
    def _positions(self) -> Positions | None:
        """How raw values are laid out, or None if none are kept."""
        return self._raw.positions if self._raw else None

    @property
    def _has_values(self) -> Array:
        """Mark the simulations whose raw values are kept. Those of a failure are all NaN."""
        marks = np.zeros(len(self), bool)
        for chunk in self._raw.chunks if self._raw else ():
            marks[chunk.rows] = True
        return marks

    def _values(self, rows: Array | slice) -> Array:
        """Return a copy of some simulations' raw values, with NaN where none are kept."""
        assert self._raw, "This bank keeps no raw values."
        return self._raw.take(np.arange(len(self))[rows])

    @property
    def _observed_values(self) -> Array:
        """The ``(width,)`` raw values of the data."""
        assert self._raw, "This bank keeps no raw values."
        return self._raw.positions(Batch.of(self._data))[0]

    @property
    def _size(self) -> int:
        return self._layout.length_of(self._data)

    @property
    def _succeeded(self) -> Array:
        return np.asarray(np.isfinite(self.statistics).all(axis=1))

    def __len__(self) -> int:
        return len(self.theta)

    def __repr__(self) -> str:
        return (
            f"{len(self):,} simulations of {', '.join(self.names)}, as {self._kind.name} statistics"
        )
