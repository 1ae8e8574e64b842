import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from bench.accuracy.influenza import EXACT_MEAN, EXACT_SD
from bench.calibration.refinement import count_data_again, coverage
from bench.tasks import cheap_model
from tests import models
from tests.release import cases


# The real counts stray from the curve in runs, which puts their p-value near the level of a misfit.
@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")
def test_influenza_matches_the_exact_posterior():
    estimator = fm.train(fm.examples.influenza(), random_state=0)
    before = models.bits(estimator.estimate(fm.examples.INFLUENZA_COUNTS))
    estimate = estimator.refine(fm.examples.INFLUENZA_COUNTS, random_state=0)
    assert np.all(np.abs(estimate.mean - EXACT_MEAN) < 0.35 * EXACT_SD)
    assert np.all(np.abs(np.log(estimate.sd / EXACT_SD)) < np.log(1.3))
    assert estimate.converged is True
    assert models.bits(estimator.estimate(fm.examples.INFLUENZA_COUNTS)) == before
    quick = estimate.estimator.estimate(fm.examples.INFLUENZA_COUNTS)
    assert np.all(np.abs(quick.mean - EXACT_MEAN) < 0.35 * EXACT_SD)
    assert np.all(np.abs(np.log(quick.sd / EXACT_SD)) < np.log(1.3))
    assert_allclose(estimate.estimator.assess(random_state=0).coverage, 0.9, atol=0.03)


@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")
def test_coverage_holds_unlike_reusing_the_posterior():
    estimator = fm.train(cheap_model(), n_simulations=2_000, random_state=0)
    theta, datasets = models.simulate(estimator.model, 100)
    refined = [
        estimator.refine(data, n_rounds=2, n_simulations=500, random_state=i)
        for i, data in enumerate(datasets)
    ]
    wrong = [count_data_again(estimator, data, i) for i, data in enumerate(datasets[:30])]
    assert 0.85 < coverage(theta, refined).mean() < 0.95
    assert coverage(theta[:30], wrong).mean() < 0.75


def test_the_prior_keeps_its_weight():
    model = fm.Model(models.noisy_theta, {"a": stats.norm(0, 0.1), "b": stats.norm(0, 1000)})
    estimate = fm.train(model, n_simulations=5_000, random_state=0).refine(
        [0.2, 1500], random_state=0
    )
    assert_allclose(estimate.mean, [0.1, 1500], atol=0.02)
    assert_allclose(estimate.sd, [0.1 / 2**0.5, 0.1], rtol=0.12)


@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")  # As for the real counts above.
def test_converged_needs_evidence():
    model, counts = fm.examples.influenza(), fm.examples.INFLUENZA_COUNTS
    estimator = fm.train(model, n_simulations=500, random_state=0)
    estimate = estimator.refine(counts, n_simulations=500, random_state=0)
    assert estimate.converged
    assert estimate.n_simulations == 500 * len(estimate.history) >= 1_000
    assert np.all(estimate.sd < 1.5 * EXACT_SD)
    with pytest.warns(fm.ConvergenceWarning, match="after 100 simulations.*Call fit again"):
        assert fm.fit(model, counts, n_simulations=100, random_state=0).converged is False


def test_a_refined_estimator_serves_only_the_observed_length():
    model = fm.Model(cases.sample, cases.SIZED.prior, size=(10, 60), statistics=cases.mean_and_sd)
    estimator, options = fm.train(model, n_simulations=2_000, random_state=0), {"random_state": 0}
    for solve in estimator.refine, functools.partial(fm.fit, model):
        refined = solve(cases.SAMPLE, n_simulations=1_000, **options).estimator
        assert len(refined.assess(n_simulations=50, size=25, **options).theta) == 50
        with pytest.raises(ValueError, match="refined for 25 rows"):
            refined.assess(size=40)
        with pytest.raises(ValueError, match="refined for one data set"):
            refined.sample_size({"mu": 0.2})


def test_a_simulator_with_no_noise():
    model = fm.Model(lambda theta, rng: np.exp(theta), {"a": (0, 5)})
    with pytest.warns(fm.SimulationWarning, match="seeds a generator.*has no noise"):
        estimator = fm.train(model, n_simulations=500, random_state=0)
    with pytest.warns(fm.SimulationWarning, match="has no noise"):
        refined = estimator.refine([10], n_simulations=500, random_state=0)
    early = estimator.refine([10], n_rounds=1, n_simulations=500, random_state=0)
    assert (early.converged, len(early.history)) == (False, 1)
    assert "not converged" in str(early)
    assert_allclose(refined.mean, np.log(10), rtol=1e-7)
