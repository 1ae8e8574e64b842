"""A forecast learning curve, with its uncertainty and the sample size that it implies."""

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fastmeta._base.checks import as_floats, as_level, as_positive
from fastmeta._base.errors import SmallSampleWarning, warn
from fastmeta._base.tables import Table, Tabular, to_precision
from fastmeta._forecast.laws import Curve
from fastmeta._plots.learning import plot_forecast
from fastmeta._typing import Array

_LAW_UNCERTAINTY = 0.3  # The sd of the law's error, as a share of the change that it forecasts.
_MAX_REACH = 10  # Forecasts were checked up to this multiple of the pilot.
_MAX_LIMIT_UNCERTAINTY = 0.25
_MAX_SIZE = 2**62
_LEVEL, _TOLERANCE = 0.9, 0.1


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Forecast(Tabular):
    """The result of ``fastmeta.forecast``.

    Attributes
    ----------
    sizes : ndarray of shape (n_sizes,)
        The training set sizes that were tried within the pilot.
    test_error, training_error : ndarray of shape (n_sizes,)
        The mean errors measured there.
    pilot_size : int
    """

    sizes: Array
    test_error: Array
    training_error: Array
    pilot_size: int
    _curve: Curve
    _noise: float
    _n_folds: int
    _error_name: str
    _ceiling: float

    @property
    def limit(self) -> float:
        """The forecast error with unlimited data."""
        return self._curve.limit

    def error(self, m: Any) -> Any:
        """Forecast the mean error on new data after training on ``m`` samples.

        Parameters
        ----------
        m : int or array of int

        Returns
        -------
        float, or ndarray with the shape of ``m``
        """
        sizes = as_floats(m, "m")
        if not (sizes >= 1).all():
            raise ValueError(f"m must be a number of samples, 1 or more, but is {m!r}.")
        return np.minimum(self.limit + self._curve.excess_at(sizes), self._ceiling)[()]

    def interval(self, m: Any, level: float = _LEVEL) -> Array:
        """Give a band for the mean error at ``m``, from the pilot's noise and the law's error.

        Parameters
        ----------
        m : int or array of int
        level : float

        Returns
        -------
        ndarray of shape (..., 2)
        """
        centre = self.error(m)
        half = stdtrit(self._n_folds - 1, (1 + as_level(level)) / 2) * self._sd(m)
        floor = 0.0 if self.training_error.min() >= 0 and self.limit >= 0 else -np.inf
        return np.clip(np.stack([centre - half, centre + half], axis=-1), floor, self._ceiling)

    def sample_size(self, tolerance: float = _TOLERANCE) -> int:
        """Find the smallest training set whose error is within a share of the limit.

        The answer is never under the smallest size that was tried, ``sizes[0]``.

        Parameters
        ----------
        tolerance : float
            0.1 asks for an error of at most 1.1 times the limit.

        Returns
        -------
        int

        Warns
        -----
        SmallSampleWarning
            If the answer is over 10 times the pilot, or the limit is uncertain by over a quarter.
        """
        size, doubt = self._sample_size(as_positive(tolerance, "tolerance"))
        if doubt:
            warn(f"The pilot cannot support the sample size {size:,}: {doubt}.", SmallSampleWarning)
        return size

    def plot(self, ax: Any = None, *, level: float = _LEVEL) -> Any:
        """Draw the measured errors and the forecast with its band, up to 10 times the pilot.

        Parameters
        ----------
        ax : Matplotlib axes, optional
        level : float

        Returns
        -------
        Matplotlib axes
        """
        sizes = np.geomspace(self.sizes[1], _MAX_REACH * self.pilot_size, 200)
        curve = sizes, self.error(sizes), self.interval(sizes, level)
        measured = self.sizes[1:], self.test_error[1:]  # The first would dwarf the rest.
        return plot_forecast(
            measured, curve, level, self.limit, self.pilot_size, self._error_name, ax
        )

    def _sd(self, m: Any) -> Any:
        centre, last = self.error(m), self.error(self.sizes[-1])
        return np.hypot(self._noise, _LAW_UNCERTAINTY * (centre - last))

    def _sample_size(self, tolerance: float) -> tuple[int, str]:
        """Give the size, and the reason to doubt it if there is one."""
        # A limit that is lost in the noise would ask for endless data.
        allowed = tolerance * max(abs(self.limit), self._noise)
        candidates = range(int(self.sizes[0]), _MAX_SIZE)
        size = candidates.start + bisect.bisect_left(
            candidates,
            True,
            key=lambda m: bool(self._curve.excess_at(np.array(float(m))) <= allowed),
        )
        sd = self._sd(np.inf)
        if sd > _MAX_LIMIT_UNCERTAINTY * abs(self.limit):
            return size, f"it puts the error's limit at {self.limit:.2g} ± {sd:.2g}"
        if size > _MAX_REACH * self.pilot_size:
            return size, f"that is over {_MAX_REACH} times its {self.pilot_size:,} samples"
        return size, ""

    def _table(self) -> Table:
        rows = []
        for m in [*(self.pilot_size * np.array([1, 2, 5, _MAX_REACH])), np.inf]:
            cells = to_precision([self.error(m), *self.interval(m)], self._sd(m))
            rows.append([f"{m:,}" if m < np.inf else "limit", *cells])
        size, doubt = self._sample_size(_TOLERANCE)
        note = f"{size:,} samples bring the error within {_TOLERANCE:.0%} of its limit."
        if doubt:
            note += f" The pilot cannot support this: {doubt}."
        return Table(["samples", self._error_name, "5%", "95%"], rows, note)
