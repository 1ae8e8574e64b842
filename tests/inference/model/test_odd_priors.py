"""Priors with gaps, of extreme width, or of a kind that is easily misread."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastmeta as fm

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.MultimodalWarning")


def add_noise(theta, rng):
    return rng.normal(theta)


def scale_noise(theta, rng):
    return theta * rng.lognormal(0, 0.1, theta.shape)


def model_of(law, simulate=add_noise):
    return fm.Model(simulate, {"a": law}, batched=True)


def train(model, seed=0, **options):
    return fm.train(model, n_simulations=3_000, random_state=seed, **options)


def choice(values):
    return stats.rv_discrete(values=(values, np.full(len(values), 1 / len(values))))


class Evens(stats.rv_discrete):
    def _pmf(self, k):
        return (k % 2 == 0) / 4


@pytest.mark.parametrize(
    "law",
    [
        choice([1, 10, 20]),
        choice([0, 4, 5])(loc=3),
        Evens(a=2, b=8)(),
        stats.rv_histogram(([1, 0, 2], [2, 3, 7, 9]), density=True),
        stats.Mixture([stats.Uniform(a=2, b=4), stats.Uniform(a=7, b=8)]),
    ],
)
def test_no_draw_or_interval_end_lies_in_a_gap(law, tmp_path):
    model = model_of(law, lambda theta, rng: rng.normal(theta, 2))
    density = law.pmf if model._prior.support.discrete[0] else law.pdf
    estimator = train(model)
    fitted = fm.fit(model, [5.5], n_simulations=1_500, random_state=0)
    estimator.save(tmp_path / "estimator")
    fitted.save(tmp_path / "estimate")
    for estimate in (
        fm.load(tmp_path / "estimator").estimate([5.5]),
        fm.load(tmp_path / "estimate"),
        fitted.estimator.estimate([5.5]),
    ):
        draws = estimate.sample(100_000, 0)  # The sd may rest on a value of chance 1 in 1,000.
        assert (density(np.r_[np.unique(draws), estimate.interval(0.5)[0]]) > 0).all()
        assert_allclose([draws.mean(), draws.std()], [*estimate.mean, *estimate.sd], rtol=0.06)
    assert fitted.log_prob([5 if density(5) == 0 else 0]) == -np.inf


@given(st.sets(st.integers(-(10**6), 10**6) | st.integers(0, 9), min_size=2, max_size=12))
def test_every_draw_has_positive_prior_density(values):
    values = sorted(values)
    support = model_of(choice(values))._prior.support
    anywhere = np.r_[values, np.linspace(values[0] - 3, values[-1] + 3, 500)][:, None]
    assert set(support.snap(support.reflect(anywhere), whole=True)[:, 0]) == set(values)
    atoms = anywhere[: len(values)]
    assert_array_equal(np.diff(support.coordinates(atoms)[:, 0]), 1)
    assert_array_equal(support.parameters(support.coordinates(atoms) + 0.4), atoms)


def test_far_apart_values_keep_their_weights():
    values = np.array([1, 1_000, 10**6])
    model = model_of(choice(values), lambda theta, rng: rng.normal(np.log(theta), 3))
    draws = fm.fit(model, [9], n_simulations=3_000, random_state=0).sample(5_000, 0)
    exact = special.softmax(stats.norm.logpdf(9, np.log(values), 3))
    assert_allclose((draws == values).mean(axis=0), exact, atol=0.04)


@pytest.mark.parametrize("entry", [{0, 1}, {1: 0.2, 5: 0.8}, range(2), (False, True), [1, 10, 20]])
def test_a_list_of_values_is_refused_with_the_way_to_write_it(entry):
    with pytest.raises(TypeError, match=r"'a' must be .*rv_discrete\(values="):
        model_of(entry)


def test_a_kde_is_refused_with_what_serves():
    with pytest.raises(TypeError, match=r"gaussian_kde.*rv_histogram"):
        model_of(stats.gaussian_kde([1, 2, 4]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("law", "simulate", "sd_at"),
    [
        ((-1e12, 1e12), add_noise, np.ones_like),
        (stats.loguniform(1e-30, 1e30), scale_noise, lambda theta: 0.1 * theta),
    ],
)
def test_a_vast_prior_gives_one_law(law, simulate, sd_at, seed):
    model = model_of(law, simulate)
    theta = np.sort(model.sample_prior(200, seed), axis=0)[5:-5]
    estimate = train(model, seed).estimate_many(theta)
    low, high = np.moveaxis(estimate.interval(), 2, 0)
    assert ((low < estimate.mean) & (estimate.mean < high)).all()
    for sd in (high - low) / 3.29, estimate.sample(2_000, 0).std(axis=1):
        assert_allclose(sd, estimate.sd, rtol=0.15)
    assert np.median(estimate.sd / sd_at(theta)) == pytest.approx(1, abs=0.1)


def test_a_mean_that_rests_on_a_far_tail_warns():
    with pytest.warns(UserWarning, match="a spans many decades"):
        train(model_of(stats.loguniform(1e-30, 1e30))).estimate([0.1])


@pytest.mark.parametrize(
    "learn",
    [
        train,
        lambda model: fm.fit(model, [2], n_simulations=200),
        lambda model: fm.from_simulations(np.arange(200), np.arange(200), prior=model.prior),
    ],
)
def test_a_prior_beyond_floating_point_is_named(learn):
    with pytest.raises(ValueError, match=r"prior of 'a' .* overflow"):
        learn(model_of(stats.invgamma(0.001, scale=0.001)))
    with pytest.raises(fm.SimulationWarning, match="prior of 'a' is so extreme"):
        learn(model_of(stats.gamma(0.001, scale=1000)))


def test_scipys_newer_normal_survives_pickling():
    law = stats.Normal(mu=1, sigma=2)
    model = model_of(law, lambda theta, rng: theta + law.mean())
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.sample_prior(5, 0), model.sample_prior(5, 0))
    assert copy.simulate(0, None) == 1


class Forgetful(stats.rv_continuous):
    shift = 0

    def _rvs(self, size, random_state):
        return self.shift + random_state.normal(size=size)

    def __reduce__(self):
        return Forgetful, ()


def test_a_prior_that_changes_on_its_way_to_a_worker_is_refused():
    law = Forgetful()
    law.shift = 1
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="'a' draws other values"):
        train(model_of(law), executor=pool)


@pytest.mark.parametrize("law", [stats.multivariate_normal(0, 1), stats.multivariate_t(0, 1, 5)])
def test_a_multivariate_law_of_one_dimension_can_be_refined(law):
    estimator = train(model_of(law, lambda theta, rng: rng.normal(theta, 0.01)))
    estimate = estimator.refine([0.3], n_simulations=1_000, random_state=0)
    assert_allclose([*estimate.mean, *estimate.sd], [0.3, 0.01], atol=0.002)
