"""Narrowing a vague prior to the data, at a known gain in the evidence.

If θ is drawn from a law q in place of the prior, the evidence grows by the posterior mean of
q / prior. Here q is the prior times a low power of the likelihood that `fit` learns. It is so much
wider than the posterior that errors in the latter hardly move that mean.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from fastmeta._inference.campaign.neighbourhood import least_round
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.posterior.sampler import CLOUD, DISTINCT, Target, anneal, draw, powers
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# It rises between these numbers of parameters, since wide draws in many seldom come near the data.
_POWER = (4, 10), (0.25, 0.5)
_N_PARTICLES, _N_DRAWS = 2000, 4000
_LEAST_ROUNDS = 6  # Of the least size. A fit takes five or more.


class Narrowed(NamedTuple):
    """Where to simulate a model, and what that does to its evidence."""

    theta: Array  # (n, p)
    log_gain: float
    n_spent: int  # On finding the place.
    converged: bool


def can_narrow(model: Model, n_simulations: int, rng: Generator) -> bool:
    """Tell whether the budget allows a fit, and the prior has the density that a fit needs."""
    try:
        PriorDensity.of(model._prior, rng)
    except (AttributeError, NotImplementedError, RecursionError):  # A law that can only draw.
        return False
    return n_simulations >= _LEAST_ROUNDS * least_round(len(model.names))


def narrow(model: Model, fitted: Result, n_in_all: int, rng: Generator) -> Narrowed:
    """Draw as many θ as the model's fit has left of ``n_in_all``."""
    posterior, n = fitted.posterior, n_in_all - fitted.n_simulated
    assert isinstance(posterior, SampledPosterior)
    with one_blas_thread():
        wider = _tempered(model, posterior.target, max(n, _N_DRAWS), rng)
        at = posterior.theta[None, :_N_DRAWS]
        few = replace(wider, points=wider.points[:_N_DRAWS])
        ratios = few.log_prob(at) - _normalised_prior(model, posterior.target, rng).log_prob(at)
    log_gain = float(logsumexp(ratios) - np.log(ratios.size))
    return Narrowed(wider.theta[:n], log_gain, fitted.n_simulated, bool(fitted.converged))


def _tempered(model: Model, target: Target, n: int, rng: Generator) -> SampledPosterior:
    power = float(np.interp(len(model.names), *_POWER))
    flatter = replace(target, likelihood=lambda points: power * target.likelihood(points))
    opened = flatter.starting_from(lambda: model._prior.sample(_N_PARTICLES, rng))
    particles, cloud = anneal(opened.start(_N_PARTICLES, rng), opened, CLOUD, powers(1), rng)
    points = draw(particles.points, flatter, powers(1), cloud, n, DISTINCT, rng)
    return SampledPosterior(flatter, points, cloud)


def _normalised_prior(model: Model, target: Target, rng: Generator) -> SampledPosterior:
    """A posterior with no data is the prior, with the constant that a constraint changes."""
    support = target.support
    points = support.coordinates(model._prior.sample(_N_DRAWS, rng), rng)
    cloud = Cloud.fit(points, support, rng)
    bare = Target(support, target.prior, lambda x: np.zeros(len(x)), cloud, -np.inf)
    return SampledPosterior(bare, points, cloud)
