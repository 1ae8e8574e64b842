"""All that rounds of simulation learned, for one data set."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.in_memory import fit_posterior
from fastmeta._inference.amortised.other_laws.thinned import Thinned
from fastmeta._inference.amortised.other_laws.to_prior import as_if_from_prior
from fastmeta._inference.amortised.settings import FitSettings, minimum_simulations, require_enough
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.posterior.sampler import Target
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_ROWS_FOR_AN_ESTIMATOR = 400


class Round(NamedTuple):
    """A round's result. ``doubt`` says why it has not converged, and is empty if it has."""

    posterior: Sampled
    fit_p_value: float
    doubt: str
    n_known: int  # The bank's simulations by then.
    n_simulated: int  # Those of this call by then, with the probes.
    learned_from: str = ""
    remedy: str = ""  # For the doubt, if more simulations are not it.

    @property
    def cost(self) -> str:
        """Say how many simulations it learned from, and how many of those the call ran."""
        if self.n_known <= self.n_simulated:
            return f"{self.n_simulated:,} simulations"
        if not self.n_simulated:
            return f"{self.n_known:,} stored simulations"
        return f"{self.n_known:,} simulations ({self.n_simulated:,} new)"


@dataclass(frozen=True, eq=False)
class Rounds:
    """The record under an `Estimate` from `fit` or `refine`."""

    bank: SimulationBank
    results: tuple[Round, ...]
    method: str  # Of its estimator.
    prior_draws: Array
    prior_sd: Array
    serves_any_inputs: bool = False  # Whether its estimator must, as that of `refine` does.
    progress: bool | None = None  # As the call asked, for the fitting of its estimator.

    def first(self, count: int) -> "Rounds":
        """Go back to the end of an earlier round."""
        results = self.results[:count]
        return replace(self, bank=self.bank._first(results[-1].n_known), results=results)

    def fit_estimator(self, model: Model | None) -> Fitted:
        """Fit an ordinary estimator to the last region's simulations, corrected to the prior."""
        bank, target, seed = self.bank, self.results[-1].posterior.target, root_seed(0, "estimator")
        rng, d, support = stream(seed), bank._kind.width, target.support
        least = max(_ROWS_FOR_AN_ESTIMATOR, minimum_simulations(d))
        with one_blas_thread():
            possible = support.contains(bank.theta)
            possible[possible] = target.prior(bank.theta[possible]) > -np.inf
            rows = np.flatnonzero(possible & bank._succeeded)
            require_enough(len(rows), d, "the number that an estimator could learn from")
            rows = rows[target.reaches(bank.theta[rows], minimum_simulations(d), rng)]
            rows = rng.permutation(rows)
            region = Thinned.fit(bank.theta[rows], target.prior, support, least, rng)
            n_failed = np.count_nonzero(region.contains(bank.theta[possible & ~bank._succeeded]))
        near = Simulations(bank.theta[rows], bank.statistics[rows])
        size, inputs_of = bank._size, bank._data if bank._layout.n_inputs else None
        if model and model.inputs and self.serves_any_inputs:
            # The rounds ran on the observed inputs, which tell nothing of how others behave.
            size, inputs_of = int(np.clip(size, bank._layout.min_rows, bank._layout.max_rows)), None
            theta = near.theta[np.arange(max(len(bank) // len(self.results), least)) % len(rows)]
            # Shorter data leave a wider posterior, which the region must hold.
            if size < bank._size:
                with one_blas_thread():
                    theta = _widened(theta, np.sqrt(bank._size / size), target)
                    region = Thinned.fit(theta, target.prior, support, least, rng)
            simulator = Simulator(model, bank._layout, bank._kind)
            with progress_bar(len(theta), "Simulating", self.progress) as bar:
                results = simulator.run(theta, seed, tick=bar.update, size=size)
            near = Simulations.of_finite(theta, *results)
        with one_blas_thread():
            used = as_if_from_prior(near, region.cloud, target.prior, support, least, rng)
        # A regression's errors, moved to the nearest possible value, misjudge each value's chance.
        is_lumpy = support.discrete.any() or len(support.gaps)
        method = "density" if is_lumpy and self.method == "local" else self.method
        support = support.including(used.theta)
        settings = FitSettings(support, method, bank._kind, (size, size), refining=True)
        return Fitted(
            names=bank.names,
            method=method,
            layout=bank._layout,
            statistics=bank._kind,
            comparison={},
            support=support,
            prior_draws=self.prior_draws,
            prior_sd=self.prior_sd,
            n_simulations=len(used.theta),
            n_failed=int(n_failed),
            signature=bank._signature,
            region=region,
            prior=target.prior,
            inputs_of=inputs_of,
            **fit_posterior(used, settings, child(seed, "fit"), self.progress)._asdict(),
        )


def _widened(theta: Array, factor: float, target: Target) -> Array:
    """Move ``(n, p)`` parameters away from their median, where the prior allows."""
    support, points = target.support, target.support.coordinates(theta)
    centre = np.median(points, axis=0)
    moved = support.parameters(centre + factor * (points - centre))
    possible = support.contains(moved)
    possible[possible] = target.prior(moved[possible]) > -np.inf
    return np.where(possible[:, None], moved, theta)
