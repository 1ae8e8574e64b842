"""Observed inputs, on which a supervised model simulates in place of its own."""

from typing import Any, NamedTuple

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.model import Model
from fastmeta._typing import Array


class GivenInputs(NamedTuple):
    """The simulator is called only with a length that its model allows, so maybe on pieces."""

    table: Any  # (rows,) or (rows, k), as the simulator takes them
    size: int  # The rows of one call.
    resampled: bool  # Whether a data set has ``size`` rows drawn at random, or all in order.
    whole: bool = False  # Whether they are any values, which go to one call as they are.

    @property
    def length(self) -> int:
        """The rows of a data set."""
        return self.size if self.resampled or self.whole else len(self.table)

    @property
    def n_calls(self) -> int:
        """The calls that make up a data set."""
        return -(-self.length // self.size)

    def draw(self, n: int, rng: np.random.Generator) -> Any:
        """Return the inputs of each call for ``n`` data sets, along a leading axis."""
        if self.whole:
            return [self.table] * n
        if self.resampled:
            return self.table[rng.integers(0, len(self.table), (n, self.size))]
        rows = np.resize(np.arange(len(self.table)), (self.n_calls, self.size))
        return self.table[np.tile(rows, (n, 1))]


def given_inputs(
    model: Model, layout: Layout, data: Array | None, *, resampled: bool = False
) -> GivenInputs | None:
    """Take the inputs of a packed data set, if there is one and its model has inputs."""
    if data is None or not layout.n_inputs:
        return None
    inputs = layout.unpack(data, decoded=True)[0]
    if not layout.is_table:
        return GivenInputs(inputs, layout.length_of(data), False, whole=True)
    return GivenInputs(inputs, int(np.clip(len(data), *model._sizes)), resampled)
