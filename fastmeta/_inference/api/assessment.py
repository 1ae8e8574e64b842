"""How an estimator did on simulations whose parameters are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._base.tables import Table, Tabular
from fastmeta._plots.checks import plot_coverage, plot_joint_coverage, plot_recovery
from fastmeta._typing import Array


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
    sizes : ndarray of shape (n,) or None
        The length of each data set, for a model with a range of sizes.
    joint_rank : ndarray of shape (n,) or None
        The posterior mass of the smallest joint region that holds each truth. It should be uniform.
    """

    names: tuple[str, ...]
    level: float
    theta: Array
    mean: Array
    interval: Array
    prior_sd: Array
    sizes: Array | None = None
    joint_rank: Array | None = None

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
    def joint_coverage(self) -> float:
        """The share of joint regions, of mass ``level``, that hold all the true parameters."""
        return np.nan if self.joint_rank is None else float(np.mean(self.joint_rank < self.level))

    @property
    def coverage_by_fifth(self) -> Array:
        """The coverage in each fifth of the simulations, from the lowest estimates up: (p, 5)."""
        ordered = np.take_along_axis(self._covered, self.mean.argsort(axis=0), axis=0)
        fifths = np.array_split(ordered, 5)
        return np.column_stack(
            [part.mean(axis=0) if len(part) else np.nan * self.bias for part in fifths]
        )

    def by_size(self, n_groups: int = 5) -> dict[tuple[int, int], "Assessment"]:
        """Split the simulations by the length of their data, to see the error against length.

        Parameters
        ----------
        n_groups : int, default=5
            The most groups to make. They hold about equally many simulations.

        Returns
        -------
        dict
            From a group's shortest and longest length to its own `Assessment`.
        """
        if self.sizes is None:
            raise ValueError("by_size needs a Model with size=(low, high).")
        cuts = np.quantile(self.sizes, np.linspace(0, 1, as_count(n_groups, "n_groups") + 1)[1:-1])
        group = cuts.searchsorted(self.sizes)
        return {
            (int(self.sizes[rows].min()), int(self.sizes[rows].max())): replace(
                self,
                theta=self.theta[rows],
                mean=self.mean[rows],
                interval=self.interval[rows],
                sizes=self.sizes[rows],
                joint_rank=None if self.joint_rank is None else self.joint_rank[rows],
            )
            for rows in (group == label for label in np.unique(group))
        }

    def plot_recovery(self, axes: Any = None) -> Any:
        """Draw the estimates against the truth. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : sequence of p Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (p,)
        """
        return plot_recovery(self.names, self.theta, self.mean, axes)

    def plot_coverage(self, axes: Any = None) -> Any:
        """Draw the coverage in each fifth of the estimates. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : sequence of p Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (p,)
        """
        return plot_coverage(self.names, self.coverage_by_fifth, self.level, len(self.theta), axes)

    def plot_joint_coverage(self, axes: Any = None) -> Any:
        """Draw the coverage of joint regions against their level. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (1,)
        """
        if self.joint_rank is None:
            raise ValueError("plot_joint_coverage needs joint_rank, which assess gives.")
        return plot_joint_coverage(self.joint_rank, axes)

    @property
    def _covered(self) -> Array:
        return (self.interval[..., 0] <= self.theta) & (self.theta <= self.interval[..., 1])

    def _rows(self, suffix: str = "") -> list[list[str]]:
        columns = self.error, self.bias, self.coverage, self.coverage_by_fifth.min(axis=1)
        return [
            [name + suffix, f"{error:.3f}", f"{bias:+.3f}", f"{coverage:.1%}", f"{worst:.1%}"]
            for name, error, bias, coverage, worst in zip(self.names, *columns, strict=True)
        ]

    def _table(self) -> Table:
        rows = self._rows()
        if self.sizes is not None and np.ptp(self.sizes):
            groups = [
                part._rows(f", n = {low} to {high}") for (low, high), part in self.by_size().items()
            ]
            rows = [row for parameter in zip(rows, *groups, strict=True) for row in parameter]
        note = f"{len(self.theta):,} simulations; error and bias in prior sds; "
        note += f"{100 * self.level:g}% intervals"
        if self.joint_rank is not None:
            note += f"; joint regions cover {self.joint_coverage:.1%}"
        return Table(["parameter", "error", "bias", "coverage", "worst fifth"], rows, note)
