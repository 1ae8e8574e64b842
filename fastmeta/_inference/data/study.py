"""The groups of one study."""

from typing import Any, NamedTuple

import numpy as np

from fastmeta._inference.data.stack import Stack
from fastmeta._typing import Array


class Study(NamedTuple):
    """G packed data sets, each with a length, inputs and gaps of its own."""

    keys: tuple[Any, ...]
    stack: Stack
    simulated_with: Array  # (p,): it marks the parameters that may change a group's data

    def share_out(self, n: int) -> Array:
        """Give each of a round's n simulations the group that it stands for."""
        return np.arange(n) * len(self.keys) // max(n, 1)
