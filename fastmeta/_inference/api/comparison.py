"""The result of comparing models."""

from dataclasses import dataclass
from typing import Any

from fastmeta._base.tables import Table, Tabular
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._plots.comparison import plot_comparison
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """The result of `compare`. It prints as a table. All arrays are in the order of the models.

    Attributes
    ----------
    names : tuple of str
        The models' names.
    probability : ndarray of shape (k,)
        The posterior probability of each model. Those under 0.01 or so are not resolved.
    confusion : ndarray of shape (k, k)
        Row i holds the shares of model i's held-out simulations that were taken for each model,
        with all models equally likely beforehand.
    fit_p_value : ndarray of shape (k,)
        The share of each model's simulations that fit it as badly as the data or worse.
    prior : ndarray of shape (k,)
        The probability of each model before the data.
    statistics : str
        The statistics that told the models apart.
    n_simulations : int
        How many data sets were simulated, for all the models.
    """

    names: tuple[str, ...]
    probability: Array
    confusion: Array
    fit_p_value: Array
    prior: Array
    statistics: str
    n_simulations: int

    def plot(self, axes: Any = None) -> Any:
        """Draw the probabilities and the confusion. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : sequence of 2 Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (2,)
        """
        return plot_comparison(self.names, self.probability, self.prior, self.confusion, axes)

    def _table(self) -> Table:
        columns = self.names, self.prior, self.probability, self.confusion.diagonal()
        rows = [
            [name, f"{before:.3f}", f"{after:.3f}", f"{right:.0%}", f"{p_value:.2g}"]
            for name, before, after, right, p_value in zip(*columns, self.fit_p_value, strict=True)
        ]
        note = f"statistics: {self.statistics}; {self.n_simulations:,} simulations"
        note += "; no model fits" * bool((self.fit_p_value < MISFIT_LEVEL).all())
        return Table(["model", "prior", "probability", "recognised", "fit p-value"], rows, note)
