"""A trained estimator: the facade over estimating, refining and assessing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastmeta._base.checks import as_count, as_level
from fastmeta._base.memory import require_memory
from fastmeta._inference.amortised.algorithm2 import refine_by_iteration
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.settings import require_enough
from fastmeta._inference.api.assessment import Assessment
from fastmeta._inference.api.driver import drive
from fastmeta._inference.api.estimate import Estimate, require_model
from fastmeta._inference.api.report import Report
from fastmeta._inference.campaign.budgets import DEFAULT_ROUNDS, PerRound
from fastmeta._inference.campaign.from_estimator import loop_from
from fastmeta._inference.campaign.neighbourhood import least_round
from fastmeta._inference.checks.joint_ranks import joint_ranks
from fastmeta._inference.data.groups import split_keys
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.storage.estimator_file import write_estimator
from fastmeta._inference.summaries.fixed.observed import other_length_in, read_observed
from fastmeta._runs.archives import FilePath
from fastmeta._runs.blocks import Runner
from fastmeta._runs.executors import check_executor
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Estimator:
    """A map from data to calibrated estimates. `train` and `from_simulations` make one.

    It is immutable, and any number of threads may use it at once.

    Attributes
    ----------
    model : Model or None
        The model, unless the simulations were run elsewhere.
    """

    model: Model | None
    _fitted: Fitted

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return self._fitted.names

    @property
    def method(self) -> str:
        """How it was fitted: ``"local"``, ``"density"`` or ``"linear"``."""
        return self._fitted.method

    @property
    def n_simulations(self) -> int:
        """How many simulations it learned from."""
        return self._fitted.n_simulations

    @property
    def n_failed(self) -> int:
        """How many more were dropped, because they raised or were not finite."""
        return self._fitted.n_failed

    @property
    def prior_sd(self) -> Array:
        """The standard deviation of the prior's draws, of shape (p,)."""
        return self._fitted.prior_sd

    @property
    def statistics(self) -> str:
        """The name of the statistics in use: a family's, or that of the user's function."""
        return self._fitted.statistics.name

    def estimate(self, data: Any) -> Estimate:
        """Estimate the parameters of one data set, with no new simulation.

        Parameters
        ----------
        data : array-like
            Shaped like the simulator's output.

        Returns
        -------
        Estimate
            With ``mean`` and ``sd`` of shape (p,).

        Raises
        ------
        ValueError
            If it was not trained on data of this length. With ``method="linear"`` a supervised
            model then gets an estimate that has only its mean.

        Warns
        -----
        MisfitWarning
            If ``fit_p_value`` is under 0.01, or a count is negative or not whole.
        MultimodalWarning
            If the posterior has several modes.
        """
        return self._estimate_of(self._fitted.read(data, many=False))

    def estimate_many(self, datasets: Any) -> Estimate:
        """Estimate the parameters of many data sets at once.

        Each kind of warning comes once, with a count. As many misfits as chance gives get none.

        Parameters
        ----------
        datasets : array-like, sequence, dict or groups
            n data sets, along a leading axis or one by one. With a range of sizes, their lengths
            may differ. The keys of a dict, or of a table's ``groupby``, are kept in the result.
            For a model with inputs, each group's columns hold both x and t.

        Returns
        -------
        Estimate
            With a leading axis n on every numeric field.
        """
        keys, datasets = split_keys(datasets, self._fitted.layout)
        return self._estimate_of(self._fitted.read(datasets, many=True)._replace(keys=keys))

    def refine(
        self,
        data: Any,
        *,
        n_rounds: int | None = None,
        n_simulations: int = 20_000,
        radius: float | None = None,
        literal: bool = False,
        random_state: RandomState = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Estimate:
        """Sharpen the estimate for one data set, with new simulations near it.

        It runs the rounds of `fit`, from the part of the prior that this estimator points to, until
        they converge. This estimator is unchanged.

        Parameters
        ----------
        data : array-like
            Shaped like the simulator's output.
        n_rounds : int, optional
            The most rounds to run. By default it runs up to 8, and warns if those were too few.
        n_simulations : int, default=20_000
            The number of simulations in each round.
        radius : float, optional
            For ``method="linear"``, run Zelinka's Algorithm 2 instead: draw each parameter with
            this standard deviation around the estimate, resample the observed inputs, and learn the
            map again. It runs exactly ``n_rounds`` rounds, or by default up to 50. It moves the
            estimate; the spread around it stays that of this estimator.
        literal : bool, default=False
            Run Algorithm 2 exactly as published, with no guard against noise or divergence.
        random_state : int, Generator or None
            The seed.
        executor : dask.distributed.Client or concurrent.futures.Executor, optional
            Where to simulate.
        progress : bool, optional
            Whether to show a progress bar. By default one appears on long work.

        Returns
        -------
        Estimate
            With ``converged`` and ``history`` set.
        """
        model, fitted = require_model(self.model, "refine"), self._fitted
        stack = read_observed(data, fitted.layout, fitted.statistics, many=False)
        first, seed = fitted.result_for(stack, many=False), root_seed(random_state, "refine")
        if radius is not None or literal:
            if executor is not None:
                raise ValueError("Algorithm 2 runs in this process, so radius takes no executor.")
            options = radius, n_rounds, n_simulations, literal, seed, progress
            steps = refine_by_iteration(fitted, model, stack.rows, first, *options)
            # It keeps this estimator's spread, which holds only at the lengths of training.
            length = other_length_in(stack, fitted.layout)
            history = tuple(fitted.mean_only(step, length) for step in steps)
            return Estimate(model, history[-1]._replace(history=history))._warned()

        n_rounds = None if n_rounds is None else as_count(n_rounds, "n_rounds")
        n_simulations = as_count(n_simulations, "n_simulations")
        require_enough(n_simulations, fitted.statistics.width)
        self._require_room(n_simulations)
        check_executor(executor)
        budget = PerRound(n_simulations, n_rounds or DEFAULT_ROUNDS, least_round(len(fitted.names)))
        loop = loop_from(fitted, model, stack.rows, first.posterior, budget, seed, progress)
        with progress_bar(None, "Refining", progress) as bar:
            rounds = drive(loop, model, executor, bar.update)
        if n_rounds is None:
            rounds.warn_unless_converged("Raise n_rounds or n_simulations")
        return Estimate(model, rounds.result()._replace(start=first))._warned()

    def assess(
        self,
        *,
        n_simulations: int = 2_000,
        level: float = 0.9,
        size: int | None = None,
        random_state: RandomState = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Assessment:
        """Measure accuracy and coverage on fresh simulations.

        The estimator of a refined estimate is tried on the part of the prior that it learned, and
        only at the observed length.

        Parameters
        ----------
        n_simulations : int, default=2_000
            The number of data sets to test on.
        level : float, default=0.9
            The level of the intervals.
        size : int, optional
            The length of the data sets. By default they span the model's range of sizes.
        random_state : int, Generator or None
            The seed. The simulations differ from those of `train` with the same seed.
        executor : dask.distributed.Client or concurrent.futures.Executor, optional
            Where to simulate.
        progress : bool, optional
            Whether to show a progress bar. By default one appears on long work.

        Returns
        -------
        Assessment
            With ``error``, ``bias`` and ``coverage`` of shape (p,), and ``joint_coverage``.
        """
        model, fitted = require_model(self.model, "assess"), self._fitted
        n, level = as_count(n_simulations, "n_simulations"), as_level(level)
        self._require_room(n)
        layout, seed = self._fitted.layout, root_seed(random_state, "assess")
        own = int(fitted.error_curve.sizes[0]) if fitted.region else None
        size = own if size is None else as_count(size, "size")
        if own and size != own:
            raise ValueError(
                f"size is {size:,}, but this estimator was refined for {own:,} rows alone."
            )
        if size and not own and not layout.min_rows <= size <= layout.max_rows:
            raise ValueError(f"size is {size:,}, but the data sets have shape {layout.describe()}.")
        check_executor(executor)
        with progress_bar(n, "Assessing", progress) as bar:
            fresh = fitted.simulate(model, n, size, seed, Runner(executor), bar.update)
        estimate = Estimate(model, fitted.result(fresh.statistics, many=True))
        sizes = fitted.lengths(fresh.statistics)
        results = fresh.theta, estimate.mean, estimate.interval(level)
        ranks = joint_ranks(estimate._result.posterior, fresh.theta, stream(seed, "ranks"))
        return Assessment(self.names, level, *results, self.prior_sd, sizes, ranks)

    def sample_size(self, rmse: Mapping[str, float]) -> int:
        """Find how many observations a study needs. It runs no simulation.

        Parameters
        ----------
        rmse : dict
            From a parameter's name to the root mean squared error that it may have, in its own
            units and on average over the prior.

        Returns
        -------
        int
            The smallest length in the model's range of sizes that meets every target.

        Raises
        ------
        ValueError
            If no length in the range is enough.
        """
        if self._fitted.new_prior:
            raise ValueError(
                "sample_size averages over the prior of training. Train with the new one."
            )
        if self._fitted.region:
            raise ValueError(
                "sample_size needs the whole prior and a range of sizes, but this estimator was "
                "refined for one data set. Use the estimator from train."
            )
        if not self._fitted.layout.sized and not (self.model and self.model.size):
            raise ValueError("sample_size needs an estimator of a Model with size=(low, high).")
        return self._fitted.error_curve.smallest_size(self.names, rmse)

    def report(self) -> Report:
        """Say how much data can tell about each parameter, and which statistics carry that.

        Returns
        -------
        Report
            Measured on simulations that were held out in training.
        """
        known = self._fitted.identifiability
        identified = ~known.unidentified & ~known.confounded
        carriers = known.name_carriers(self._fitted.statistics.names)
        return Report(
            self.names,
            known.explained.copy(),
            identified,
            carriers,
            self.statistics,
            dict(self._fitted.comparison),
        )

    def save(self, path: FilePath) -> None:
        """Write the estimator to one file, with no pickle and no code. `load` reads it.

        It runs no simulation, but learns the joint posterior if no draw has yet needed it.

        Parameters
        ----------
        path : str or path
            Where to write. If the write fails, an earlier file there stays whole.
        """
        write_estimator(self._fitted, path)

    def _require_room(self, n_simulations: int) -> None:
        width = self._fitted.statistics.width + len(self.names)
        require_memory(2 * n_simulations * width, "These simulations", "Lower n_simulations.")

    def _estimate_of(self, result: Result) -> Estimate:
        estimate = Estimate(self.model, result)
        vars(estimate)["estimator"] = self  # The cached property would make a copy.
        return estimate._warned()

    def __repr__(self) -> str:
        kind = "net" if self.method == "density" else "regression"
        failed = f" ({self.n_failed:,} more failed)" if self.n_failed else ""
        return (
            f"Estimator of {', '.join(self.names)}: {self.method} {kind} on "
            f"{self._fitted.statistics.width:,} statistics ({self.statistics}), from "
            f"{self.n_simulations:,} simulations{failed}"
        )
