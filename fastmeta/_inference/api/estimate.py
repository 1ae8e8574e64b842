"""The result of estimating."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmeta._base.checks import as_count, as_floats, as_level
from fastmeta._base.labels import by_name, find
from fastmeta._base.memory import require_memory
from fastmeta._base.tables import Table, Tabular, to_precision
from fastmeta._inference.amortised.fitted import Direct
from fastmeta._inference.api.alerts import warn_about, warn_if_beyond, warn_if_blurred
from fastmeta._inference.api.exports import N_CHAINS, as_arviz, as_frame
from fastmeta._inference.campaign.new_prior import refitted, resampled_rounds
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.checks.fit_curves import curves_of
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.checks.unchanged import left_at_prior
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior import Prior, PriorSpec
from fastmeta._inference.model.replacement import Replacement, in_order
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.vector import columns_named
from fastmeta._inference.posterior.derived import Derived, Quantities
from fastmeta._inference.posterior.modes import find_modes
from fastmeta._inference.posterior.posterior import Conditional
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.predictive import predict
from fastmeta._inference.storage.estimate_file import SavedEstimate, write_estimate
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.observed import read_with_gaps
from fastmeta._plots.checks import plot_fit, plot_rounds
from fastmeta._plots.pairs import MAX_PARAMETERS, plot_pairs
from fastmeta._plots.posterior import plot_posterior
from fastmeta._runs.archives import FilePath
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array

if TYPE_CHECKING:
    from fastmeta._inference.api.estimator import Estimator

_DATASETS_SHOWN = 5
_MAX_SAMPLE_VALUES = 1 << 30


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Tabular):
    """The posterior for one data set, or for many. It prints as a table.

    In the shapes below, ``...`` is empty for one data set, and n for those of
    `Estimator.estimate_many`.

    Attributes
    ----------
    converged : bool or None
        Whether `fit` or `Estimator.refine` found evidence that the posterior has settled. It is
        None for other estimates.
    history : tuple of Estimate
        The result of each of their rounds, apart from those that only searched the prior.
    """

    _model: Model | None
    _record: Direct | Rounds | Derived
    _conditional: Conditional
    _p_values: Array
    _many: bool = False
    converged: bool | None = None
    history: tuple["Estimate", ...] = ()
    _start: "Estimate | None" = None

    @classmethod
    def _of_rounds(cls, model: Model | None, rounds: Rounds) -> "Estimate":
        history = tuple(
            cls(model, rounds.first(i + 1), posterior, np.array([p_value]), converged=not doubt)
            for i, (posterior, p_value, doubt, *_) in enumerate(rounds.results)
        )
        return replace(history[-1], history=history)

    @classmethod
    def _of_derived(cls, record: Derived) -> "Estimate":
        return cls(None, record, record.drawn, record.p_values, record.many, record.converged)

    @functools.cached_property
    def estimator(self) -> "Estimator":
        """An ordinary, fast estimator.

        After `fit` or `Estimator.refine` it serves data near these and of their length; after
        `fit`, also with their inputs. It is then fitted at the first use, with that call's
        ``progress``, and sees only fixed statistics. It runs no new simulation, except that a
        refined supervised model simulates one round on its own inputs.
        """
        from fastmeta._inference.api.estimator import Estimator

        record = self._of_parameters("estimator")
        return Estimator(
            self._model,
            record.fit_estimator(self._model) if isinstance(record, Rounds) else record.fitted,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        record = self._record
        if isinstance(record, Derived):
            return record.names
        return (record.bank if isinstance(record, Rounds) else record.fitted).names

    @property
    def keys(self) -> tuple[Any, ...] | None:
        """The key of each data set, if `Estimator.estimate_many` got groups or a dict, or None."""
        return None if isinstance(self._record, Rounds) else self._record.keys

    @property
    def n_simulations(self) -> int:
        """How many data sets the call that gave this estimate simulated, failures included."""
        record = self._record
        return record.results[-1].n_simulated if isinstance(record, Rounds) else record.n_simulated

    @property
    def simulations(self) -> SimulationBank | None:
        """All the simulations of `fit` or `Estimator.refine`, to pass to a later `fit`, or None."""
        return self._record.bank if isinstance(self._record, Rounds) else None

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

        Warns
        -----
        UserWarning
            If the draws of ``method="local"`` failed a test on held-out simulations.
        """
        warn_if_blurred(self._record)
        return self._draws(n, random_state)

    def log_prob(self, theta: Any) -> Any:
        """Return the normalised log density of the posterior.

        Parameters
        ----------
        theta : array-like of shape (..., p)
            Parameters, in the order of `names` or labelled with them. After
            `Estimator.estimate_many`, the first axis is that of the data sets, or has length 1.

        Returns
        -------
        ndarray of shape (...)
            It is −∞ off the prior's support. A whole number has a probability, and shares that sum
            to one have the density of all but one of them.
        """
        theta = as_floats(by_name(theta, self.names, "theta"), "theta")
        if theta.shape[-1:] != (len(self.names),):
            raise ValueError(f"theta must have shape (..., {len(self.names)}), not {theta.shape}.")
        if np.isnan(theta).any():
            raise ValueError("theta holds NaN.")
        n, p = len(self._p_values), len(self.names)
        if self._many:
            theta = np.atleast_2d(theta)
            if len(theta) not in (1, n):
                raise ValueError(
                    f"theta must have a first axis of 1 or {n:,}, for these {n:,} data sets, but "
                    f"has shape {theta.shape}. To try m points on each, pass theta[None]."
                )
            theta = np.broadcast_to(theta, (n, *theta.shape[1:]))
        require_memory(4 * theta.size, "These densities", "Pass fewer points.")
        if not theta.size:
            return np.empty(theta.shape[:-1])
        return self._conditional.log_prob(theta.reshape(n, -1, p)).reshape(theta.shape[:-1])[()]

    def mode(self) -> Array:
        """Return the highest point of `log_prob`.

        Returns
        -------
        ndarray of shape (..., p)
        """
        self._of_parameters("mode")
        return self._shaped(find_modes(self._conditional, self._support))

    def derive(self, /, **functions: Callable[..., Any]) -> "Estimate":
        """Find the posterior of functions of the parameters.

        Parameters
        ----------
        **functions : callable
            Each takes parameters by name, as arrays of n draws, and returns shape (n,), or (n, k)
            for a vector. For example, ``R0=lambda beta, gamma: beta / gamma``.

        Returns
        -------
        Estimate
            Of the named quantities alone. It has draws, but no density.
        """
        warn_if_blurred(self._record)
        quantities = Quantities.of(functions, self.names, self._prior_draws)
        drawn, prior = (
            quantities.drawn(self._conditional, self._many),
            quantities(self._prior_draws),
        )
        prior = prior[np.isfinite(prior).all(axis=1)]
        rest = self._p_values, self._many, self.converged, self.n_simulations, self.keys
        return self._of_derived(Derived(quantities.names, drawn, prior, *rest))

    def predict(self, n: int, *, inputs: Any = None, random_state: RandomState = None) -> Any:
        """Simulate new data sets from the posterior. It needs the model.

        They have the data's length, and only the simulator's own NaNs. A simulation that fails is
        replaced.

        Parameters
        ----------
        n : int
            The number of data sets.
        inputs : array-like or dict, optional
            For a model with ``inputs``, the x to predict at, of any length. By default, the data's.
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        ndarray of shape (n, ...), or a dict of them
            The simulator's outputs. One of random length comes as a list of n arrays.
        """
        self._require_one("predict")
        record, n = self._of_parameters("predict"), as_count(n, "n")
        if inputs is not None and not self._data_format("predict")[0].n_inputs:
            raise ValueError("predict was given inputs, but the model takes none.")
        warn_if_blurred(record)
        data = record.bank._data if isinstance(record, Rounds) else record.data
        return self._predict("predict", n, data, inputs, random_state)

    def with_prior(self, prior: PriorSpec) -> "Estimate":
        """Find the posterior of the same data under another prior, with no simulation.

        Parameters
        ----------
        prior : dict
            As for `Model`, with all the same names. The constraint stays.

        Returns
        -------
        Estimate
            Its ``estimator`` assumes the new prior too.

        Warns
        -----
        SimulationWarning
            If the new prior, or the posterior under it, lies where the simulations do not reach.
        """
        record = self._of_parameters("with_prior")
        checked = Prior(prior := in_order(prior, self.names), None)
        checked.check_range()
        new = Replacement.of(checked, self.names, self._support, stream(root_seed(0, "prior")))
        model = self._model and replace(self._model, prior=prior)
        if isinstance(record, Rounds):
            estimate = Estimate._of_rounds(model, resampled_rounds(record, new))
        else:
            record = record._replace(fitted=refitted(record.fitted, new), n_simulated=0)
            results = record.fitted.condition(record.statistics)
            estimate = Estimate(model, record, *results, record.many, record.converged)
        warn_if_beyond(new.share_outside)
        return estimate._warned()

    def save(self, path: FilePath) -> None:
        """Write the estimate, its rounds and its simulations to one file. `load` reads it.

        Parameters
        ----------
        path : str or path
            Where to write. If the write fails, an earlier file there stays whole.
        """
        steps = self.history or (self,)
        records = [steps[-1]._record] if self.simulations else [step._record for step in steps]
        start = self._start._record if self._start else None
        write_estimate(SavedEstimate(tuple(records), start, bool(self.history)), path)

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
        lower, upper = self.interval(level).reshape(-1, 2).T
        columns = {"mean": self.mean.ravel(), "sd": self.sd.ravel(), "lower": lower, "upper": upper}
        columns["fit_p_value"] = np.repeat(self.fit_p_value, len(self.names))
        keys = self.keys or range(len(self.mean)) if self._many else None
        return as_frame(self.names, keys, columns)

    def to_arviz(self, n: int = 4000, random_state: RandomState = 0) -> Any:
        """Return draws in ArviZ's own container. It needs the ``arviz`` extra.

        Parameters
        ----------
        n : int, default=4000
            The number of draws, which are split into four chains.
        random_state : int, Generator or None, default=0
            The seed.

        Returns
        -------
        DataTree, or InferenceData before ArviZ 1.0
            A `Vector` is one variable, with its labels as coordinates. Many data sets lie along
            the dimension ``dataset``.
        """
        n = -(-as_count(n, "n") // N_CHAINS) * N_CHAINS
        return as_arviz(self.names, self.keys, self.sample(n, random_state))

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
        draws, prior = self._draws(20_000, 0), self._prior_draws
        return plot_posterior(self.names, draws, prior, self.interval(level), level, axes)

    def plot_pairs(self, axes: Any = None, *, names: Sequence[str] | None = None) -> Any:
        """Draw each pair of parameters' joint draws. It needs the ``plot`` extra.

        Parameters
        ----------
        axes : Matplotlib axes of shape (k, k), optional
            Where to draw. By default a new figure is made.
        names : sequence of str, optional
            The k parameters to show. A vector's name stands for all its elements. By default, the
            first 12.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (k, k)
        """
        self._require_one("plot_pairs")
        columns = list(range(len(self.names)))[:MAX_PARAMETERS]
        if names is not None:
            columns = columns_named([names] if isinstance(names, str) else names, self.names)
        return plot_pairs([self.names[j] for j in columns], self.sample(4000, 0)[:, columns], axes)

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
        layout, statistics = self._data_format("plot_fit")
        table = read_with_gaps(data, layout, statistics)
        predictions = self._predict("plot_fit", 200, table, None, random_state)
        sort = statistics.name == "iid" if sort is None else sort
        return plot_fit(list(curves_of(layout, table, predictions, sort)), axes)

    def plot_history(self, axes: Any = None) -> Any:
        """Draw the mean and the 90% interval in each round.

        Parameters
        ----------
        axes : sequence of p Matplotlib axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        ndarray of Matplotlib axes, of shape (p,)
        """
        if not self.history:
            raise ValueError("plot_history draws the rounds of fit or refine, and there are none.")
        steps = [self._start, *self.history] if self._start else self.history
        means = np.array([step.mean for step in steps])
        intervals = np.array([step.interval() for step in steps])
        return plot_rounds(self.names, means, intervals, int(self._start is None), axes)

    @property
    def _support(self) -> Support:
        record = self._of_parameters("This")
        return (
            record.results[-1].posterior.target if isinstance(record, Rounds) else record.fitted
        ).support

    @property
    def _prior_draws(self) -> Array:
        record = self._record
        return (record.fitted if isinstance(record, Direct) else record).prior_draws

    def _of_parameters(self, action: str) -> Direct | Rounds:
        if isinstance(self._record, Derived):
            raise ValueError(
                f"{action} needs the model's parameters, but this estimate is of derived "
                "quantities, which have draws and no density. Use the estimate that gave it."
            )
        return self._record

    def _data_format(self, action: str) -> tuple[Layout, Statistics]:
        if isinstance(record := self._of_parameters(action), Rounds):
            return record.bank._layout, record.bank._kind
        return record.fitted.layout, record.fitted.statistics

    def _predict(
        self, action: str, n: int, data: Array | None, inputs: Any, random_state: RandomState
    ) -> Any:
        layout, seed = self._data_format(action)[0], root_seed(random_state, "predict")
        return predict(
            require_model(self._model, action), layout, data, inputs, self._draws, n, seed
        )

    def _as_prior(self, names: tuple[str, ...], n: int) -> tuple[Array, Support | None]:
        """Return draws of these parameters, and their support if it is known."""
        self._require_one("A prior")
        if (columns := find(self.names, names, "The Estimate in the prior")) is None:
            raise ValueError(f"The Estimate in the prior is of {self.names}, not of {names}.")
        support = None if isinstance(self._record, Derived) else self._support.of(columns)
        return self.sample(n, 0)[:, columns], support

    def _draws(self, n: int, random_state: RandomState) -> Array:
        n, rng = as_count(n, "n", 0), stream(root_seed(random_state, "sample"))
        require_memory(n * self.mean.size, "These draws", "Lower n.", limit=_MAX_SAMPLE_VALUES)
        return self._shaped(self._conditional.sample(n, rng))

    def _warned(self) -> "Estimate":
        warn_about(self._of_parameters("This"), self._conditional, self._p_values, self.names)
        return self

    def _require_one(self, action: str) -> None:
        if self._many:
            raise ValueError(f"{action} takes one data set. Use estimate, not estimate_many.")

    def _shaped(self, values: Array) -> Array:
        return values if self._many else values[0]

    def _table(self) -> Table:
        summary, n = self._conditional, len(self._p_values)
        shown = summary.quantile((0.05, 0.95), slice(_DATASETS_SHOWN))
        rows, keys = [], self.keys or range(n)
        for i, interval in enumerate(shown):
            for name, mean, sd, ends in zip(
                self.names, summary.mean[i], summary.sd[i], interval, strict=True
            ):
                rows.append(
                    [
                        f"[{keys[i]}] {name}" if self._many else name,
                        *to_precision([mean, sd, *ends], sd),
                    ]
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
            record, verdict = self._record, "converged" if self.converged else "not converged"
            count = len(record.results if isinstance(record, Rounds) else self.history)
            spent = f" and {record.results[-1].cost}" if isinstance(record, Rounds) else ""
            notes.append(verdict + f" after {count} round{'s' * (count != 1)}{spent}" * bool(count))
        lines = ["; ".join(notes), *self._sources()]
        return Table(["parameter", "mean", "sd", "5%", "95%"], rows, "\n".join(lines))

    def _sources(self) -> list[str]:
        """Say what the rounds learned from, and where the data added nothing to the prior."""
        if not isinstance(record := self._record, Rounds):
            return []
        last = record.results[-1]
        unchanged = np.array(self.names)[left_at_prior(last.posterior.theta, record.prior_draws)]
        notes = [f"learned from {last.learned_from}"] * bool(last.learned_from)
        notes += [f"the data left {', '.join(unchanged)} at the prior"] * bool(len(unchanged))
        return ["; ".join(notes)] * bool(notes)


def require_model(model: Model | None, action: str) -> Model:
    """Refuse to simulate without a model."""
    if model is None:
        raise ValueError(
            f"{action} runs new simulations, but this result has no model. For a saved file, pass "
            "it: load(path, model). Otherwise fit or train a Model."
        )
    return model
