import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from tests import models

DATA = np.array([1.0, -0.5])
every_way = pytest.mark.parametrize("way", ["fit", "local", "density"])
PRIORS = {
    "normal": {"a": stats.norm(0, 2), "b": stats.norm(0, 2)},
    "box": {"a": (0, 5), "b": (-5, 5)},
}


def simulate(theta, rng):
    return rng.normal(theta, 0.5)


@functools.cache
def estimate_by(way, prior="normal"):
    model = fm.Model(simulate, PRIORS[prior], batched=True)
    if way == "fit":
        return fm.fit(model, DATA, n_simulations=3_000, random_state=0)
    return fm.train(model, n_simulations=20_000, method=way, random_state=0).estimate(DATA)


def exact(centre, sd, data=DATA):
    precision = 4 + np.power(sd, -2.0)
    return stats.norm((4 * data + np.divide(centre, np.square(sd))) / precision, precision**-0.5)


def normal_prior(centre, sd):
    return {"b": stats.norm(centre[1], sd[1]), "a": stats.norm(centre[0], sd[0])}


@every_way
@pytest.mark.parametrize(
    ("centre", "sd"), [((0, 0), (1, 1)), ((1.3, -1), (0.02, 0.05)), ((1, 0), (5, 5))]
)
def test_gaussian_priors(way, centre, sd):
    estimate, law = estimate_by(way).with_prior(normal_prior(centre, sd)), exact(centre, sd)
    assert np.abs((estimate.mean - law.mean()) / law.std()).max() < 0.15
    assert_allclose(estimate.sd, law.std(), rtol=0.1)
    assert estimate.log_prob(law.mean()) == pytest.approx(law.logpdf(law.mean()).sum(), abs=0.2)
    assert len(np.unique(estimate.sample(1_000, 0), axis=0)) == 1_000
    assert estimate.n_simulations == 0


@every_way
def test_a_box_cuts_the_posterior(way):
    estimate = estimate_by(way).with_prior({"a": (1, 4), "b": (-4, 4)})
    law = stats.halfnorm(1, 0.5)
    assert estimate.mean[0] == pytest.approx(law.mean(), abs=0.15 * law.std())
    assert estimate.sample(1_000, 0)[:, 0].min() >= 1
    assert estimate.log_prob([0.99, 0]) == -np.inf


@every_way
def test_where_the_simulations_do_not_reach(way):
    with pytest.warns(fm.SimulationWarning, match="edge of the simulations"):
        estimate_by(way).with_prior(normal_prior((9, 0), (0.3, 1)))
    with pytest.raises(ValueError, match="no simulation reaches"):
        estimate_by(way, "box").with_prior(normal_prior((-9, 0), (1, 1)))
    with pytest.warns(fm.SimulationWarning) as caught:
        estimate_by(way, "box").with_prior(normal_prior((-0.3, 0), (0.5, 1)))
    assert ["old one had no mass" in str(each.message) for each in caught] == [True, False]


@every_way
def test_saving_and_changing_again(way, tmp_path):
    prior = normal_prior((0, 0), (1, 1))
    estimate_by(way).save(tmp_path / "old")
    estimate = fm.load(tmp_path / "old").with_prior(prior)
    assert models.bits(estimate) == models.bits(estimate_by(way).with_prior(prior))
    estimate.save(tmp_path / "new")
    assert models.bits(fm.load(tmp_path / "new")) == models.bits(estimate)
    assert_allclose(estimate.with_prior(PRIORS["normal"]).mean, estimate_by(way).mean, atol=0.04)


def test_many_data_sets_and_the_new_estimator():
    datasets, prior = np.array([DATA, -DATA, 0 * DATA]), normal_prior((0, 0), (1, 1))
    many = estimate_by("local").estimator.estimate_many(datasets).with_prior(prior)
    assert_allclose(many.mean, exact(0, 1, datasets).mean(), atol=0.07)
    assert_allclose(many.estimator.estimate(-DATA).interval(), many.interval()[1])
    assert many.estimator.model.prior["a"].std() == 1
    assert many.sample(5, 0).shape == (3, 5, 2)


@pytest.mark.parametrize(
    ("prior", "message"),
    [({"a": (0, 1)}, "must name"), ({"a": stats.poisson(2), "b": (0, 1)}, "a must be of the old")],
)
def test_priors_that_cannot_serve(prior, message):
    with pytest.raises(ValueError, match=message):
        estimate_by("local").with_prior(prior)


def test_a_law_with_no_density_still_saves_and_pickles(tmp_path):
    class OnlyDraws(stats.rv_continuous):
        def _rvs(self, size=None, random_state=None):
            return random_state.normal(size=size)

    model = fm.Model(simulate, {"a": OnlyDraws()(), "b": (0, 1)}, batched=True)
    estimator = pickle.loads(pickle.dumps(fm.train(model, n_simulations=1_000, random_state=0)))
    estimator.save(tmp_path / "file")
    with pytest.raises(ValueError, match="needs the density of the old prior"):
        estimator.estimate(DATA).with_prior(PRIORS["box"])
