"""SciPy's distributions that draw outside their support, invert slowly, or hold arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastmeta as fm
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.scipy_laws import invert

CHANCES = np.array([[0.1, 0.5, 0.7], [0.9, 0.8, 0.9]])


def noisy(theta, rng):
    return rng.normal(theta, 0.5)


def draws(prior, n=4000):
    return fm.Model(noisy, prior).sample_prior(n, 0)


class Logistic(stats.rv_continuous):
    def _cdf(self, x):
        return special.expit(x)

    def _pdf(self, x):
        return special.expit(x) * special.expit(-x)


@pytest.fixture
def few_root_searches(monkeypatch):
    """SciPy finds each quantile of these families by a call of its own."""
    from scipy.stats import _distn_infrastructure as infrastructure

    calls = []

    def counted(search):
        def search_once(*arguments):
            calls.append(1)
            assert len(calls) < 20
            return search(*arguments)

        return search_once

    search = stats.rv_continuous._ppf_single
    monkeypatch.setattr(stats.rv_continuous, "_ppf_single", counted(search))
    monkeypatch.setattr(infrastructure, "_drv2_ppfsingle", counted(infrastructure._drv2_ppfsingle))


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        (lambda c: stats.wrapcauchy(c, loc=-np.pi), -np.pi, np.pi),
        (lambda c: stats.wrapcauchy(c, scale=12 / np.pi), 0, 24),
        (lambda c: stats.vonmises(4 * c, loc=3), -np.pi, np.pi),
        (lambda c: stats.vonmises(kappa=4 * c, loc=90, scale=180 / np.pi), -180, 180),
        (lambda c: stats.vonmises_line(4 * c, 3), 3 - np.pi, 3 + np.pi),
    ],
)
@pytest.mark.parametrize("dependent", [False, True])
def test_an_angle_follows_its_density_within_one_turn(law, low, high, dependent):
    prior = Prior({"c": (0.5, 0.5001), "x": law if dependent else law(0.5)}, None)
    assert_allclose(prior.support.bounds[:, 1], [low, high])
    angles = prior.sample(4000, np.random.default_rng(0))[:, 1]
    assert low <= angles.min() <= angles.max() <= high
    assert stats.kstest(angles, lambda x: law(0.5).cdf(x) - law(0.5).cdf(low)).statistic < 0.035


@pytest.mark.parametrize(
    ("law", "low", "high"),
    [
        (lambda a: stats.vonmises(4 * a, loc=2 * a), -np.pi, np.pi),
        (lambda a: stats.exponnorm(a, loc=a, scale=0.3), -3, 9),
    ],
)
def test_a_slow_ppf_gives_the_exact_posterior(few_root_searches, law, low, high):
    model = fm.Model(noisy, {"a": (0.5, 2), "x": law}, batched=True)
    estimate = fm.fit(model, [1.4, 2.9], n_simulations=1500, random_state=0)
    a, x = np.meshgrid(np.linspace(0.5, 2, 300), np.linspace(low, high, 600))
    weights = law(a).pdf(x) * stats.norm.pdf(a, 1.4, 0.5) * stats.norm.pdf(x, 2.9, 0.5)
    mean = np.array([np.average(each, weights=weights) for each in (a, x)])
    sd = np.sqrt([np.average(each**2, weights=weights) for each in (a, x)] - mean**2)
    assert abs((estimate.mean - mean) / sd).max() < 0.2
    assert_allclose(estimate.sd, sd, rtol=0.15)
    assert estimate.sample(2000, 0)[:, 1].max() <= high


@pytest.mark.parametrize(
    "law",
    [
        lambda a: stats.vonmises(50 * a, loc=4 * a),
        lambda a: stats.vonmises_line(a, loc=a),
        lambda a: stats.foldnorm(a, scale=a),
        lambda a: stats.argus(a, loc=a),
        lambda a: stats.recipinvgauss(0.6, scale=a),
        lambda a: Logistic(name="logistic")(loc=a),
    ],
)
def test_rough_quantiles_lie_in_the_bulk_and_ignore_other_rows(few_root_searches, law):
    prior = Prior({"a": (1, 1.1), "x": law}, None)
    theta, (dependent,) = prior.sample(4000, np.random.default_rng(0)), prior.dependents
    for level in np.array([0.16, 0.5, 0.84]).reshape(3, 1, 1):
        quantiles = dependent.laws(theta).apply("ppf", level)[:, 0]
        assert np.mean(theta[:, 1] < quantiles) == pytest.approx(level.item(), abs=0.1)
        assert_allclose(dependent.laws(theta[:3]).apply("ppf", level)[:, 0], quantiles[:3])


@pytest.mark.parametrize(
    "law",
    [
        lambda a: stats.betabinom(20, a, 2),
        lambda a: stats.skellam(a, 2),
        lambda a: stats.poisson_binom(np.stack([a / 2, a / 3], axis=-1)),
    ],
)
def test_dependent_counts_need_no_root_search(few_root_searches, law):
    a, counts = draws({"a": (1, 2), "k": law}).T
    assert abs(np.mean((counts - law(a).mean()) / law(a).std())) < 0.06


@pytest.mark.parametrize(
    "law",
    [
        stats.betabinom(20, [1, 2], 3, loc=-2),
        stats.zipf([2, 3]),
        stats.skellam([1, 30], 4),
        stats.exponnorm([1, 2], loc=[-1e3, 5]),
    ],
)
def test_inverting_all_levels_at_once_agrees_with_scipy(law):
    levels = np.tile([[1e-4], [0.3], [0.77], [0.9999]], 2)
    assert_allclose(invert(law, levels), law.ppf(levels), rtol=1e-9)


@pytest.mark.parametrize(
    "law",
    [
        stats.Normal(mu=[1, 20], sigma=[1, 3]),
        stats.Uniform(a=[0, 5], b=[1, 9]),
        stats.truncate(stats.Normal(mu=[0, 2]), lb=0),
        stats.Binomial(n=[3, 30], p=0.4),
        stats.poisson_binom(CHANCES),
        stats.poisson_binom(CHANCES[0], loc=[0, 5]),
    ],
)
def test_a_vector_takes_any_distribution_with_arrays(law):
    prior = Prior({"first": (0, 1), "v": fm.Vector(law, 2)}, None)
    theta = prior.sample(4000, np.random.default_rng(0))
    values = theta[:, 1:]
    assert abs((values.mean(axis=0) - law.mean()) / values.std(axis=0)).max() < 0.06
    assert abs(np.corrcoef(values.T)[0, 1]) < 0.06
    assert_array_equal(prior.support.bounds[:, 1:], law.support())
    logs = law.logpmf(values) if prior.support.discrete[1] else law.logpdf(values)
    density = PriorDensity.of(prior, np.random.default_rng(0))
    assert_allclose(density(theta), logs.sum(axis=1), atol=1e-3)
    with pytest.raises(ValueError, match=r"shape \(2,\), for 3 elements"):
        Prior({"v": fm.Vector(law, 3)}, None)


TIED = 0.4 + 0.6 * np.eye(3)
UNITS = np.outer(*[[1e-3, 1, 1e2]] * 2)
SINGULAR = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 4.0]])


@pytest.mark.parametrize(
    ("law", "shape", "variance"),
    [
        (lambda shape: stats.multivariate_normal([1, 2, 3], shape), TIED, 1),
        (lambda shape: stats.multivariate_normal([1, 2, 3], shape, True), TIED * UNITS, 1),
        (lambda shape: stats.multivariate_normal([1, 2, 3], shape, True), SINGULAR, 1),
        (lambda shape: stats.multivariate_t([1, 2, 3], shape, df=12), TIED, 1.2),
    ],
)
def test_rounding_in_a_covariance_is_only_rounding_in_the_draws(law, shape, variance):
    """Another processor's factorisation is the exact one of a matrix with such errors."""
    first, rng = draws({("a", "b", "c"): law(shape)}, 20_000), np.random.default_rng(0)
    sd = np.sqrt(variance * shape.diagonal())
    assert abs((first.mean(axis=0) - [1, 2, 3]) / sd).max() < 0.03
    assert abs((np.cov(first.T) - variance * shape) / np.outer(sd, sd)).max() < 0.05
    for errors in rng.normal(0, 2e-16, (5, 3, 3)):
        again = draws({"v": fm.Vector(law(shape * (1 + errors + errors.T)), 3)}, 20_000)
        assert abs((again - first) / sd).max() < 1e-11
