"""A parameter that stays at its prior is a doubt, until there are enough simulations."""

import numpy as np
import pytest

import fastmeta as fm
from fastmeta._inference.checks.unchanged import left_at_prior


def fit(n_simulations):
    model = fm.Model(lambda theta, rng: rng.normal(theta[0], 0.1), {"a": (0, 1), "idle": (0, 1)})
    return fm.fit(model, 0.5, n_simulations=n_simulations, random_state=0)


def test_few_simulations_cannot_show_that_the_data_say_nothing():
    with pytest.warns(fm.ConvergenceWarning, match=": idle stayed at the prior"):
        assert not fit(1_500).converged


def test_many_can():
    estimate = fit(3_000)
    assert estimate.converged
    assert estimate.sd[1] == pytest.approx(np.sqrt(1 / 12), rel=0.1)


def test_a_shift_or_a_narrowing_is_a_change():
    new, old = np.random.default_rng(0).standard_normal((2, 4_000, 3))
    assert left_at_prior(new * [1, 1, 0.8] + [0, 0.4, 0], old).tolist() == [True, False, False]
