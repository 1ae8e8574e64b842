import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmeta as fm
from tests import models

MODEL = fm.Model(models.noisy_theta, {"a": (-1, 1), "b": (-1, 1)}, statistics="raw")
DATA = [0.2, -0.3]


def sizes_of_rounds(estimate):
    return np.diff([0, *(each.n_simulations for each in estimate.history)])


def test_a_settled_posterior_gets_the_rest_of_the_budget_in_one_round():
    estimate = fm.fit(MODEL, DATA, n_simulations=10_000, random_state=0)
    sizes = sizes_of_rounds(estimate)
    assert sizes.sum() == estimate.n_simulations == 10_000
    assert sizes[-1] > 4_000
    assert sizes[:-1].sum() >= 2_500
    assert estimate.converged
    assert_allclose(estimate.mean, DATA, atol=0.01)
    assert_allclose(estimate.sd, 0.1, rtol=0.08)


def test_a_small_budget_keeps_all_its_rounds():
    sizes = sizes_of_rounds(fm.fit(MODEL, DATA, n_simulations=2_500, random_state=0))
    assert len(sizes) >= 5
    assert sizes.max() < 1.5 * 500


def test_rounds_go_on_while_there_is_doubt(monkeypatch):
    monkeypatch.setattr("fastmeta._inference.checks.convergence._MAX_SHIFT", 0)
    with pytest.warns(fm.ConvergenceWarning):
        sizes = sizes_of_rounds(fm.fit(MODEL, DATA, n_simulations=10_000, random_state=0))
    assert sizes.max() < 1.5 * 2_000
