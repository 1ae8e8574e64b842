"""Finding the few values that lie so far out that they would swamp a column's variance."""

from typing import NamedTuple

import numpy as np

from fastmeta._typing import Array

_PILOT_ROWS = 2048
_MIN_ROWS = 20
_SHARE_BEYOND_REACH = 0.01
# A value is wild at this many times the reach. A column that is mostly one value has long tails
# by its nature, as counts and pixels do, and gets the second factor.
_WILD, _WILD_IF_SPARSE = 3, 30
SWAMPING = 1.15  # Wild values matter if they raise a variance by this factor.


class Bulk(NamedTuple):
    """Where all but a hundredth of each column lies. Each field has shape (d,)."""

    centre: Array
    reach: Array
    limit: Array
    variance: Array  # Once the wild values are tamed.

    @classmethod
    def of(cls, X: Array) -> "Bulk":
        """Measure evenly spaced rows of ``(n, d)`` data."""
        pilot = np.array(X[:: -(-len(X) // _PILOT_ROWS)].T, float, order="C")
        n = pilot.shape[1]
        centre = np.sort(pilot)[:, n // 2]
        sizes = np.sort(np.abs(pilot - centre[:, None]))
        reach = sizes[:, max(n - 2 - int(_SHARE_BEYOND_REACH * n), 0)]
        factor = np.where(sizes[:, n // 2] > 0, _WILD, _WILD_IF_SPARSE)
        limit = np.where((reach > 0) & (n >= _MIN_ROWS), factor * reach, np.inf)
        bulk = cls(centre, reach, limit, reach)
        return bulk._replace(variance=bulk.tame(pilot.T, bulk.wild(pilot.T)).var(axis=0))

    def wild(self, X: Array) -> Array:
        """Mark the wild ones among ``(n, d)`` values."""
        return np.abs(X - self.centre) > self.limit

    def tame(self, X: Array, wild: Array) -> Array:
        """Pull the marked values in to the edge of the bulk."""
        if not wild.any():
            return X
        return np.where(wild, X.clip(self.centre - self.reach, self.centre + self.reach), X)
