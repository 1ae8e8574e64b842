"""All that training learned. It holds no model, so it is also what a file holds."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.fitting.auto_statistics import Choice
from fastmeta._inference.fitting.calibration import Calibrated
from fastmeta._inference.fitting.in_memory import fit_posterior
from fastmeta._inference.fitting.settings import FitSettings
from fastmeta._inference.model import Model
from fastmeta._inference.posterior.error_curve import ErrorCurve
from fastmeta._inference.posterior.identifiability import Identifiability
from fastmeta._inference.posterior.posterior import Conditional, Posterior
from fastmeta._inference.prior.prior import Region
from fastmeta._inference.prior.support import Support
from fastmeta._inference.regression.misfit import NullDistances
from fastmeta._inference.simulation.simulator import Simulator
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._inference.statistics.observed import summarise_observed
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Runner
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, stream


@dataclass(frozen=True, eq=False)
class Fitted:
    """The record under an `Estimator`."""

    names: tuple[str, ...]
    method: str
    layout: Layout
    statistics: Statistics
    comparison: dict[str, float]  # The pilot error of each family that "auto" tried.
    support: Support
    prior_draws: Array
    prior_sd: Array
    posterior: Posterior
    null: NullDistances
    identifiability: Identifiability
    error_curve: ErrorCurve
    n_simulations: int
    n_failed: int = 0
    signature: Array | None = None  # Of the model that it was trained on.
    region: Region | None = None  # Where its simulations came from, if not the whole prior.

    @classmethod
    def of(
        cls,
        names: tuple[str, ...],
        layout: Layout,
        choice: Choice,
        settings: FitSettings,
        simulations: Simulations,
        calibrated: Calibrated,
    ) -> "Fitted":
        """Record a fit to the whole prior, and warn of parameters that it could not learn."""
        if settings.method == "local":  # What a linear map cannot learn may well be identified.
            calibrated.identifiability.warn_if_unidentified(names)
        return cls(
            names=names,
            method=settings.method,
            layout=layout,
            statistics=choice.statistics,
            comparison=choice.errors,
            support=settings.support,
            prior_draws=settings.support.anchors,
            prior_sd=simulations.theta.std(axis=0),
            n_simulations=len(simulations.theta),
            n_failed=simulations.n_failed,
            **calibrated._asdict(),
        )

    def summarise(self, data: Any, *, many: bool) -> Summaries:
        """Check a user's data, and compute their statistics."""
        return summarise_observed(data, self.layout, self.statistics, self.method, many=many)

    def condition(self, summaries: Summaries) -> tuple[Conditional, Array]:
        """Return the data sets' posteriors, and their ``(n,)`` fit p-values."""
        conditional = self.posterior.condition(summaries, self.support)
        return conditional, self.null.p_values(conditional.distance, summaries.log_lengths)

    def simulate(
        self,
        model: Model,
        n: int,
        size: int | None,
        seed: SeedSequence,
        label: str,
        executor: Any,
        progress: bool | None,
    ) -> Simulations:
        """Run new simulations from the region, and report those that fail."""
        theta = model._prior.sample(n, stream(seed, "theta"), self.region)
        simulator, runner = Simulator(model, self.layout, self.statistics), Runner(executor)
        with progress_bar(n, label, progress) as bar:
            results = simulator.run(theta, child(seed, "simulate"), runner, bar.update, size=size)
        return Simulations.of_finite(theta, *results).reported()

    def retrained(
        self, local: Simulations, size: int | None, seed: SeedSequence, progress: bool | None
    ) -> "Fitted":
        """Fit to simulations from the region, which all have one length."""
        support, sizes = self.support.including(local.theta), (size or self.layout.max_rows,) * 2
        settings = FitSettings(support, self.method, self.statistics, sizes, refining=True)
        learned = fit_posterior(local, settings, seed, progress)._asdict()
        return replace(
            self,
            support=support,
            n_simulations=len(local.theta),
            n_failed=local.n_failed,
            **learned,
        )
