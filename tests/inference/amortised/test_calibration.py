import dataclasses
import tracemalloc

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from tests import models


def is_calibrated(result):
    return np.all(np.abs(result.coverage - 0.9) <= 0.02) and result.coverage_by_fifth.min() >= 0.85


@pytest.mark.parametrize(("name", "error"), [("g_and_k", 0.24), ("ma2", 0.27), ("ricker", 0.44)])
def test_the_standard_problems(name, error):
    estimator = fm.train(getattr(fm.examples, name)(), n_simulations=10_000, random_state=0)
    result = estimator.assess(n_simulations=10_000, random_state=0)
    assert result.error.mean() <= error
    assert np.abs(result.bias).max() < 0.03
    assert is_calibrated(result)


def test_the_checks_can_fail(normal):
    result = normal.assess(n_simulations=10_000, random_state=0)
    width = np.quantile(np.abs(result.theta - result.mean), 0.9, axis=0)
    one_width = dataclasses.replace(
        result, interval=result.mean[..., None] + width[:, None] * [-1, 1]
    )
    noisier = fm.Model(
        lambda theta, rng: rng.normal(theta[0], theta[1], 25).repeat(2), models.NORMAL_PRIOR
    )
    assert is_calibrated(result)
    assert_allclose(one_width.coverage, 0.9, atol=0.001)
    assert not is_calibrated(one_width)
    assert dataclasses.replace(normal, model=noisier).assess(random_state=0).coverage.max() < 0.85


@pytest.mark.parametrize("level", [0.5, 0.99])
def test_other_levels(ma2, level):
    coverage = ma2.assess(n_simulations=10_000, level=level, random_state=0).coverage
    assert_allclose(coverage, level, atol=0.05 * np.sqrt(level * (1 - level)))


@pytest.mark.parametrize("method", ["local", "linear"])
def test_a_conjugate_posterior_with_correlation(method):
    prior = np.array([[1, 0.8], [0.8, 1]]) / 50
    model = fm.Model(models.noisy_theta, {("a", "b"): stats.multivariate_normal([0, 0], prior)})
    data = np.array([0.1, -0.05])
    estimate = fm.train(model, n_simulations=20_000, method=method, random_state=0).estimate(data)
    covariance = np.linalg.inv(np.linalg.inv(prior) + 100 * np.eye(2))
    draws = estimate.sample(20_000, 0)
    assert_allclose([estimate.mean, draws.mean(axis=0)], [covariance @ data * 100] * 2, atol=0.012)
    assert_allclose(estimate.sd**2, covariance.diagonal(), rtol=0.2)
    assert_allclose(np.cov(draws.T), covariance, rtol=0.25)


def test_a_prior_over_many_decades():
    model = fm.Model(
        lambda theta, rng: rng.gamma(20, 1 / theta), {"rate": stats.loguniform(1e-4, 1e4)}
    )
    estimator = fm.train(model, n_simulations=10_000, random_state=0)
    for total in (0.1, 1e4):
        exact, estimate = stats.gamma(20, scale=1 / total), estimator.estimate(total)
        assert_allclose(estimate.interval()[0], exact.interval(0.9), rtol=0.08)
        assert_allclose([estimate.mean[0], estimate.sd[0]], [exact.mean(), exact.std()], rtol=0.12)


@pytest.mark.parametrize(
    "law", [stats.cauchy(), stats.lognorm(2), stats.beta(0.5, 0.5), stats.t(3, 1e6)]
)
def test_awkward_priors(law):
    estimator = fm.train(
        fm.Model(models.noisy_theta, {"a": law}), n_simulations=10_000, random_state=0
    )
    result = estimator.assess(n_simulations=10_000, random_state=0)
    assert is_calibrated(result)
    assert np.median(np.abs(result.mean - result.theta)) < 0.1


@pytest.mark.parametrize("method", ["local", "linear"])
def test_constant_duplicated_and_heavy_tailed_statistics(method):
    def simulate(theta, rng):
        signal = rng.normal(theta[0], 0.03)
        return [signal, signal, 7.0, rng.standard_cauchy(), 1e-12 * signal, rng.random() < 0.001]

    estimator = fm.train(
        fm.Model(simulate, {"a": (0, 1)}, statistics="raw"),
        n_simulations=10_000,
        method=method,
        random_state=0,
    )
    result = estimator.assess(n_simulations=5_000, random_state=0)
    assert result.error[0] < 0.12
    assert is_calibrated(result)
    for odd in [0.5, 0.5, 7.1, 0, 5e-13, 0], [0.5, 0.6, 7, 0, 5e-13, 0]:
        with pytest.warns(fm.MisfitWarning):
            estimator.estimate(odd)


def test_500_statistics_in_modest_memory():
    model = fm.Model(
        njit(lambda theta, rng: rng.normal(theta[0], 1.0, 500)), {"a": (-1, 1)}, statistics="raw"
    )
    tracemalloc.start()
    estimator = fm.train(model, n_simulations=5_000, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = estimator.assess(random_state=0)
    assert peak < 400e6
    assert result.rmse[0] < 1.15 / 500**0.5
    assert 0.87 < result.coverage[0] < 0.93


def test_data_that_tell_nothing_give_back_the_prior():
    model = fm.Model(lambda theta, rng: [1.0], {"a": (0, 1)})
    with pytest.warns(fm.IdentifiabilityWarning):
        estimator = fm.train(model, n_simulations=5_000, random_state=0)
    assert_allclose(estimator.estimate([1]).interval(), [[0.05, 0.95]], atol=0.03)
