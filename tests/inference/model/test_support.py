import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from tests import models

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastmeta.MisfitWarning", "ignore::fastmeta.MultimodalWarning"
)


def points_of(estimate):
    p = len(estimate.names)
    return np.vstack([estimate.mean, estimate.sample(200, 0).reshape(-1, p)])


def fit(prior, **options):
    return fm.train(
        fm.Model(models.noisy_theta, prior, statistics="raw", **options),
        n_simulations=5_000,
        random_state=0,
    )


def test_the_ma2_triangle(ma2):
    _, data = models.simulate(ma2.model, 500)
    estimate = ma2.estimate_many(np.vstack([data, 3 * data, 1e6 * data, 0 * data]))
    first, second = points_of(estimate).T
    assert np.all((np.abs(first) <= 1 + second) & (second <= 1))
    assert np.all(np.abs(estimate.interval(0.999)) <= [[2], [1]])


def test_a_ring_is_not_convex():
    estimator = fit(
        {"a": (-2, 2), "b": (-2, 2)}, constraint=lambda theta: 0.9 < np.hypot(*theta) < 1
    )
    data = np.random.default_rng(0).normal(size=(300, 2))
    for estimate in (
        estimator.estimate_many(data),
        estimator.refine([0, 0.95], n_simulations=2_000, random_state=0),
    ):
        assert np.all(np.abs(np.hypot(*points_of(estimate).T) - 0.95) < 0.05)
        assert np.abs(estimate.interval(0.9999)).max() <= 1


def test_shares_sum_to_one():
    estimator = fit({("a", "b", "c"): stats.dirichlet([1, 1, 1])})
    for estimate in (
        estimator.estimate_many([[0, 0, 1], [2, 2, 2]]),
        estimator.refine([0, 0.1, 0.9], n_simulations=2_000, random_state=0),
    ):
        assert points_of(estimate).min() >= 0
        assert_allclose(points_of(estimate).sum(axis=1), 1)


@pytest.mark.parametrize("law", [stats.randint(1, 30), stats.poisson(8)])
def test_draws_of_a_discrete_parameter_are_whole(law):
    estimate = fit({"k": law, "a": (0, 1)}).refine([7.05, 0.5], n_simulations=2_000, random_state=0)
    assert np.mean(estimate.sample(1000, 0)[:, 0] == 7) > 0.95
    assert np.all(estimate.sample(1000, 0)[:, 0] % 1 == 0)
    assert_allclose(estimate.interval()[0], 7)


@pytest.mark.parametrize("law", [(0, 50), stats.expon(scale=20)])
def test_refining_a_parameter_on_its_bound(law):
    estimate = fit({"a": law}).refine([0.0], random_state=0)
    exact = stats.halfnorm(scale=0.1)
    assert points_of(estimate).min() > 0
    assert estimate.interval(0.9999).min() >= 0
    assert_allclose([estimate.mean[0], estimate.sd[0]], [exact.mean(), exact.std()], rtol=0.15)
