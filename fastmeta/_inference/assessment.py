"""How an estimator did on simulations whose parameters are known."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.tables import Table, Tabular
from fastmeta._kernels.compile import Array


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Tabular):
    """The result of `Estimator.assess`. It prints as a table.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    level : float
        The level of the intervals.
    theta, mean : ndarray of shape (n, p)
        The true parameters of each simulation, and their estimates.
    interval : ndarray of shape (n, p, 2)
        Their intervals.
    prior_sd : ndarray of shape (p,)
        The unit of `error` and `bias`.
    """

    names: tuple[str, ...]
    level: float
    theta: Array
    mean: Array
    interval: Array
    prior_sd: Array

    @property
    def rmse(self) -> Array:
        """The root mean squared error in the parameters' own units, of shape (p,)."""
        return np.sqrt(np.mean((self.mean - self.theta) ** 2, axis=0))

    @property
    def error(self) -> Array:
        """RMSE / prior sd, of shape (p,). It is 1 where the data tell nothing."""
        return self.rmse / self.prior_sd

    @property
    def bias(self) -> Array:
        """The mean of (estimate − truth) / prior sd, of shape (p,)."""
        return np.mean(self.mean - self.theta, axis=0) / self.prior_sd

    @property
    def coverage(self) -> Array:
        """The share of intervals that hold the truth, of shape (p,)."""
        return self._covered.mean(axis=0)

    @property
    def coverage_by_fifth(self) -> Array:
        """The coverage in each fifth of the simulations, from the lowest estimates up: (p, 5)."""
        ordered = np.take_along_axis(self._covered, self.mean.argsort(axis=0), axis=0)
        fifths = np.array_split(ordered, 5)
        return np.column_stack(
            [part.mean(axis=0) if len(part) else np.nan * self.bias for part in fifths]
        )

    @property
    def _covered(self) -> Array:
        return (self.interval[..., 0] <= self.theta) & (self.theta <= self.interval[..., 1])

    def _table(self) -> Table:
        columns = self.error, self.bias, self.coverage, self.coverage_by_fifth.min(axis=1)
        rows = [
            [name, f"{error:.3f}", f"{bias:+.3f}", f"{coverage:.1%}", f"{worst:.1%}"]
            for name, error, bias, coverage, worst in zip(self.names, *columns, strict=True)
        ]
        note = f"{len(self.theta):,} simulations; error and bias in prior sds; "
        note += f"{100 * self.level:g}% intervals"
        return Table(["parameter", "error", "bias", "coverage", "worst fifth"], rows, note)
