"""All that training learned, for any data set."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import ShapeError
from fastmeta._inference.amortised.calibration import Calibrated
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.mean_only import MeanOnly, other_length_of
from fastmeta._inference.amortised.quantiles import PosteriorMap
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.checks.alerts import (
    warn_if_unreached,
    warn_of_long_tails,
    warn_of_many_misfits,
    warn_of_misfit,
    warn_of_modes,
)
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior import Prior, Region
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.replacement import Replacement
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.posterior.reweighted import ReweightedPosterior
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
    """The record under an `Estimator`, and the `Source` of its results."""

    names: tuple[str, ...]
    method: str
    layout: Layout
    statistics: Statistics
    comparison: dict[str, float]  # The pilot error of each family that "auto" tried.
    support: Support
    prior_draws: Array
    prior_sd: Array
    posterior: PosteriorMap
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
    simulations = None  # It keeps no simulations that a fit could use.

    @classmethod
    def of(
        cls,
        prior: Prior,
        layout: Layout,
        comparison: dict[str, float],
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
            statistics=settings.statistics,
            comparison=comparison,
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

    def read(self, data: Any, *, many: bool) -> Result:
        """Check a user's data, which must have a length whose errors were measured in training."""
        stack = read_observed(data, self.layout, self.statistics, many=many)
        result, length = self.result_for(stack, many=many), other_length_in(stack, self.layout)
        if self.region and (lengths := self.lengths(result.statistics)) is not None:
            length = next((int(n) for n in lengths if n != self.error_curve.sizes[0]), 0)
        if length and not (self.method == "linear" and self.layout.n_inputs):
            raise ShapeError(self._refusal_of(length))
        return self.mean_only(result, length)

    def result_for(self, stack: Stack, *, many: bool) -> Result:
        """Estimate from checked data."""
        values = summarise_observed(stack, self.statistics, many=many)
        is_needed = not many and (self.layout.sized or self.layout.n_inputs)
        return self.result(values, stack.rows if is_needed else None, many)

    def result(self, values: Array, data: Array | None = None, many: bool = False) -> Result:
        """Estimate from ``(n, d)`` values of the statistics."""
        posterior, distances = self.posterior.condition(values, self.support)
        if self.new_prior and self.prior_density:
            priors = self.prior_density, self.new_prior
            posterior = ReweightedPosterior(posterior, self.support, *priors)
        p_values = self.null.p_values(distances, log_lengths_of(self.statistics, values))
        return Result(self.names, posterior, p_values, self.prior_draws, self, values, data, many)

    def mean_only(self, result: Result, other_length: int) -> Result:
        """Withhold the spread and the test of misfit, if the data have another length than 0."""
        if not other_length:
            return result
        posterior = MeanOnly(result.posterior, other_length, self._refusal_of(other_length))
        return result._replace(posterior=posterior, p_values=np.full_like(result.p_values, np.nan))

    def lengths(self, values: Any) -> Array | None:
        """Read the lengths of data sets off their statistics, unless the model has only one."""
        logs = log_lengths_of(self.statistics, values)
        return None if logs is None else np.exp(logs).round().astype(int)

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

    def fitted(self, model: Model | None) -> "Fitted":
        """Return itself, as the `Source` of its own results."""
        return self

    def with_prior(self, new: Replacement) -> "Fitted":
        """Have it reweight its posteriors."""
        if (old := self.prior_density) is None:
            raise ValueError(
                "with_prior needs the density of the old prior. Either that prior has none, or "
                "this file is too old to hold it: then pass the model, as in load(path, model)."
            )
        draws, sd = new.draws, new.draws.std(axis=0)
        return replace(
            self, prior=old, new_prior=new.density, prior_draws=draws, prior_sd=sd, signature=None
        )

    def revise(self, result: Result) -> Result:
        """Estimate again from the statistics of a result."""
        assert result.statistics is not None
        new = self.result(result.statistics, result.data, result.many)._replace(
            keys=result.keys, converged=result.converged, n_simulated=result.n_simulated
        )
        return self.mean_only(new, other_length_of(result.posterior))

    def warn(self, result: Result) -> None:
        """Warn of misfit, a new prior that goes too far, modes and a misleading mean."""
        if other_length_of(result.posterior):
            return
        if not result.many:
            warn_of_misfit(result.p_values[0])
        elif len(rows := np.flatnonzero(result.p_values < MISFIT_LEVEL)):
            warn_of_many_misfits(result, self._far_beyond(result, rows), self.null.distances.size)
        warn_if_unreached(result, result.posterior.unreached)
        warn_of_modes(result)
        warn_of_long_tails(result, self.posterior.warp)

    def describe(self, result: Result) -> tuple[str, str]:
        """Count the rounds of Algorithm 2, if there were any."""
        n = len(result.history)
        return f"{n} round{'s' if n != 1 else ''}" if n else "", ""

    def _far_beyond(self, result: Result, rows: Array) -> Array:
        """Select the rows that not even the furthest of so many good data sets would reach."""
        assert result.statistics is not None
        n, values, regression = (
            len(result.p_values),
            result.statistics[rows],
            self.posterior.regression,
        )
        chances = n * regression.scores.tail_chances(values, self.n_simulations)
        is_far = self.null.far_beyond(regression(values).distance, n)
        return rows[is_far | (chances < MISFIT_LEVEL / 2)]

    def _refusal_of(self, length: int) -> str:
        low, high = self.layout.min_rows, self.layout.max_rows
        if self.region:
            low = high = int(self.error_curve.sizes[0])
        trained = f"{low:,} to {high:,}" if low < high else f"{low:,}"
        return (
            f"The data have {length:,} rows, but the estimator was trained on {trained}, and its "
            "sd and intervals hold only there. Train a Model with a range of sizes, size=(low, "
            "high), that covers your data; or use fit or refine, which simulate at their own "
            "length."
        )
