import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmeta as fm

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastmeta.ConvergenceWarning", "ignore::fastmeta.MultimodalWarning"
)
PRIOR, TIMES = {"start": (1, 10), "rate": (0.1, 2)}, np.linspace(0, 3, 4)
CAUSES = "seeds a generator of its own: then draw.*has no noise: then add"


def curve(theta, rng=None):
    return theta[0] * np.exp(-theta[1] * TIMES)


def fit(simulate, data, prior=PRIOR, n=300):
    return fm.fit(fm.Model(simulate, prior), data, n_simulations=n, random_state=0)


EXACT = curve([5, 0.7])


@pytest.mark.parametrize(
    "simulate",
    [
        lambda theta, rng: rng.normal(curve(theta), 0),
        lambda theta, rng: np.random.default_rng(1).normal(curve(theta), 0.1),
    ],
)
def test_no_noise_and_data_that_it_cannot_give_is_an_error(simulate):
    with pytest.raises(ValueError, match=f"none of its simulations reproduces.*{CAUSES}") as caught:
        fit(simulate, np.random.default_rng(0).normal(EXACT, 0.1))
    assert len(caught.value.simulations) > 50


def test_a_long_curve_is_stopped_before_its_rounds_reach_the_last_bit():
    def simulate(theta, rng):
        return theta[0] * np.exp(-theta[1] * np.linspace(0, 3, 12))

    with pytest.raises(ValueError, match=CAUSES):
        fit(simulate, np.random.default_rng(5).normal(simulate([5, 0.7], None), 0.05))


@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")  # It sees the rounding.
def test_no_noise_and_data_that_it_gives_is_a_warning():
    with pytest.warns(fm.SimulationWarning, match=CAUSES):
        assert_allclose(fit(curve, EXACT.astype(np.float32)).mean, [5, 0.7], rtol=1e-3)


def test_tiny_noise_and_counts_that_often_repeat_are_not_taken_for_none():
    tiny = fit(lambda theta, rng: rng.normal(theta, 1e-9), [0.5], {"a": (0, 1)}, 200)
    assert tiny.mean[0] == pytest.approx(0.5, abs=1e-6)
    rare = fit(lambda theta, rng: rng.poisson(theta[0], 2), [0, 0], {"rate": (0, 0.01)}, 100)
    assert rare.mean[0] == pytest.approx(0.005, abs=0.001)
