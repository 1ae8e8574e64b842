"""All the simulations that a fit knows, for it and for later fits to learn from."""

from dataclasses import dataclass, replace

import numpy as np

from fastmeta._inference.data.named import AnyLayout
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._kernels.compile import Array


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
        The statistics of each data set. A failed simulation has NaN or inf among them.
    """

    names: tuple[str, ...]
    theta: Array
    statistics: Array
    _layout: AnyLayout
    _kind: Statistics
    _data: Array  # The packed data set whose length and inputs they share.
    _signature: Array | None  # Of the model that last added to them.

    def _extended(self, theta: Array, statistics: Array) -> "SimulationBank":
        theta, statistics = np.vstack([self.theta, theta]), np.vstack([self.statistics, statistics])
        return replace(self, theta=theta, statistics=statistics)

    def _first(self, n: int) -> "SimulationBank":
        return replace(self, theta=self.theta[:n], statistics=self.statistics[:n])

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
