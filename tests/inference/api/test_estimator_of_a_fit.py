from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from fastmeta._inference.amortised.other_laws.to_prior import _is_curved, _steps

DATA = np.linspace(-1, 2, 5)
MODEL = fm.Model(lambda theta, rng: rng.normal(theta), {"mean": fm.Vector((-20, 20), 5)})


@pytest.fixture(scope="module")
def estimate():
    return fm.fit(MODEL, DATA, n_simulations=5000, random_state=0)


def test_data_nearby_get_the_priors_posterior(estimate):
    nearby = np.random.default_rng(0).normal(DATA, 2**0.5, (500, 5))
    found = estimate.estimator.estimate_many(nearby)
    assert found.sd.mean() == pytest.approx(1, abs=0.04)
    assert np.sqrt(np.mean((found.mean - nearby) ** 2)) < 0.15


def test_whole_numbers_with_gaps_get_their_chances():
    values = np.array([0, 4, 5, 12])
    law = stats.rv_discrete(values=(values, [0.25] * 4))
    model = fm.Model(lambda theta, rng: rng.normal(theta, 2), {"k": law, "a": stats.norm(0, 10)})
    estimator = fm.fit(model, [3, 1], n_simulations=4000, random_state=0).estimator
    for x in 2, 3, 4:
        exact = stats.norm.pdf(x, values, 2)
        chances = (estimator.estimate([x, 1]).sample(4000, 0)[:, :1] == values).mean(axis=0)
        assert_allclose(chances, exact / exact.sum(), atol=0.1)


@pytest.mark.parametrize("progress", [True, False])
def test_its_fitting_follows_progress(estimate, progress, capsys):
    source = replace(estimate._result.source, progress=progress)
    assert replace(estimate, _result=estimate._result._replace(source=source)).estimator
    assert ("Fitting" in capsys.readouterr().err) == progress


@pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
def test_stored_simulations_are_counted():
    model, rng = fm.Model(MODEL.simulate, {"mean": (-3, 3)}), np.random.default_rng(0)
    table = (theta := rng.uniform(-3, 3, (300, 1))), rng.normal(theta)
    again = fm.fit(model, [0.5], n_simulations=0, simulations=table, random_state=0)
    assert again.n_simulations == 0 and "and 300 stored simulations" in str(again)
    more = fm.fit(model, [0.5], n_simulations=100, simulations=table, random_state=0)
    assert f"and {len(more.simulations)} simulations (100 new)" in str(more)


def test_the_steps_are_bayes_rule_for_a_gaussian():
    errors = np.random.default_rng(0).normal(size=(1000, 2)) @ [[0.5, 0.2], [0, 0.3]]
    errors -= errors.mean(axis=0)
    centre, slope, curvature = (
        np.array([1, -2]),
        np.array([0.3, 0.1]),
        np.array([[1, 0.2], [0.2, 2]]),
    )
    moved = centre + errors + _steps(centre + 0 * errors, errors, slope, curvature)
    precision = np.linalg.inv(np.cov(errors.T, bias=True))
    covariance = np.linalg.inv(precision - curvature)
    assert_allclose(np.cov(moved.T, bias=True), covariance)
    assert_allclose(moved.mean(axis=0), covariance @ (precision @ centre + slope))


def test_a_bent_ridge_is_not_moved_along_a_line():
    along, across = np.random.default_rng(0).normal(size=(2, 2000))
    straight, bent = np.c_[along, across], np.c_[along, (along**2 - 1 + across) / 3**0.5]
    assert _is_curved(bent, bent) and not _is_curved(straight, straight)
