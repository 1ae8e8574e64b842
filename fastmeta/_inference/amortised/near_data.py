"""An estimator from the simulations of `fit` or `refine`, which serves data near theirs."""

import numpy as np

from fastmeta._inference.amortised.calibration import fit_posterior
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.other_laws.thinned import Thinned
from fastmeta._inference.amortised.other_laws.to_prior import as_if_from_prior
from fastmeta._inference.amortised.settings import FitSettings, minimum_simulations, require_enough
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.sampler import Target
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_LEAST_ROWS = 400


def fit_near(
    bank: SimulationBank,
    target: Target,
    model: Model | None,
    n_on_any_inputs: int,
    prior_draws: Array,
    prior_sd: Array,
    method: str,
    progress: bool | None,
) -> Fitted:
    """Fit to the simulations within a target's reach, corrected to the prior.

    The bank's ran on the observed inputs, which tell nothing of how others behave. To serve those
    too, a supervised model runs ``n_on_any_inputs`` more.
    """
    seed, support, d = root_seed(0, "estimator"), target.support, bank._kind.width
    rng, least = stream(seed), max(_LEAST_ROWS, minimum_simulations(d))
    size, inputs_of = bank._size, bank._data if bank._layout.n_inputs else None
    with one_blas_thread():
        possible = target.allows(bank.theta)
        rows = np.flatnonzero(possible & bank._succeeded)
        require_enough(len(rows), d, "the number that an estimator could learn from")
        rows = rng.permutation(rows[target.reaches(bank.theta[rows], minimum_simulations(d), rng)])
        near = Simulations(bank.theta[rows], bank.statistics[rows])
        if model and model.inputs and n_on_any_inputs:
            size, inputs_of = int(np.clip(size, bank._layout.min_rows, bank._layout.max_rows)), None
            theta = near.theta[np.arange(max(n_on_any_inputs, least)) % len(rows)]
            if (
                size < bank._size
            ):  # Shorter data leave a wider posterior, which the region must hold.
                theta = _widened(theta, np.sqrt(bank._size / size), target)
            with progress_bar(len(theta), "Simulating", progress) as bar:
                simulator = Simulator(model, bank._layout, bank._kind)
                near = Simulations.of_finite(
                    theta, *simulator.run(theta, seed, tick=bar.update, size=size)
                )
        region = Thinned.fit(near.theta, target.prior, support, least, rng)
        n_failed = np.count_nonzero(region.contains(bank.theta[possible & ~bank._succeeded]))
        used = as_if_from_prior(near, region.cloud, target.prior, support, least, rng)

    # A regression's errors, moved to the nearest possible value, misjudge each value's chance.
    if method == "local" and (support.discrete.any() or len(support.gaps)):
        method = "density"
    support = support.including(used.theta)
    settings = FitSettings(support, method, bank._kind, (size, size), refining=True)
    return Fitted(
        names=bank.names,
        method=method,
        layout=bank._layout,
        statistics=bank._kind,
        comparison={},
        support=support,
        prior_draws=prior_draws,
        prior_sd=prior_sd,
        n_simulations=len(used.theta),
        n_failed=int(n_failed),
        signature=bank._signature,
        region=region,
        prior=target.prior,
        inputs_of=inputs_of,
        **fit_posterior(used, settings, child(seed, "fit"), progress)._asdict(),
    )


def _widened(theta: Array, factor: float, target: Target) -> Array:
    """Move ``(n, p)`` parameters away from their median, where the prior allows."""
    points = target.support.coordinates(theta)
    centre = np.median(points, axis=0)
    moved = target.support.parameters(centre + factor * (points - centre))
    return np.where(target.allows(moved)[:, None], moved, theta)
