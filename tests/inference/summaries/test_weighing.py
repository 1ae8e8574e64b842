"""The held-out rule, on normal data whose right powers and weights are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmeta._inference.summaries.weighing import Trial, earned_trust, groups_of, is_biased, weigh


def setting(n=600, q=3):
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 3, (n, q))
    groups = groups_of(theta, rng)
    return rng, theta, Trial(groups, np.ones(groups.shape, bool)).rivals


def table(data, theta, rivals, sd=1.0):
    return -np.square((data[rivals[:, :1]] - theta[rivals]) / sd).sum(axis=2) / 2


@pytest.mark.parametrize(
    ("true_sd", "power"), [(0.5, 1.0), (1.0, 1.0), (1.5, 1 / 1.5**2), (5, 0.04)]
)
def test_the_power_undoes_overconfidence_and_never_sharpens(true_sd, power):
    rng, theta, rivals = setting()
    found = earned_trust(table(rng.normal(theta, true_sd), theta, rivals))
    assert found == pytest.approx(power, rel=0.2)


def test_a_few_simulations_seldom_blunt_a_right_likelihood():
    rng, theta, rivals = setting(60)
    trusts = [earned_trust(table(rng.normal(theta), theta, rivals)) for _ in range(100)]
    assert np.mean(np.less(trusts, 1)) <= 0.03


def test_one_fluke_among_distant_rivals_leaves_it_alone():
    rng, theta, rivals = setting(q=30)
    data, (own, other) = rng.normal(theta), rivals[0, :2]
    data[own] = 0.49 * theta[own] + 0.51 * theta[other]
    assert earned_trust(table(data, theta, rivals)) == 1.0


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_likelihood_that_has_lost_information_gets_no_share(order):
    rng, theta, rivals = setting()
    data = rng.normal(theta)
    tables = table(data, theta, rivals), table(rng.normal(data, 3), theta, rivals, 10**0.5)
    assert_allclose(weigh([tables[i] for i in order])[0][order], [1, 0])


def test_two_noisy_copies_share_equally():
    rng, theta, rivals = setting()
    data = rng.normal(theta)
    shares, _ = weigh([table(rng.normal(data, 0.6), theta, rivals, 1.36**0.5) for _ in range(2)])
    assert_allclose(shares, 0.5)


@pytest.mark.parametrize(("shift", "expected"), [(0.0, False), (0.4, True)])
def test_a_bias_is_seen(shift, expected):
    rng, theta, rivals = setting()
    assert is_biased(table(rng.normal(theta + shift), theta, rivals), theta[rivals]) is expected
