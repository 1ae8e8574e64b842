"""What NaN means in a model's data sets."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._inference.data.stack import Batch
from fastmeta._typing import Array

_MAX_SHARE = 0.95  # Past this, most simulations would have next to nothing left.
# Each simulation loses a uniform multiple of the share, from this range and then clipped to 0 to 1.
# Drawing past both ends gives complete data, and the most gaps, simulations of their own.
_MULTIPLES_OF_THE_SHARE = -0.05, 1.15


@dataclass(frozen=True)
class Missing:
    """At most one of the fields is set. With none, NaN is a failure, and this is false."""

    simulated: bool = False  # The simulator's own NaNs are data.
    share: float = 0.0  # Up to this share of each simulation's outputs is hidden at random.
    places: tuple[int, ...] = ()  # These are hidden in each packed data set, counted row by row.

    @classmethod
    def of(cls, missing: Any) -> "Missing":
        """Check a user's ``missing=``."""
        if missing is None or (isinstance(missing, str) and missing == "simulated"):
            return cls(simulated=missing is not None)
        is_number = isinstance(missing, numbers.Real) and not isinstance(missing, bool)
        if not is_number or not 0 <= float(missing) <= _MAX_SHARE:
            raise ValueError(
                f'missing must be None, "simulated" or a share from 0 to {_MAX_SHARE}, not '
                f"{missing!r}."
            )
        return cls(share=float(missing))

    def __bool__(self) -> bool:
        return bool(self.simulated or self.share or self.places)

    def like(self, table: Array) -> "Missing":
        """Return the rule for simulations that stand for one packed data set."""
        if self.simulated:
            return self
        return Missing(places=tuple(np.flatnonzero(np.isnan(table)).tolist()))

    def failures(self, values: Array) -> Array:
        """Mark the failed ones among ``(n, rows, columns)`` simulations."""
        flaws = np.isinf(values) if self.simulated else ~np.isfinite(values)
        return np.asarray(flaws.any(axis=(1, 2)))

    def hide(self, batch: Batch, outputs: Array, rng: np.random.Generator) -> Batch:
        """Put gaps into simulations, where ``outputs`` allows."""
        values = batch.values.copy()
        flat, places = values.reshape(len(values), -1), np.array(self.places, int)
        flat[:, places[places < flat.shape[1]]] = np.nan  # A batch of failures may be shorter.
        if self.share:
            multiples = rng.uniform(*_MULTIPLES_OF_THE_SHARE, (len(values), 1, 1))
            chances = self.share * multiples.clip(0, 1)
            values[outputs & (rng.random(values.shape) < chances)] = np.nan
        return Batch(values, batch.lengths)


NO_GAPS = Missing()
