import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmeta import tls
from tests.tls import naive

SAMPLES = naive.density_grid(300)


def train(samples=SAMPLES, **options):
    return tls.train_trials(samples, **{"n_neurons": 20, "size": 20, "random_state": 0, **options})


def test_each_net_stops_at_its_own_target_and_misses_are_counted():
    targets = np.linspace(0.002, 0.02, 300)
    with pytest.warns(tls.UnreachedTargetWarning, match="of 300 nets"):
        trials = train(target_error=targets)
    trained = trials.reached & (trials.n_updates > 0)
    assert_allclose(trials.training_error[trained], targets[trained], rtol=0.1)
    assert_array_equal(trials.n_updates[~trials.reached], 200 * 20)
    assert_allclose(trials.error, tls.error_table(trials.nets, SAMPLES).mean(axis=1))
    assert f"Another {(~trials.reached).sum()} did not" in repr(trials)


def test_a_conscience_rescues_a_bad_start():
    options = {"prior": np.full((40, 20), 0.99), "size": 200, "max_epochs": 50}
    assert train(conscience=True, **options).error.mean() < 0.7 * train(**options).error.mean()


def test_fewer_samples_than_neurons_and_constant_columns():
    samples = np.column_stack([SAMPLES, np.ones(300)])
    trials = train(samples, size=1, n_trials=50)
    assert trials.training_error.max() < 1e-4 < trials.error.min()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_error": 1e-9, "n_trials": 10}, "No net reached"),
        ({"target_error": [0.1, 0.2], "n_trials": 3}, "for 3 trials"),
        ({"target_error": -1}, "must be positive"),
        ({"learning_rate": 2}, "at most 1"),
        ({"n_trials": 10**9}, "the limit is"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        train(**options)


def test_a_prior_whose_parameters_broadcast_is_refused():
    options = {"n_neurons": 3, "prior": stats.uniform([0, 0.1, 0.2], 0.5)}
    samples = np.linspace(0, 1, 30)
    with pytest.raises(ValueError, match="prior gives weights of shape"):
        tls.train_trials(samples, size=9, **options)
    with pytest.raises(ValueError, match="prior gives weights of shape"):
        tls.predict(samples, target_error=0.1, sizes=[3], method="quenched", **options)


def test_a_domain_is_matched_by_name_and_newer_scipy_priors_serve():
    samples = pd.DataFrame(np.random.default_rng(0).random((50, 2)) * [1, 5], columns=["a", "b"])

    def nets(**options):
        return tls.train_trials(
            samples, n_neurons=2, size=5, n_trials=3, random_state=0, **options
        ).nets

    assert_array_equal(nets(domain=(0, pd.Series({"b": 9, "a": 6}))), nets(domain=(0, [6, 9])))
    assert_array_equal(nets(prior=stats.Uniform(a=0, b=1)), nets(prior=stats.uniform()))
