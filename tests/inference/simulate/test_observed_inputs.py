"""Simulating for a supervised data set whose length is not one of the model's."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import fastmeta as fm

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")


def line(theta, rng, x):
    if len(x) > 50:
        raise IndexError("The model allows 50 rows.")
    return theta[0] * x + 0.1 * rng.standard_normal(len(x))


def normal_inputs(rng, n):
    return rng.standard_normal(n)


@pytest.fixture(scope="module", params=[njit, lambda function: function], ids=["njit", "plain"])
def estimator(request):
    simulate, inputs = map(request.param, (line, normal_inputs))
    model = fm.Model(simulate, {"slope": (-2, 2)}, inputs=inputs, size=(20, 50))
    return fm.train(model, n_simulations=2_000, random_state=0)


def pair(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    return x, 0.7 * x + 0.1 * rng.standard_normal(n)


@pytest.mark.parametrize("n", [12, 30, 500])
def test_the_rounds_are_conditioned_on_the_observed_inputs(estimator, n):
    x, t = pair(n)
    sd, options = 0.1 / np.sqrt(x @ x), {"n_simulations": 2_000, "random_state": 0}
    refined, fitted = (
        estimator.refine((x, t), **options),
        fm.fit(estimator.model, (x, t), **options),
    )
    for estimate in refined, fitted:
        assert_allclose(estimate.mean, x @ t / (x @ x), atol=0.2 * sd)
        assert_allclose(estimate.sd, sd, rtol=0.15)
        assert_allclose(estimate.estimator.assess(random_state=0).coverage, 0.9, atol=0.07)


def test_a_refined_estimator_serves_other_inputs(estimator):
    refined = estimator.refine(pair(30), n_simulations=2_000, random_state=0).estimator
    x, t = (values[30:] for values in pair(60))
    estimate = refined.estimate((x, t))
    assert estimate.fit_p_value > 0.01
    assert_allclose(estimate.mean, x @ t / (x @ x), atol=0.03)


@pytest.mark.parametrize("n", [7, 30, 120])
def test_plot_fit_simulates_on_every_observed_input(estimator, n):
    x, t = pair(n)
    estimate = estimator.refine((x, t), n_rounds=1, n_simulations=300, random_state=0)
    (ax,) = estimate.plot_fit((x, t))
    assert_allclose(ax.lines[0].get_ydata(), estimate.mean * x, atol=0.1)
    plt.close(ax.figure)


def test_compiled_inputs_that_raise_are_skipped():
    @njit
    def fragile(rng, n):
        if 0.6 < rng.random() < 0.7:
            raise ValueError("A bad design.")
        return rng.standard_normal(n)

    model = fm.Model(njit(line), {"slope": (-2, 2)}, inputs=fragile, size=20, on_error="skip")
    with pytest.warns(fm.SimulationWarning, match="A bad design"):
        assert 70 < fm.train(model, n_simulations=1_000, random_state=0).n_failed < 130
