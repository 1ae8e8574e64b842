"""A trained estimator: the facade over estimating, refining and assessing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.assessment import Assessment
from fastmeta._inference.checks import as_count, as_level, require_finite
from fastmeta._inference.diagnostics import warn_about
from fastmeta._inference.estimate import Estimate
from fastmeta._inference.fitting import fit_posterior, require_enough
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.probing import probe
from fastmeta._inference.refinement import refine_by_cuts
from fastmeta._inference.region import Region
from fastmeta._inference.simulation import Simulations, Simulator
from fastmeta._inference.statistics import Statistics
from fastmeta._kernels.compile import Array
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
            n data sets, along a leading axis or one by one.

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
        random_state: RandomState = None,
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
        random_state : int, Generator or None
            The seed.
        progress : bool, optional
            Whether to show a progress bar. By default one appears on long work.

        Returns
        -------
        Estimate
            With ``converged`` and ``history`` set.
        """
        self._require_model("refine")
        n_rounds = None if n_rounds is None else as_count(n_rounds, "n_rounds")
        n_simulations = as_count(n_simulations, "n_simulations")
        require_enough(n_simulations, self._statistics.width)
        statistics = self._summarise(data, many=False)
        seed = root_seed(random_state, "refine")
        return warn_about(refine_by_cuts(self, statistics, n_rounds, n_simulations, seed, progress))

    def assess(
        self,
        *,
        n_simulations: int = 2_000,
        level: float = 0.9,
        random_state: RandomState = None,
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
        random_state : int, Generator or None
            The seed. The simulations differ from those of `train` with the same seed.
        progress : bool, optional
            Whether to show a progress bar. By default one appears on long work.

        Returns
        -------
        Assessment
            With ``error``, ``bias`` and ``coverage`` of shape (p,).
        """
        self._require_model("assess")
        n, level = as_count(n_simulations, "n_simulations"), as_level(level)
        fresh = self._simulate(
            self._region, n, root_seed(random_state, "assess"), "Assessing", progress
        )
        estimate = self._estimate(fresh.statistics, many=True)
        return Assessment(
            self.names, level, fresh.theta, estimate.mean, estimate.interval(level), self.prior_sd
        )

    def _summarise(self, data: Any, *, many: bool) -> Array:
        statistics = self._statistics(self._layout.observed(data, many=many))
        require_finite(statistics if many else statistics[0], "The statistics of the data")
        return np.require(statistics, requirements=["C", "W"])

    def _estimate(self, statistics: Array, *, many: bool) -> Estimate:
        return Estimate(self, self._posterior.summarise(statistics), many)

    def _require_model(self, action: str) -> Model:
        if self.model is None:
            raise ValueError(
                f"{action} runs new simulations, but this estimator has no model: it was made "
                "from simulations that were run elsewhere. Use estimate, or train a Model."
            )
        return self.model

    def _simulate(
        self, region: Region | None, n: int, seed: SeedSequence, label: str, progress: bool | None
    ) -> Simulations:
        model = self._require_model(label)
        prior, rng = model._prior, stream(seed, "theta")
        theta = region.sample(prior, n, rng) if region else prior.sample(n, rng)
        call = probe(model, child(seed, "probe")).call
        simulator = Simulator(model, self._layout, self._statistics, call)
        return simulator.run(theta, child(seed, "simulate"), label, progress)

    def _retrained(
        self, region: Region, local: Simulations, seed: SeedSequence, progress: bool | None
    ) -> "Estimator":
        support = self._posterior.support.including(local.theta)
        posterior = fit_posterior(
            local.theta, local.statistics, support, self.method, seed, progress, refining=True
        )
        return replace(
            self,
            _posterior=posterior,
            _region=region,
            n_simulations=len(local.theta),
            n_failed=local.n_failed,
        )

    def __repr__(self) -> str:
        failed = f" ({self.n_failed:,} more failed)" if self.n_failed else ""
        return (
            f"Estimator of {', '.join(self.names)}: {self.method} regression on "
            f"{self._statistics.width:,} statistics ({self.statistics}), from "
            f"{self.n_simulations:,} simulations{failed}"
        )
