"""Sizes far past real use are refused before any work."""

import numpy as np
import pytest

import fastmeta as fm
from tests import models

POINTS, HUGE = np.random.default_rng(0).random((100, 2)), 10**14


@pytest.mark.parametrize(
    "call",
    [
        lambda _: fm.tls.predict(POINTS, n_neurons=10**8, target_error=0.1, sizes=[5]),
        lambda _: fm.tls.train_trials(POINTS, n_neurons=100_001, size=5, n_trials=1),
        lambda _: fm.CompetitiveNet(HUGE, init="uniform").fit(POINTS),
        lambda _: fm.forecast(fm.CompetitiveNet(2), POINTS, n_repeats=HUGE),
        lambda _: fm.Model(lambda theta, rng, n: 0, models.NORMAL_PRIOR, size=HUGE),
        lambda estimator: estimator.model.sample_prior(HUGE),
        lambda estimator: estimator.assess(n_simulations=HUGE),
        lambda estimator: estimator.refine(POINTS[:50, 0], n_simulations=HUGE),
    ],
)
def test_a_refusal_names_the_limit(normal, call):
    with pytest.raises(ValueError, match=r"the limit is 100,000|GB of memory"):
        call(normal)
