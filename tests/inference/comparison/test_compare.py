import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import fastmeta as fm
from bench.accuracy import real_models

QUICK = {"n_simulations": 6000, "random_state": 0}
COUNTS = np.repeat([0, 1, 2, 3, 4], [13, 9, 4, 3, 1])


@pytest.fixture(scope="module")
def result():
    return fm.compare(real_models.count_models(30), COUNTS, **QUICK)


def test_counts_get_their_exact_probabilities(result):
    assert result.names == ("poisson", "geometric") and result.n_simulations <= 6000
    assert result.probability == pytest.approx(real_models.exact_counts(COUNTS), abs=0.12)
    assert result.confusion.sum(axis=1) == pytest.approx(1)
    assert (result.confusion.diagonal() > 0.65).all() and (result.fit_p_value > 0.05).all()
    assert result.statistics == "iid"  # The counts are sorted, which must not matter.
    assert "geometric" in str(result) and len(result.plot()) == 2


def test_the_prior_scales_the_odds_and_an_executor_changes_nothing(result):
    with ThreadPoolExecutor(2) as executor:
        prior = {"geometric": 3, "poisson": 1}
        other = fm.compare(
            real_models.count_models(30), COUNTS, prior=prior, executor=executor, **QUICK
        )
    assert np.divide(*other.probability) == pytest.approx(np.divide(*result.probability) / 3)
    assert np.array_equal(other.confusion, result.confusion)


def test_nested_regressions_on_the_observed_inputs():
    x, rng = np.linspace(-1.5, 1.5, 30), np.random.default_rng(0)
    data = x, rng.normal(1 + 0.3 * x, 0.8)
    found = fm.compare(real_models.regressions(30), data, n_simulations=9000, random_state=0)
    assert found.probability == pytest.approx(real_models.exact_regressions(data), abs=0.12)


def test_random_lengths_and_failures_count_as_evidence():
    def simulate(theta, rng):
        return rng.random(rng.poisson(theta[0]))

    def fragile(theta, rng):
        return np.nan if rng.random() < 0.5 else simulate(theta, rng)

    models = {
        "a": fm.Model(simulate, {"r": stats.expon(0, 2)}),
        "b": fm.Model(fragile, {"r": stats.expon(0, 20)}),
    }
    with pytest.warns(fm.SimulationWarning):
        found = fm.compare(models, [], **QUICK)
    assert found.probability[0] == pytest.approx((1 / 3) / (1 / 3 + 0.5 / 21), abs=0.04)


def test_it_warns_when_no_model_fits():
    with pytest.warns(fm.MisfitWarning, match="No model fits"):
        found = fm.compare(real_models.count_models(30), [0, 9] * 15, **QUICK)
    assert "no model fits" in str(found)


def test_it_warns_when_the_statistics_cannot_tell():
    typical = np.repeat([0, 1, 2, 3], [11, 11, 6, 2])
    models = real_models.count_models(30)
    with pytest.warns(fm.IdentifiabilityWarning, match="say little more"):
        fm.compare(
            {"a": models["poisson"], "b": models["poisson"]},
            typical,
            n_simulations=2000,
            random_state=0,
        )
    sums = {name: dataclasses.replace(model, statistics=np.sum) for name, model in models.items()}
    with pytest.warns(fm.IdentifiabilityWarning, match="yours lose evidence"):
        fm.compare(sums, COUNTS, **QUICK)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": [1, 2]}, "must be a dict"),
        ({"models": {"a": real_models.decay()}}, "2 to 24"),
        ({"models": {**real_models.count_models(30), "c": real_models.decay()}}, "'c' cannot have"),
        ({"prior": [1, -1]}, "weight of 0 or more"),
        ({"prior": {"poisson": 1}}, "lacks"),
        ({"n_simulations": 100}, "at least 600"),
    ],
)
def test_bad_calls_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fm.compare(**{"models": real_models.count_models(30), "data": COUNTS, **changes})
