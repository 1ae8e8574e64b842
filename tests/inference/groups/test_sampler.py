"""The sampler of a hierarchy, given exact likelihoods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from bench.accuracy import group_cases
from fastmeta._inference.groups.hierarchy import Hierarchy
from fastmeta._inference.groups.posterior import spread_out
from fastmeta._inference.groups.sampler import Chains


class Exact:
    n_summaries = 1

    def __init__(self, log_likelihood, columns):
        self.log_likelihood, self.columns = log_likelihood, np.array(columns, bool)

    def __call__(self, state):
        return self.log_likelihood(*np.moveaxis(state, 2, 0))


def draws_of(model, likelihood, n_groups):
    rng = np.random.default_rng(0)
    hierarchy = Hierarchy(model._prior, rng)
    state = hierarchy.with_new_groups(
        model.sample_prior(200, rng)[:, None].repeat(n_groups, 1), rng
    )
    chains = Chains(hierarchy, likelihood, state)
    chains.warm_up(4, rng)
    return spread_out(np.concatenate(chains.draw(40, 1, rng)), hierarchy.own)


def assert_exact(case, draws):
    score = group_cases.score(case, draws)
    assert score["shift"] < 0.12 and score["width"] < 1.1 and score["own_shift"] < 0.08


def test_the_funnel_of_eight_schools():
    case = group_cases.schools()
    errors, effects = np.transpose(list(case.data.values()))
    likelihood = Exact(lambda mu, tau, own: -(((own - effects) / errors) ** 2) / 2, [0, 0, 1])
    assert_exact(case, draws := draws_of(case.model, likelihood, 8))
    for level in 0.02, 0.1:
        assert np.mean(draws[:, 1] < np.quantile(case.exact[:, 1], level)) == pytest.approx(
            level, rel=0.3
        )


def test_rates_between_bounds():
    case = group_cases.counts()
    likelihood = Exact(lambda mean, size, rate: stats.binom.logpmf(case.data, 20, rate), [0, 0, 1])
    assert_exact(case, draws_of(case.model, likelihood, 30))


def test_with_no_data_it_gives_the_prior_of_a_chain_of_functions_and_whole_numbers():
    prior = {
        "k": stats.randint(1, 5),
        "rate": fm.PerGroup(lambda k: stats.gamma(k)),
        "count": fm.PerGroup(lambda rate: stats.poisson(rate)),
        "share": fm.PerGroup(lambda rate: (0, rate)),
    }
    model = fm.Model(lambda theta, rng: theta, prior)
    draws = draws_of(model, Exact(lambda k, *own: 0 * k, [0, 1, 1, 1]), 3)[:, [0, 1, 4, 7]]
    exact = model.sample_prior(50_000, 0)
    assert_allclose(draws.mean(axis=0), exact.mean(axis=0), rtol=0.07)
    assert_allclose(draws.std(axis=0), exact.std(axis=0), rtol=0.07)
