"""The joint posteriors of `train`, by both methods, against exact answers."""

import functools
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial, stats

import fastmeta as fm
from fastmeta._inference.checks.joint_ranks import joint_ranks
from tests import models

both = pytest.mark.parametrize("method", ["local", "density"])
DESIGN = np.array([[1.0, 0.8], [0.0, 0.6]])
COVARIANCE = np.linalg.inv(4 * DESIGN.T @ DESIGN + np.eye(2))
DATA = np.array([1.0, -0.2])
EXACT = stats.multivariate_normal(4 * COVARIANCE @ DESIGN.T @ DATA, COVARIANCE)


def linear(design, noise, law=None):
    prior = {f"b{j}": law or stats.norm() for j in range(design.shape[1])}
    return fm.Model(
        lambda theta, rng: rng.normal(theta @ design.T, noise),
        prior,
        statistics="raw",
        batched=True,
    )


def noisy(prior, noise=0.3, **options):
    return fm.Model(
        lambda theta, rng: rng.normal(theta, noise),
        prior,
        statistics="raw",
        batched=True,
        **options,
    )


def train(model, method, n=10_000):
    return fm.train(model, n_simulations=n, method=method, random_state=0, progress=False)


@functools.cache
def gaussian(method):
    return train(linear(DESIGN, 0.5), method, 20_000)


@both
def test_a_gaussians_density_mode_and_draws(method):
    estimate, points = gaussian(method).estimate(DATA), EXACT.rvs(500, 0)
    assert np.abs(estimate.log_prob(points) - EXACT.logpdf(points)).mean() < 0.1
    assert_allclose(estimate.mode(), EXACT.mean, atol=0.2 * estimate.sd.min())
    assert estimate.log_prob(estimate.mode()) >= estimate.log_prob(points).max() - 1e-3
    draws = estimate.sample(20_000, 0)
    assert_allclose(np.cov(draws.T), COVARIANCE, atol=0.03)
    assert_allclose(np.quantile(draws, [0.05, 0.95], axis=0).T, estimate.interval(), atol=0.03)


@both
def test_many_data_sets_give_what_each_does_alone(method):
    datasets, points = np.array([DATA, -DATA, 0 * DATA]), EXACT.rvs(4, 0)
    many, one = gaussian(method).estimate_many(datasets), gaussian(method).estimate(-DATA)
    assert_allclose(many.log_prob(points[None])[1], one.log_prob(points), rtol=1e-6)
    assert many.log_prob(points[:3])[1] == pytest.approx(one.log_prob(points[1]))
    assert_allclose(many.mode()[1], one.mode(), atol=1e-6)
    assert_allclose(many.interval()[1], one.interval())
    assert many.sample(0).shape == (3, 0, 2)
    with pytest.raises(ValueError, match="first axis of 1 or 3"):
        many.log_prob(points)


def test_draws_in_ten_dimensions_are_no_copies():
    draws = train(linear(np.eye(10), 1), "local").estimate(np.zeros(10)).sample(5_000, 0)
    exact = np.random.default_rng(0).normal(0, 0.5**0.5, draws.shape)
    ours, right = (np.median(spatial.KDTree(x).query(x, 2)[0][:, 1]) for x in (draws, exact))
    assert ours == pytest.approx(right, rel=0.05)


@both
@pytest.mark.parametrize(
    ("design", "noise"),
    [
        (np.random.default_rng(0).normal(size=(6, 10)), 0.05),
        (np.column_stack([np.ones(8), np.arange(2000, 2008) / 2000]), 0.002),
    ],
)
@pytest.mark.filterwarnings("ignore::fastmeta.IdentifiabilityWarning")
def test_fitted_values_have_the_right_spread(method, design, noise):
    p, data = design.shape[1], design @ np.full(design.shape[1], 0.3)
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(p))
    sd = np.sqrt(np.diag(design @ covariance @ design.T))
    exact = stats.multivariate_normal(covariance @ design.T @ data / noise**2, covariance)
    estimate = train(linear(design, noise), method).estimate(data)
    fitted, points = estimate.sample(4_000, 0) @ design.T, exact.rvs(300, 0)
    assert_allclose(fitted.std(axis=0), sd, rtol=0.12)
    assert np.abs((fitted.mean(axis=0) - design @ exact.mean) / sd).max() < 0.3
    assert abs(np.mean(estimate.log_prob(points) - exact.logpdf(points))) < 0.5


@pytest.mark.filterwarnings("ignore::fastmeta.IdentifiabilityWarning")
def test_thin_ridges_hold_in_a_corner_of_a_box():
    design = np.random.default_rng(0).normal(size=(8, 12))
    estimator = train(linear(design, 0.05, (-2, 2)), "local")
    with warnings.catch_warnings(action="ignore", category=fm.MisfitWarning):
        draws = estimator.estimate(design @ np.tile([1.8, -1.8], 6)).sample(2_000, 0)
    assert np.abs(draws).max() <= 2
    assert_allclose((draws @ design.T).std(axis=0), 0.05, rtol=0.25)


SUPPORTS = {
    "box": (noisy({"a": (0, 1), "b": stats.expon()}), [0.0, 0.3], None, None),
    "constraint": (
        noisy({"a": (0, 1), "b": (0, 1)}, constraint=lambda t: t[0] < t[1]),
        [0.5, 0.5],
        None,
        None,
    ),
    "whole": (noisy({"a": (0, 1), "b": stats.poisson(3)}, 0.5), [0.5, 2.3], np.arange(12.0), 1),
    "gaps": (
        noisy({"a": (0, 1), "b": stats.rv_discrete(values=([0, 1, 9], [0.3, 0.3, 0.4]))}, 0.5),
        [0.5, 0.4],
        np.arange(12.0),
        1,
    ),
}


@both
@pytest.mark.parametrize("name", SUPPORTS)
def test_the_density_is_normalised_on_any_support(method, name):
    model, data, second, width = SUPPORTS[name]
    second, width = (np.arange(0.005, 3, 0.01), 0.01) if second is None else (second, width)
    grid = np.stack(np.meshgrid(np.arange(0.005, 1, 0.01), second), axis=2).reshape(-1, 2)
    estimate, support = train(model, method).estimate(data), model._prior.support
    mass, law = np.exp(estimate.log_prob(grid)) * 0.01 * width, model.prior["b"]
    assert mass.sum() == pytest.approx(1, abs=0.04)
    exact = stats.norm.pdf(grid, data, 0.3 if width < 1 else 0.5).prod(axis=1) * support.contains(
        grid
    )
    exact *= 1 if isinstance(law, tuple) else (law.pdf if width < 1 else law.pmf)(grid[:, 1])
    assert np.abs(mass - exact / exact.sum()).sum() / 2 < (0.15 if method == "local" else 0.08)
    assert support.contains(np.vstack([estimate.sample(3_000, 0), estimate.mode()])).all()
    assert estimate.log_prob([-0.1, 1]) == -np.inf


@both
def test_shares_have_the_density_of_all_but_one(method):
    alpha, counts = np.full(3, 2.0), np.array([10, 5, 15])
    model = fm.Model(
        lambda theta, rng: rng.multinomial(30, theta),
        {("a", "b", "c"): stats.dirichlet(alpha)},
        batched=True,
    )
    estimate, exact = train(model, method).estimate(counts), stats.dirichlet(alpha + counts)
    points = exact.rvs(300, 0)
    assert np.abs(estimate.log_prob(points) - exact.logpdf(points.T)).mean() < 0.25
    assert_allclose(estimate.mode(), (counts + 1) / 33, atol=0.03)
    assert_allclose(estimate.sample(100, 0).sum(axis=1), 1)


@pytest.mark.filterwarnings(
    "ignore::fastmeta.MultimodalWarning", "ignore::fastmeta.IdentifiabilityWarning"
)
@both
def test_a_crescent_is_sharp(method):
    model = fm.Model(
        lambda t, rng: rng.normal(t[:, 1] - t[:, 0] ** 2, 0.02),
        {"a": (-1, 1), "b": (-1, 1)},
        batched=True,
    )
    a, b = train(model, method).estimate(-0.3).sample(3_000, 0).T
    assert np.median(np.abs(b - a**2 + 0.3)) == pytest.approx(0.02 * 0.674, rel=0.25)
    assert a.std() == pytest.approx(3**-0.5, rel=0.1)


def test_data_with_no_noise_give_draws_with_no_spread():
    estimate = train(noisy({"a": (0, 1), "b": (0, 1)}, 0), "local", 5_000).estimate([0.3, 0.6])
    assert_allclose(estimate.sample(2, 0), [[0.3, 0.6]] * 2)


@both
def test_joint_regions_cover(method):
    result = gaussian(method).assess(n_simulations=4_000, random_state=0)
    assert result.joint_coverage == pytest.approx(0.9, abs=0.02)
    assert f"joint regions cover {result.joint_coverage:.1%}" in str(result)
    assert result.plot_joint_coverage()[0].lines[0].get_ydata()[90] == result.joint_coverage


def test_joint_regions_miss_when_only_the_correlation_is_wrong():
    conditional = gaussian("local").estimate_many(np.tile(DATA, (1_000, 1)))._result.posterior
    unlinked = np.random.default_rng(0).normal(EXACT.mean, COVARIANCE.diagonal() ** 0.5, (1_000, 2))
    assert np.mean(joint_ranks(conditional, unlinked, np.random.default_rng(0)) < 0.9) < 0.86


@both
def test_files_and_pickles_keep_every_number(method, tmp_path):
    estimator = train(
        linear(np.array([[1, 1.0], [1, 1.001]]), 0.01, stats.norm()),
        method,
        400 if method == "density" else 450,
    )
    estimator = replace(estimator, model=None)
    copy = pickle.loads(pickle.dumps(estimator))
    estimator.save(tmp_path / "file")
    own = estimator.estimate([0.3, 0.3])
    for other in copy.estimate([0.3, 0.3]), fm.load(tmp_path / "file").estimate([0.3, 0.3]):
        assert models.bits(other) == models.bits(own)
        assert_array_equal(other.log_prob(own.mean), own.log_prob(own.mean))
