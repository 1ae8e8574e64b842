"""The result of estimating."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmeta._base.checks import as_count, as_level
from fastmeta._base.errors import MisfitWarning, MultimodalWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._base.tables import Table, Tabular, to_precision
from fastmeta._extras import import_extra
from fastmeta._inference.posterior.posterior import Conditional
from fastmeta._inference.simulation.simulator import simulate_like
from fastmeta._inference.statistics.observed import pack_observed
from fastmeta._kernels.compile import Array
from fastmeta._plots.checks import plot_fit, plot_rounds
from fastmeta._plots.posterior import plot_posterior
from fastmeta._runs.seeds import RandomState, root_seed, stream

if TYPE_CHECKING:
    from fastmeta._inference.api.estimator import Estimator

MISFIT_LEVEL = 0.01
_DATASETS_SHOWN = 5
_MAX_SAMPLE_VALUES = 1 << 30


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Tabular):
    """The posterior for one data set, or for many. It prints as a table.

    In the shapes below, ``...`` is empty for one data set, and n for those of
    `Estimator.estimate_many`.

    Attributes
    ----------
    estimator : Estimator
        The map that gave it. After refinement, that is the last round's.
    converged : bool or None
        Whether refinement settled, or None without refinement.
    history : tuple of Estimate
        The result of each round of refinement.
    """

    estimator: "Estimator"
    _conditional: Conditional
    _p_values: Array
    _many: bool
    converged: bool | None = None
    history: tuple["Estimate", ...] = ()
    _start: "Estimate | None" = None

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return self.estimator.names

    @property
    def mean(self) -> Array:
        """The posterior means, of shape (..., p), inside the prior's support."""
        return self._shaped(self._conditional.mean)

    @property
    def sd(self) -> Array:
        """The posterior standard deviations, of shape (..., p)."""
        return self._shaped(self._conditional.sd)

    @property
    def fit_p_value(self) -> Any:
        """The share of simulations that fit as badly as the data or worse, of shape (...)."""
        return self._p_values if self._many else float(self._p_values[0])

    @property
    def multimodal(self) -> Array:
        """Whether each parameter's posterior has several modes, of shape (..., p)."""
        return self._shaped(self._conditional.multimodal)

    def interval(self, level: float = 0.9) -> Array:
        """Return equal-tailed intervals.

        Parameters
        ----------
        level : float, default=0.9
            The probability that each holds its parameter.

        Returns
        -------
        ndarray of shape (..., p, 2)
        """
        level = as_level(level)
        tails = (1 - level) / 2, min((1 + level) / 2, 1 - 1e-16)
        return self._shaped(self._conditional.quantile(tails))

    def sample(self, n: int, random_state: RandomState = None) -> Array:
        """Draw from the joint posterior, for instance to estimate a function of the parameters.

        Parameters
        ----------
        n : int
            The number of draws for each data set. The result may hold 2³⁰ values.
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        ndarray of shape (..., n, p)
        """
        n, rng = as_count(n, "n", 0), stream(root_seed(random_state, "sample"))
        require_memory(n * self.mean.size, "These draws", "Lower n.", limit=_MAX_SAMPLE_VALUES)
        return self._shaped(self._conditional.sample(n, rng))

    def to_frame(self, level: float = 0.9) -> Any:
        """Return the table as a pandas DataFrame. It needs the ``pandas`` extra.

        Parameters
        ----------
        level : float, default=0.9
            The level of the intervals.

        Returns
        -------
        DataFrame
            A row per parameter, or per data set and parameter, with the columns ``mean``, ``sd``,
            ``lower``, ``upper`` and ``fit_p_value``.
        """
        pandas = import_extra("pandas", "pandas")
        index = pandas.Index(self.names, name="parameter")
        if self._many:
            index = pandas.MultiIndex.from_product(
                [pandas.RangeIndex(len(self.mean), name="dataset"), index]
            )
        lower, upper = self.interval(level).reshape(-1, 2).T
        fit = np.repeat(self.fit_p_value, len(self.names))
        columns = {"mean": self.mean.ravel(), "sd": self.sd.ravel(), "lower": lower, "upper": upper}
        return pandas.DataFrame({**columns, "fit_p_value": fit}, index=index)

    def plot(self, axes: Any = None, *, level: float = 0.9) -> Any:
        """Draw each parameter's posterior against its prior. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : sequence of p Matplotlib axes, optional
            Where to draw. By default a new figure is made.
        level : float, default=0.9
            The level of the shaded interval.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (p,)
        """
        self._require_one("plot")
        draws, prior = self.sample(20_000, random_state=0), self.estimator._fitted.prior_draws
        return plot_posterior(self.names, draws, prior, self.interval(level), level, axes)

    def plot_fit(
        self,
        data: Any,
        axes: Any = None,
        *,
        sort: bool | None = None,
        random_state: RandomState = 0,
    ) -> Any:
        """Draw the data over 200 simulations from the posterior. It needs the model.

        Parameters
        ----------
        data : array-like
            The data set that gave this estimate.
        axes : sequence of Matplotlib axes, optional
            One for each column of the simulator's output.
        sort : bool, optional
            Compare sorted values, as suits independent draws. It is the default for the
            ``"iid"`` statistics; otherwise rows keep their order.
        random_state : int, Generator or None, default=0
            The seed.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (columns,)
        """
        self._require_one("plot_fit")
        estimator, rng = self.estimator, stream(root_seed(random_state, "plot_fit"))
        model, layout = estimator._require_model("plot_fit"), estimator._fitted.layout
        observed = pack_observed(data, layout, estimator._fitted.statistics, many=False).values[0]
        simulations = simulate_like(
            model, layout, observed, self.sample(200, rng), root_seed(rng, "like")
        )
        labels, outputs = layout.labels[layout.n_inputs :], observed[:, layout.n_inputs :]
        if estimator.statistics == "iid" if sort is None else sort:
            return plot_fit(
                labels, np.sort(outputs, axis=0), np.sort(simulations, axis=1), "rank", axes
            )
        return plot_fit(labels, outputs, simulations, "row", axes)

    def plot_history(self, axes: Any = None) -> Any:
        """Draw the mean and the 90% interval in each round of refinement.

        Parameters
        ----------
        axes : sequence of p Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (p,)
        """
        if self.converged is None:
            raise ValueError("plot_history draws the rounds of refine, and this estimate has none.")
        steps = [self._start, *self.history] if self._start else self.history
        means = np.array([step.mean for step in steps])
        intervals = np.array([step.interval() for step in steps])
        return plot_rounds(self.names, means, intervals, int(self._start is None), axes)

    def _require_one(self, action: str) -> None:
        if self._many:
            raise ValueError(f"{action} draws one data set. Use estimate, not estimate_many.")

    def _shaped(self, values: Array) -> Array:
        return values if self._many else values[0]

    def _table(self) -> Table:
        summary, n = self._conditional, len(self._p_values)
        shown = summary.quantile((0.05, 0.95), slice(_DATASETS_SHOWN))
        rows = []
        for i, interval in enumerate(shown):
            for name, mean, sd, ends in zip(
                self.names, summary.mean[i], summary.sd[i], interval, strict=True
            ):
                rows.append(
                    [f"[{i}] {name}" if self._many else name, *to_precision([mean, sd, *ends], sd)]
                )
        misfits = np.count_nonzero(self._p_values < MISFIT_LEVEL)
        if self._many:
            notes = [
                f"{len(shown)} of {n:,} data sets shown",
                f"{misfits:,} with fit p-value < {MISFIT_LEVEL}",
            ]
        else:
            notes = [f"fit p-value {self.fit_p_value:.2g}" + " (the model does not fit)" * misfits]
            notes += ["several modes"] * bool(summary.multimodal.any() and not misfits)
        if self.converged is not None:
            rounds = f"{len(self.history)} round" + "s" * (len(self.history) != 1)
            notes.append(
                f"{'converged' if self.converged else 'not converged'} after {rounds} of refinement"
            )
        return Table(["parameter", "mean", "sd", "5%", "95%"], rows, "; ".join(notes))


def warn_about(estimate: Estimate) -> Estimate:
    """Warn once about misfit and once about several modes, and pass the estimate on."""
    misfits = estimate._p_values < MISFIT_LEVEL
    n, n_misfits = len(misfits), np.count_nonzero(misfits)
    if n_misfits and estimate._many:
        warn(
            f"{n_misfits:,} of {n:,} data sets are unlike the model's simulations (fit_p_value < "
            f"{MISFIT_LEVEL}); about {MISFIT_LEVEL * n:,.0f} would be by chance. Their estimates "
            "may mean nothing.",
            MisfitWarning,
        )
    elif n_misfits:
        warn(
            f"The data are unlike the model's simulations (fit_p_value = "
            f"{estimate.fit_p_value:.2g}), so the estimate may mean nothing. Check the model, the "
            "prior's range and the data's units.",
            MisfitWarning,
        )
    split = estimate._conditional.multimodal & ~misfits[:, None]
    if split.any():
        names = ", ".join(np.array(estimate.names)[split.any(axis=0)])
        count = f" for {split.any(axis=1).sum():,} of {n:,} data sets" if estimate._many else ""
        warn(
            f"The posterior of {names} has several modes{count}, so the mean may lie between them. "
            "Look at sample() or plot(), or cut the prior to one mode.",
            MultimodalWarning,
        )
    return estimate
