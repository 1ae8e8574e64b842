import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from tests import models

THETA, DATA = models.simulate(models.normal(), 2_000)
OBSERVED = np.arange(50) % 5


def fit(theta=THETA, data=DATA, **options):
    return fm.from_simulations(
        theta,
        data,
        prior=models.NORMAL_PRIOR,
        statistics=models.mean_and_sd,
        random_state=0,
        **options,
    )


def test_sorted_rows_are_as_good_as_training(normal):
    order = THETA[:, 0].argsort()
    assert_allclose(
        fit(THETA[order], DATA[order]).estimate(OBSERVED).interval(),
        normal.estimate(OBSERVED).interval(),
        atol=0.1,
    )


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"run": np.arange(2_000), "sigma": THETA[:, 1], "mu": THETA[:, 0]})
    assert models.bits(fit(frame, list(DATA)).estimate(OBSERVED)) == models.bits(
        fit().estimate(OBSERVED)
    )


def test_there_is_no_model_to_simulate():
    for call in fit().assess, lambda: fit().refine(OBSERVED):
        with pytest.raises(ValueError, match="has no model"):
            call()


def test_what_is_left_out_is_reported():
    with pytest.warns(fm.SimulationWarning, match="10 of 2,000"):
        assert fit(data=np.vstack([DATA[:10] * np.nan, DATA[10:]])).n_failed == 10
    with pytest.warns(fm.SimulationWarning, match="break the constraint"):
        assert fit(constraint=lambda theta: theta[0] > 0).n_simulations == (THETA[:, 0] > 0).sum()
    with pytest.warns(
        fm.SimulationWarning, match=r"too sparse to make up \d+% of it, as around mu=-"
    ):
        fit(THETA[THETA[:, 0] > 0], DATA[THETA[:, 0] > 0])


@pytest.mark.parametrize(
    ("theta", "data", "message"),
    [
        (THETA[:, ::-1], DATA, "sigma in theta lie outside"),
        (THETA[:, :1], DATA, "shape"),
        (THETA * np.nan, DATA, "finite"),
        (THETA, DATA[:5], "2,000 rows, but data has 5"),
        (THETA[:20], DATA[:20], "Too few"),
        (THETA, DATA * np.nan, "All simulations failed"),
    ],
)
def test_bad_tables(theta, data, message):
    with pytest.raises(ValueError, match=message):
        fit(theta, data)


GAUSSIAN = {"a": stats.norm(), "b": stats.norm()}
N = 20_000
GRID = np.stack(np.meshgrid(*[np.linspace(-4, 4, 141)] * 2), axis=2).reshape(-1, 2)
DESIGNS = {
    "shifted": lambda rng: rng.normal([0.4, -0.3], 1, (N, 2)),
    "correlated": lambda rng: rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], N),
    "wide": lambda rng: rng.normal(0, 1.7, (N, 2)),
    "grid": lambda rng: GRID,
    "latin": lambda rng: 8 * stats.qmc.LatinHypercube(2, seed=rng).random(N) - 4,
}


def from_design(draw, prior=GAUSSIAN, **options):
    theta = draw(rng := np.random.default_rng(0))
    return fm.from_simulations(theta, rng.normal(theta), prior=prior, random_state=0, **options)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_that_covers_the_prior_gives_the_priors_posterior(design):
    estimate = from_design(DESIGNS[design]).estimate([1.5, -1.5])
    assert_allclose(estimate.mean, [0.75, -0.75], atol=0.15 * 0.5**0.5)
    assert_allclose(estimate.sd, 0.5**0.5, rtol=0.1)


def test_true_draws_are_all_kept():
    assert from_design(lambda rng: rng.normal(size=(N, 2))).n_simulations == N


def test_a_design_that_leaves_corners_bare_says_where():
    with pytest.warns(fm.SimulationWarning, match="too sparse") as caught:
        from_design(lambda rng: rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], N))
    a, b = map(float, re.search(r"a=(\S+), b=(\S+)\. ", str(caught[0].message)).groups())
    assert abs(a - b) > 3 * 0.2**0.5  # The design's sd of the difference.


def test_a_prior_narrower_than_the_design():
    prior = {"a": (0, 3), "b": (-3, 3)}
    estimator = from_design(lambda rng: rng.uniform(-3, 3, (N, 2)), prior, method="density")
    exact, estimate = stats.truncnorm(0, 3), estimator.estimate([0, 0])
    assert estimate.mean[0] == pytest.approx(exact.mean(), abs=0.15 * exact.std())
    assert estimate.sd[0] == pytest.approx(exact.std(), rel=0.1)
