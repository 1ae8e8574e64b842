"""Warnings come when an assumption is broken, and only on evidence."""

import numpy as np
import pytest
from numba import njit
from scipy import stats

import fastmeta as fm
from tests import models

TIMES, PAIR = np.arange(5.0), {"a": (-2, 2), "b": (-2, 2)}


def train(simulate, n=500, prior=None, **options):
    model = fm.Model(simulate, prior or {"a": (-2, 2)}, batched=True)
    return fm.train(model, n_simulations=n, random_state=0, **options)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda theta, rng: theta + rng.normal(size=5),
        lambda theta, rng: theta * TIMES + rng.normal(),
        lambda theta, rng: rng.normal(theta, 1, (len(theta), 5)) + rng.normal(size=5),
        lambda theta, rng: rng.poisson(np.exp(theta + stats.norm.rvs(size=5, random_state=rng))),
        njit(lambda theta, rng: theta + rng.normal(0, 1, 5)),
    ],
)
def test_noise_that_a_batch_shares_is_named(simulate):
    with pytest.raises(fm.SimulationWarning, match="share their noise"):
        train(simulate)
    with pytest.raises(fm.SimulationWarning, match="share their noise"):
        fm.fit(fm.Model(simulate, {"a": (-2, 2)}, batched=True), TIMES, n_simulations=100)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda theta, rng: [row + rng.normal(size=5) for row in theta],
        lambda theta, rng: np.random.default_rng(rng.integers(2**32)).normal(theta),
        lambda theta, rng: [
            own.normal(row) for row, own in zip(theta, rng.spawn(len(theta)), strict=True)
        ],
        lambda theta, rng: rng.random((len(theta), 2)) < (theta + 2) / 4,
        njit(lambda theta, rng: theta + rng.normal(0, 1, theta.shape)),
    ],
)
def test_noise_of_each_rows_own_passes(simulate):
    assert train(simulate).report().explained[0] > 0.2


def test_no_noise_is_not_taken_for_shared_noise():
    with pytest.warns(fm.SimulationWarning, match="has no noise"):
        train(lambda theta, rng: theta * TIMES)


def mixture(theta, rng):
    return rng.normal(np.where(rng.random((len(theta), 30)) < 0.5, theta[:, :1], theta[:, 1:]), 0.5)


def weak_scale(theta, rng):
    return rng.normal(theta[:, :1], np.exp(0.15 * theta[:, 1:]), (len(theta), 20))


@pytest.mark.parametrize(
    ("simulate", "n", "prior"),
    [
        (mixture, 3_000, PAIR),
        (lambda theta, rng: rng.normal(np.c_[theta.sum(1), theta.prod(1)], 0.1), 3_000, PAIR),
        (lambda theta, rng: rng.normal(np.cos(3 * theta), 0.3), 3_000, None),
        (weak_scale, 150, PAIR),
        (lambda theta, rng: rng.normal(theta, 2), 200, dict.fromkeys("abcdefghij", (-2, 2))),
    ],
)
def test_modes_and_few_simulations_are_no_sign_of_a_hidden_parameter(simulate, n, prior):
    assert train(simulate, n, prior).report().identified.all()


@pytest.mark.parametrize("combine", [np.sum, np.prod])
def test_a_hidden_combination_is_still_named(combine):
    with pytest.warns(fm.IdentifiabilityWarning, match="only a combination of a, b"):
        train(lambda theta, rng: rng.normal(combine(theta + 4, axis=1), 0.1)[:, None], 1_000, PAIR)


@pytest.fixture(scope="module")
def good():
    return models.simulate(models.normal(), 4_000)[1]


def test_as_many_misfits_as_chance_gives_pass(normal, good):
    assert 15 < np.count_nonzero(normal.estimate_many(good).fit_p_value < 0.01) < 65


def test_more_misfits_than_chance_warn(normal, good):
    worst = good[normal.estimate_many(good).fit_p_value < 0.01]
    with pytest.warns(fm.MisfitWarning, match="about 41 would be by chance"):
        normal.estimate_many(np.vstack([good, np.resize(worst, (100, 50))]))


@pytest.mark.parametrize("spoil", [lambda data: data + 30, lambda data: data * 100])
def test_one_data_set_far_beyond_the_simulations_warns(normal, good, spoil):
    with pytest.warns(fm.MisfitWarning, match=r"^1 of 4,001 data sets lie far .* \[4000\]"):
        normal.estimate_many(np.vstack([good, spoil(good[0])]))
