"""An estimate brings its constraint to the next model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastmeta as fm
from fastmeta._inference.model.prior import Prior

BOX = {"a": (0, 1), "b": (0, 1), "c": (0, 1)}


def noisy(theta, rng):
    return rng.normal(theta, 0.2)


def estimate_of(prior, data, constraint=None):
    model = fm.Model(noisy, prior, constraint=constraint, batched=True)
    return fm.train(model, n_simulations=1000, random_state=0).estimate(data)


def draws(prior, **options):
    model = fm.Model(noisy, prior, **options)
    return dict(zip(model.names, model.sample_prior(4000, 0).T, strict=True))


@pytest.fixture(scope="module")
def first():
    model = fm.Model(noisy, BOX, constraint=lambda theta: theta[0] < theta[1], batched=True)
    return fm.fit(model, [0.55, 0.45, 0.5], n_simulations=1000, random_state=0)


@pytest.mark.parametrize(
    "prior_from",
    [
        lambda first: {("a", "b", "c"): first},
        lambda first: {"new": (2, 3), ("c", "b", "a"): first},
        lambda first: {"b": first, "new": (2, 3), "a": first},
        lambda first: {("b", "a"): first, "new": lambda a, b: stats.norm(0, b - a)},
    ],
)
def test_no_draw_breaks_the_constraint(first, prior_from):
    model = fm.Model(noisy, prior_from(first))
    theta = model.sample_prior(4000, 0)
    pair, expected = theta[:, [model.names.index(x) for x in "ab"]], first.sample(4000, 1)[:, :2]
    assert (pair[:, 0] < pair[:, 1]).all()
    assert stats.ks_2samp(np.diff(pair)[:, 0], np.diff(expected)[:, 0]).statistic < 0.05
    assert_array_equal(pickle.loads(pickle.dumps(model)).sample_prior(4000, 0), theta)


def test_a_loaded_estimate_joins_its_constraint_to_the_new_models(first, tmp_path):
    first.save(tmp_path / "first")
    prior = {("c", "b", "a"): fm.load(tmp_path / "first")}
    theta = draws(prior, constraint=lambda theta: theta[0] < 0.5)
    assert (theta["a"] < theta["b"]).all()
    assert theta["c"].max() < 0.5


def test_the_next_posterior_keeps_to_it_and_so_does_its_file(first, tmp_path):
    model = fm.Model(noisy, {("b", "a"): first}, batched=True)
    second = fm.fit(model, [0.3, 0.7], n_simulations=1000, random_state=0)
    second.save(tmp_path / "second")
    b, a = np.random.default_rng(0).random((2, 200_000))
    logs = stats.norm.logpdf([a, b, b, a], [[0.55], [0.45], [0.3], [0.7]], 0.2).sum(axis=0)
    mean = np.average([b, a], axis=1, weights=np.exp(logs) * (a < b))
    assert abs((second.mean - mean) / second.sd).max() < 0.25
    for each in second, fm.load(tmp_path / "second"), fm.load(tmp_path / "second", model):
        assert (np.diff(each.sample(2000, 0)) < 0).all()


def test_with_prior_keeps_to_it(first, tmp_path):
    free = fm.fit(fm.Model(noisy, BOX, batched=True), [0.5] * 3, n_simulations=1000, random_state=0)
    free.with_prior({("a", "b", "c"): first}).save(tmp_path / "file")
    a, b, _ = fm.load(tmp_path / "file").sample(4000, 0).T
    assert (a < b).all()


def test_bounds_that_move_are_a_constraint_too():
    first = estimate_of({"a": (0, 1), "b": lambda a: (a, 1.5)}, [0.5, 0.5])
    theta = draws({("b", "a"): first})
    assert (theta["a"] <= theta["b"]).all()


@pytest.mark.parametrize(
    ("prior", "constraint", "reach"),
    [
        (BOX, lambda theta: theta.sum() < 1, (0, 1)),
        ({("a", "b", "c"): stats.dirichlet([1, 1, 1])}, lambda theta: theta[2] < 0.2, (0.8, 1)),
    ],
)
def test_a_parameter_that_is_left_out_still_limits_the_others(prior, constraint, reach):
    first = estimate_of(prior, [0.5, 0.5, 0.0], constraint)
    sums = sum(draws({("a", "b"): first}).values())
    assert reach[0] <= sums.min()
    assert 0.99 < sums.max() <= reach[1]


def test_a_constraint_that_cannot_be_kept_brings_a_warning():
    support = Prior(BOX, lambda theta: abs(theta[0] - theta[2]) < 1e-3).support
    accepted = np.random.default_rng(0).random((500, 2))[:, [0, 1, 0]]
    with pytest.warns(fm.SimulationWarning, match="cannot be kept"):
        assert support.of([0, 1], accepted).constraint is None


def test_a_file_whose_prior_had_lost_the_constraint_opens_with_its_model(first, tmp_path):
    unconstrained = estimate_of({("a", "b", "c"): first.sample(1000, 0)}, [0.5, 0.5, 0.5])
    unconstrained.save(tmp_path / "older")
    model = fm.Model(noisy, {("a", "b", "c"): first}, batched=True)
    with pytest.warns(fm.SimulationWarning, match="does not simulate what"):
        assert_array_equal(fm.load(tmp_path / "older", model).mean, unconstrained.mean)
