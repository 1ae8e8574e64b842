import dataclasses
import pickle

import numpy as np
import pytest
from scipy import stats

import fastmeta as fm
from tests import models


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({}, "empty"),
        ({"a": (1, 1)}, "'a' is empty"),
        ({"a": (2, 1)}, "'a' is reversed"),
        ({"a": (0, np.inf)}, "finite"),
        ({"a": (0, np.nan)}, "finite"),
        ({"a": 3}, "low, high"),
        ({"a": stats.poisson(2, loc=0.5)}, "whole numbers"),
        ({"a": stats.gamma}, "needs its parameters"),
        ({"a": stats.norm(0, -1)}, "invalid parameters"),
        ({"a": stats.norm([0, 1])}, "one distribution"),
        ({("a", "b"): (0, 1)}, "multivariate"),
        ({("a", "b"): stats.multivariate_normal(np.zeros(3))}, "3 dimensions, but 2 names"),
        ({("a", "b"): stats.multinomial(3, [0.5, 0.5])}, "support is not known"),
        ({"a": (0, 1), ("a", "b"): stats.multivariate_normal([0, 0])}, "twice"),
        ([(0, 1)], "dict"),
    ],
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fm.Model(models.noisy_theta, prior)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": "octiles"}, "statistics"),
        ({"on_error": "ignore"}, "on_error"),
        ({"size": 10}, r"simulate\(theta, rng, n\)"),
        ({"size": (10, 5)}, "at least 10"),
        ({"size": (5, 10), "batched": True}, "batched"),
        ({"inputs": lambda rng, n: None}, "needs size"),
        ({"constraint": True}, "constraint"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        models.normal(**options)


def test_a_constraint_must_be_possible_and_give_a_verdict():
    with pytest.raises(ValueError, match="constraint accepted 0 of"):
        fm.train(models.normal(constraint=lambda theta: theta[0] > 9))
    with pytest.raises(TypeError, match="True or False"):
        fm.train(models.normal(constraint=lambda theta: theta > 0))


def test_a_model_is_immutable_and_pickles_with_lambdas():
    prior = {"a": (0, 1)}
    model = fm.Model(lambda theta, rng: theta, prior, constraint=lambda theta: theta[0] < 0.5)
    prior["b"] = (0, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.batched = True
    with pytest.raises(TypeError):
        model.prior["b"] = (0, 1)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.names == ("a",)
    assert copy.sample_prior(100, 0).max() < 0.5


@pytest.mark.skipif(not hasattr(stats, "truncate"), reason="needs SciPy 1.15")
def test_scipys_newer_distributions():
    model = fm.Model(models.noisy_theta, {"a": stats.truncate(stats.Normal(), 0, 2)})
    estimate = fm.train(model, n_simulations=1_000, random_state=0).refine(
        [1], n_simulations=2_000, random_state=0
    )
    assert estimate.sd[0] == pytest.approx(0.1, rel=0.2)
