import numpy as np
import pytest
from scipy import special, stats

import fastmeta as fm
from fastmeta._inference.comparison.tail_odds import _is_calibrated

# Where the simpler model wins, it does so with the data far out in its tail.
pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")
N = 50


def zero_or_vague(means, calls=None, **options):
    """Return the two models, data with these means, and the exact probability of the first."""
    shape, calls = (N, len(means)), [] if calls is None else calls
    noise = np.random.default_rng(0).normal(size=shape)

    def simulate(theta, rng):
        calls.append(1)
        return rng.normal(theta, 1, shape)

    models = {
        "zero": fm.Model(lambda _, rng: simulate(0, rng), {"unused": (0, 1)}, **options),
        "vague": fm.Model(simulate, {"mean": fm.Vector(stats.norm(0, 100), len(means))}, **options),
    }
    logs = [stats.norm.logpdf(means, 0, np.sqrt(1 / N + sd**2)).sum() for sd in (0, 100)]
    return models, noise - noise.mean(axis=0) + means, special.softmax(logs)[0]


def test_a_vague_mean_against_zero_within_the_budget():
    models, data, exact = zero_or_vague([0.58], calls := [])
    found = fm.compare(models, data, n_simulations=5000, random_state=0)
    assert exact == pytest.approx(0.136, abs=1e-3)
    assert found.probability[0] == pytest.approx(exact, abs=0.1)
    assert len(calls) == found.n_simulations <= 5000
    assert (found.confusion.diagonal() > 0.9).all()  # It is that of the whole priors.


def test_several_vague_means():
    models, data, exact = zero_or_vague([0.7, -0.5, 0.27])
    found = fm.compare(models, data, n_simulations=8000, random_state=0)
    assert 0.2 < exact < 0.8 and found.probability[0] == pytest.approx(exact, abs=0.1)


def test_a_users_statistics_reach_the_tail_too():
    models, data, exact = zero_or_vague([0.58], statistics=np.mean)
    found = fm.compare(models, data, n_simulations=8000, random_state=0)
    assert found.probability[0] == pytest.approx(exact, abs=0.1)


def test_a_single_count():
    models = {
        "known": fm.Model(lambda _, rng: rng.poisson(100), {"unused": (0, 1)}),
        "vague": fm.Model(lambda theta, rng: rng.poisson(theta[0]), {"r": stats.expon(0, 3000)}),
    }
    odds = stats.poisson.pmf(133, 100) / stats.geom.pmf(134, 1 / 3001)
    found = fm.compare(models, [133], n_simulations=12_000, random_state=0)
    assert found.probability[0] == pytest.approx(odds / (1 + odds), abs=0.1)


@pytest.mark.filterwarnings("ignore::fastmeta.SimulationWarning")
def test_a_constraint_and_failures_scale_a_narrowed_evidence():
    def fragile(theta, rng):
        return rng.normal(theta) * (np.nan if rng.random() < 0.25 else 1)

    prior = {"mean": stats.norm(0, 100)}
    models = {
        "positive": fm.Model(fragile, prior, constraint=lambda theta: theta[0] > 0),
        "any": fm.Model(lambda theta, rng: rng.normal(theta), prior),
    }
    found = fm.compare(models, [20.0], n_simulations=5000, random_state=0)
    assert found.probability[0] == pytest.approx(1.5 / 2.5, abs=0.05)


def test_a_budget_too_small_to_narrow_says_so():
    models, data, _ = zero_or_vague([0.58])
    with pytest.warns(fm.ConvergenceWarning, match="Few simulations of 'vague'"):
        fm.compare(models, data, n_simulations=800, random_state=0)


def test_odds_that_are_too_sure_fail_their_check():
    leads = np.random.default_rng(0).normal(2, 2, 2000)  # Of true odds, variance = 2 × mean.
    assert _is_calibrated(leads) and not _is_calibrated(2 * leads)
