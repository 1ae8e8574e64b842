"""What the learning theory predicts."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_positive
from fastmeta._base.errors import SmallSampleWarning, warn
from fastmeta._base.tables import Table, Tabular
from fastmeta._plots.learning import plot_app
from fastmeta._typing import Array
from fastmeta.tls._annealed import Ensemble

_MIN_ESS = 10


class Saturation(NamedTuple):
    """Where the APP levels off. It describes the paper's curve, and is no advice on sample size.

    Attributes
    ----------
    size : int
        The smallest m whose APP is within the tolerance of the plateau.
    ess : float
        The effective sample size there.
    passes_check : bool
        The paper's check that m is under half the number of samples.
    """

    size: int
    ess: float
    passes_check: bool


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Tabular):
    """The result of ``tls.predict``.

    Attributes
    ----------
    sizes : ndarray of shape (n_sizes,)
        The training set sizes, m.
    app : ndarray of shape (n_sizes,)
        The average prediction probability: equation 21, or if quenched equation 6. A quenched APP
        leaves out the nets for which equation 19 has no root, and is NaN if that is all of them.
    log_app : ndarray of shape (n_sizes,)
        Its log, which stays finite where a density in many dimensions overflows or underflows.
    ess : ndarray of shape (n_sizes,)
        The effective number of nets behind each value: (Σgᵐ)² / Σg²ᵐ, or the number of chains,
        or for reweighted draws the median over the training sets.
    expected_error : ndarray of shape (n_sizes,)
        The posterior mean of the error over all the samples.
    probable_error : ndarray of shape (n_sizes,)
        Equation 22. It is NaN except for the absolute error in one dimension.
    n_dropped : ndarray of shape (n_sizes,)
        The nets, or if quenched the training sets, that could not reach the target error.
    beta, z, g : ndarray of shape (n_nets,), or None if quenched
        Each net's sensitivity, normalisation and generalisation, with NaN if it was dropped.
    """

    sizes: Array
    app: Array
    log_app: Array
    ess: Array
    expected_error: Array
    probable_error: Array
    n_dropped: Array
    beta: Array | None
    z: Array | None
    g: Array | None
    _n_tried: int = field(kw_only=True)
    _n_samples: int = field(kw_only=True)
    _ensemble: Ensemble | None = field(kw_only=True)

    def saturation(self, tolerance: float = 0.05) -> Saturation:
        """Find where the annealed APP comes within a share of its plateau.

        The plateau is only the largest g that was drawn, so this size moves with ``n_nets`` and
        the seed. Use ``fastmeta.forecast`` to plan a sample size.

        Parameters
        ----------
        tolerance : float
            The share, between 0 and 1.

        Returns
        -------
        Saturation
        """
        ensemble = self._ensemble
        if ensemble is None:
            raise ValueError("The saturation point belongs to method='annealed'.")
        if as_positive(tolerance, "tolerance") >= 1:
            raise ValueError(f"tolerance must be a share under 1, but is {tolerance!r}.")
        goal, limit = ensemble.log_g.max() + math.log1p(-tolerance), 1
        while ensemble.at(limit).log_app < goal:  # The APP never falls as m grows.
            limit *= 2
        size = bisect.bisect_left(range(limit), goal, key=lambda m: ensemble.at(m).log_app)
        ess = float(ensemble.at(size).ess)
        warn_if_few_nets(np.array([size]), np.array([ess]))
        return Saturation(size, ess, size < self._n_samples / 2)

    def plot(self, axes: Any = None, *, label: str | None = None) -> Any:
        """Draw the APP against m, dotted where it rests on under 10 nets, beside the ESS.

        Parameters
        ----------
        axes : two Matplotlib axes, optional
            Pass those of an earlier call to add a curve to them.
        label : str, optional
            The curve's name in the legend.

        Returns
        -------
        ndarray of two axes
        """
        order = np.argsort(self.sizes)
        return plot_app(self.sizes[order], self.app[order], self.ess[order], _MIN_ESS, label, axes)

    def _table(self) -> Table:
        columns = {
            "size": [f"{size:,}" for size in self.sizes],
            "APP": [f"{value:.4g}" for value in self.app],
            "ESS": [f"{value:,.1f}" for value in self.ess],
            "expected error": [f"{value:.4g}" for value in self.expected_error],
            "probable error": [f"{value:.4g}" for value in self.probable_error],
            "dropped": [f"{count:,}" for count in self.n_dropped],
        }
        if np.isnan(self.probable_error).all():
            del columns["probable error"]
        note = f"Annealed, from {self._n_tried:,} nets."
        if self._ensemble is None:
            note = f"Quenched, from {self._n_tried:,} training sets."
        if self.ess.min() < _MIN_ESS:
            note += f" Rows with an ESS under {_MIN_ESS} rest on too few nets."
        return Table(list(columns), list(map(list, zip(*columns.values(), strict=True))), note)


def warn_if_few_nets(sizes: Array, ess: Array) -> None:
    """Warn where a few nets carry all the weight."""
    low = ess < _MIN_ESS
    if low.any():
        warn(
            f"The effective sample size is under {_MIN_ESS} from size {sizes[low].min():,}, and "
            f"falls to {ess.min():.1f}. There the prediction reflects the few best nets that "
            "happened to be drawn. Raise n_nets, or for a competitive net use method='quenched'.",
            SmallSampleWarning,
        )
