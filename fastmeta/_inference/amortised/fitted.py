"""All that training learned, for any data set."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.random import SeedSequence

from fastmeta._inference.amortised.calibration import Calibrated
from fastmeta._inference.amortised.choice import Choice
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.data.groups import Keys
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior import Prior, Region
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.posterior import Conditional, Posterior
from fastmeta._inference.posterior.reweighted import Reweighted
from fastmeta._inference.simulate.given_inputs import given_inputs
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.simulate.simulator import Simulator, Tick
from fastmeta._inference.summaries.fixed.kinds import Statistics, log_lengths_of
from fastmeta._inference.summaries.fixed.observed import (
    other_length_in,
    read_observed,
    summarise_observed,
)
from fastmeta._runs.blocks import Runner
from fastmeta._runs.seeds import child, root_seed, stream
from fastmeta._typing import Array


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
    inputs_of: Array | None = None  # The packed data set on whose inputs they all were, if any.
    prior: Prior | PriorDensity | None = None  # Of its simulations. Version 1 did not keep it.
    new_prior: PriorDensity | None = None  # What its estimates assume instead.

    @classmethod
    def of(
        cls,
        prior: Prior,
        layout: Layout,
        choice: Choice,
        settings: FitSettings,
        simulations: Simulations,
        calibrated: Calibrated,
    ) -> "Fitted":
        """Record a fit to the whole prior, and warn of parameters that it could not learn."""
        if settings.method != "linear":  # What a linear map cannot learn may well be identified.
            calibrated.identifiability.warn_if_unidentified(prior.names)
        return cls(
            names=prior.names,
            prior=prior,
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

    @functools.cached_property
    def prior_density(self) -> PriorDensity | None:
        """The density of the simulations' prior, if it is known. Some laws are slow to tabulate."""
        if not isinstance(self.prior, Prior):
            return self.prior
        try:
            return PriorDensity.of(self.prior, stream(root_seed(0, "prior")))
        except (AttributeError, NotImplementedError, RecursionError):  # A law that can only draw.
            return None

    def read(self, data: Any, *, many: bool) -> "Direct":
        """Check a user's data, and compute their statistics."""
        stack = read_observed(data, self.layout, self.statistics, many=many)
        return self.direct(stack, many=many, warns=True)

    def direct(self, stack: Stack, *, many: bool, warns: bool) -> "Direct":
        """Compute the statistics of checked data. ``warns`` is of other lengths."""
        layout = self.layout
        values = summarise_observed(stack, self.statistics, many=many)
        kept = stack.rows if not many and (layout.sized or layout.n_inputs) else None
        return Direct(
            self, values, many, data=kept, other_length=warns * other_length_in(stack, layout)
        )

    def condition(self, values: Array) -> tuple[Conditional, Array]:
        """Return the data sets' posteriors, and their ``(n,)`` fit p-values."""
        conditional, distance = self.posterior.condition(values, self.support)
        if self.new_prior and self.prior_density:
            conditional = Reweighted(conditional, self.support, self.prior_density, self.new_prior)
        return conditional, self.null.p_values(distance, log_lengths_of(self.statistics, values))

    def simulate(
        self, model: Model, n: int, size: int | None, seed: SeedSequence, runner: Runner, tick: Tick
    ) -> Simulations:
        """Run new simulations from the region, and report those that fail."""
        theta = model._prior.sample(n, stream(seed, "theta"), self.region)
        simulator = Simulator(
            model, self.layout, self.statistics, given_inputs(model, self.layout, self.inputs_of)
        )
        results = simulator.run(theta, child(seed, "simulate"), runner, tick, size=size)
        return Simulations.of_finite(theta, *results).reported()


class Direct(NamedTuple):
    """The record under an `Estimate` that an estimator gave."""

    fitted: Fitted
    statistics: Array
    many: bool
    converged: bool | None = None  # Algorithm 2 sets this, and the next.
    n_simulated: int = 0
    keys: Keys = None
    data: Array | None = None  # One packed data set, if predictions need its length or inputs.
    other_length: int = 0
