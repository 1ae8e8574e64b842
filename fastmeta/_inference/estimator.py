"""A trained estimator: the facade over estimating, refining and assessing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.aposteriori import refine_by_iteration
from fastmeta._inference.assessment import Assessment
from fastmeta._inference.checks import as_count, as_level
from fastmeta._inference.diagnostics import warn_about
from fastmeta._inference.estimate import Estimate
from fastmeta._inference.failures import Simulations
from fastmeta._inference.fitting import Problem, fit_posterior, require_enough
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.observations import summarise_observed
from fastmeta._inference.planning import Report, name_carriers, smallest_size
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.probing import probe
from fastmeta._inference.refinement import refine_by_cuts
from fastmeta._inference.region import Region
from fastmeta._inference.saving import save_estimator
from fastmeta._inference.simulation import Simulator
from fastmeta._inference.statistics import Statistics, moved_by_rounding
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath
from fastmeta._runs.executors import check_executor
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, root_seed, stream


@dataclass(frozen=True, eq=False, repr=False)
class Estimator:
    """A map from data to calibrated estimates. `train` and `from_simulations` make one.

    It is immutable, and any number of threads may use it at once.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    model : Model or None
        The model, unless the simulations were run elsewhere.
    method : {"local", "linear"}
        The kind of regression.
    n_simulations : int
        How many simulations it learned from.
    n_failed : int
        How many more were dropped, because they raised or were not finite.
    prior_sd : ndarray of shape (p,)
        The standard deviation of the prior's draws.
    """

    names: tuple[str, ...]
    model: Model | None
    method: str
    n_simulations: int
    n_failed: int
    prior_sd: Array
    _layout: Layout
    _statistics: Statistics
    _comparison: dict[str, float]
    _posterior: Posterior
    _prior_draws: Array
    _region: Region | None = None

    @property
    def statistics(self) -> str:
        """The name of the statistics in use: a family's, or that of the user's function."""
        return self._statistics.name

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

        Warns
        -----
        MisfitWarning
            If ``fit_p_value`` is under 0.01.
        MultimodalWarning
            If the posterior has several modes.
        """
        return warn_about(self._estimate(self._summarise(data, many=False), many=False))

    def estimate_many(self, datasets: Any) -> Estimate:
        """Estimate the parameters of many data sets at once.

        Each kind of warning comes once, with a count.

        Parameters
        ----------
        datasets : array-like or sequence
            n data sets, along a leading axis or one by one. With a range of sizes, their lengths
            may differ.

        Returns
        -------
        Estimate
            With a leading axis n on every numeric field.
        """
        return warn_about(self._estimate(self._summarise(datasets, many=True), many=True))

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

        Each round cuts the prior to a generous ellipsoid around the estimate, and trains again.
        Once a cut would remove little more, the region stays, and up to three more rounds add to
        its simulations if the statistics are many. This estimator is unchanged.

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
        self._require_model("refine")
        if radius is not None or literal:
            if executor is not None:
                raise ValueError("Algorithm 2 runs in this process, so radius takes no executor.")
            options = radius, n_rounds, n_simulations, literal, random_state, progress
            return warn_about(refine_by_iteration(self, data, *options))
        n_rounds = None if n_rounds is None else as_count(n_rounds, "n_rounds")
        n_simulations = as_count(n_simulations, "n_simulations")
        require_enough(n_simulations, self._statistics.width)
        statistics = self._summarise(data, many=False)
        seed = root_seed(random_state, "refine")
        check_executor(executor)
        return warn_about(
            refine_by_cuts(self, statistics, n_rounds, n_simulations, seed, executor, progress)
        )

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

        The estimator of a refined estimate is tried on the part of the prior that it learned.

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
            With ``error``, ``bias`` and ``coverage`` of shape (p,).
        """
        self._require_model("assess")
        n, level = as_count(n_simulations, "n_simulations"), as_level(level)
        layout, seed = self._layout, root_seed(random_state, "assess")
        own = int(self._posterior.curve.sizes[0]) if self._region and layout.sized else None
        size = own if size is None else as_count(size, "size")
        if size and not layout.min_rows <= size <= layout.max_rows:
            raise ValueError(f"size is {size:,}, but the data sets have shape {layout.describe()}.")
        fresh = self._simulate(self._region, n, seed, "Assessing", executor, progress, size)
        estimate = self._estimate(fresh.statistics, many=True)
        sizes = np.exp(fresh.statistics[:, -1]).round().astype(int) if layout.sized else None
        return Assessment(
            self.names,
            level,
            fresh.theta,
            estimate.mean,
            estimate.interval(level),
            self.prior_sd,
            sizes,
        )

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
        if not self._layout.sized and not (self.model and self.model.size):
            raise ValueError("sample_size needs an estimator of a Model with size=(low, high).")
        return smallest_size(self._posterior.curve, self.names, rmse)

    def report(self) -> Report:
        """Say how much data can tell about each parameter, and which statistics carry that.

        Returns
        -------
        Report
            Measured on simulations that were held out in training.
        """
        known = self._posterior.knowledge
        identified = ~known.unidentified & ~known.confounded
        carriers = name_carriers(known, self._statistics.names)
        return Report(
            self.names,
            known.explained.copy(),
            identified,
            carriers,
            self.statistics,
            dict(self._comparison),
        )

    def save(self, path: FilePath) -> None:
        """Write the estimator to one file, with no pickle and no code. `load` reads it.

        Parameters
        ----------
        path : str or path
            Where to write. If the write fails, an earlier file there stays whole.
        """
        save_estimator(self, path)

    def _summarise(self, data: Any, *, many: bool) -> Array:
        return summarise_observed(data, self._layout, self._statistics, self.method, many=many)

    def _estimate(self, statistics: Array, *, many: bool) -> Estimate:
        return Estimate(self, self._posterior.summarise(statistics), many)

    def _require_model(self, action: str) -> Model:
        if self.model is None:
            raise ValueError(
                f"{action} runs new simulations, but this estimator has no model. Use estimate; or "
                "train a Model; or, for a saved estimator, pass it: load(path, model)."
            )
        return self.model

    def _simulate(
        self,
        region: Region | None,
        n: int,
        seed: SeedSequence,
        label: str,
        executor: Any,
        progress: bool | None,
        size: int | None,
    ) -> Simulations:
        model = self._require_model(label)
        prior, rng = model._prior, stream(seed, "theta")
        theta = region.sample(prior, n, rng) if region else prior.sample(n, rng)
        call = probe(model, root_seed(0, "probe")).call
        simulator = Simulator(model, self._layout, self._statistics, call)
        with progress_bar(n, label, progress) as bar:
            results = simulator.run(theta, child(seed, "simulate"), bar.update, executor, size=size)
        return Simulations.of_finite(theta, *results).reported()

    def _retrained(
        self,
        region: Region,
        local: Simulations,
        size: int | None,
        seed: SeedSequence,
        progress: bool | None,
    ) -> "Estimator":
        """Fit to simulations from a region, which all have the observed length."""
        support = self._posterior.support.including(local.theta)
        problem = Problem(
            support,
            self.method,
            (size or self._layout.max_rows,) * 2,
            moved_by_rounding(self._statistics),
            refining=True,
        )
        return replace(
            self,
            n_simulations=len(local.theta),
            n_failed=local.n_failed,
            _posterior=fit_posterior(local, problem, seed, progress),
            _region=region,
        )

    def __repr__(self) -> str:
        failed = f" ({self.n_failed:,} more failed)" if self.n_failed else ""
        return (
            f"Estimator of {', '.join(self.names)}: {self.method} regression on "
            f"{self._statistics.width:,} statistics ({self.statistics}), from "
            f"{self.n_simulations:,} simulations{failed}"
        )
