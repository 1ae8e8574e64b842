"""The power of a likelihood, where the right one is known: the claimed variance over the true."""

import numpy as np
import pytest

from fastmeta._inference.fitting.trust import earned_trust


def trust(n, true_sd):
    rng = np.random.default_rng(0)
    means = rng.normal(0, 3, (n, 3))
    return earned_trust([], means, rng.normal(0, true_sd, (n, 3)), -means)


@pytest.mark.parametrize(("true_sd", "power"), [(0.5, 1.0), (1.0, 1.0), (1.5, 1 / 1.5**2)])
def test_the_power_undoes_overconfidence_and_never_sharpens(true_sd, power):
    assert trust(500, true_sd) == pytest.approx(power, rel=0.2)


def test_a_few_simulations_leave_the_likelihood_alone():
    assert trust(60, 1.5) == 1.0


def test_one_fluke_among_distant_rivals_leaves_it_alone():
    rng = np.random.default_rng(0)
    means, residuals = rng.normal(0, 3, (500, 30)), rng.normal(size=(500, 30))
    residuals[0] = 0.51 * (means[1] - means[0])
    assert earned_trust([], means, residuals, -means) == 1.0
