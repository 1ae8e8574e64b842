import pickle

import numpy as np
import pandas as pd
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from tests import models

UNIT = {"a": (0, 1)}


def fit(model, n=1000):
    return fm.train(model, n_simulations=n, random_state=0)


def both(function):
    """Parametrise over the plain and the compiled form of a function."""
    return pytest.mark.parametrize("simulate", [function, njit(function)], ids=["plain", "njit"])


@njit
def with_default(theta, rng, n=50):
    return rng.normal(theta[0], theta[1], n)


@njit
def as_list(theta, rng):
    return [rng.normal(theta[0], theta[1]) for _ in range(50)]


def overwriting(theta, rng):
    values = rng.normal(theta[0], theta[1], 50)
    theta[:] = 0
    return pd.Series(values)


@pytest.mark.parametrize("statistics", [models.mean_and_sd, lambda y: list(models.mean_and_sd(y))])
@pytest.mark.parametrize(
    "simulate", [models.normal_sample.py_func, with_default, as_list, overwriting]
)
def test_every_kind_of_function_gives_the_same_estimator(simulate, statistics):
    data = np.linspace(0, 3, 50)
    found = fit(fm.Model(simulate, models.NORMAL_PRIOR, statistics=statistics)).estimate(data)
    assert_allclose(found.interval(), fit(models.normal()).estimate(data).interval(), rtol=1e-6)


def test_a_batched_simulator():
    def simulate(theta, rng):
        return rng.normal(theta[:, :1], theta[:, 1:], (len(theta), 50))

    model = fm.Model(simulate, models.NORMAL_PRIOR, statistics=models.mean_and_sd, batched=True)
    assert fit(model, 3000).assess(random_state=0).error.max() < 0.25
    with pytest.raises(ValueError, match="leading axis"):
        fit(fm.Model(lambda theta, rng: rng.normal(size=50), UNIT, batched=True))


@both(lambda theta, rng, n: rng.normal(theta[0], 0.1, (n, 2)))
def test_a_sized_table(simulate):
    estimate = fit(fm.Model(simulate, UNIT, size=4, statistics="raw")).estimate(
        0.5 + 0.1 * np.eye(4, 2)
    )
    assert_allclose([estimate.mean[0], estimate.sd[0]], [0.525, 0.1 / 8**0.5], atol=0.012)


def test_whole_numbers_reach_the_statistics_as_integers():
    model = fm.Model(
        lambda theta, rng: rng.binomial(3, theta[0], 40),
        UNIT,
        statistics=lambda y: np.bincount(y, minlength=4),
    )
    assert_allclose(fit(model).estimate([0.0, 1, 1, 1, 2, 2, 2, 3] * 5).mean, 0.5, atol=0.03)


def test_columns_are_matched_by_name():
    def simulate(theta, rng):
        return pd.DataFrame({"u": rng.normal(theta[0], 0.1, 2), "v": rng.normal(size=2)})

    estimator, data = (
        fit(fm.Model(simulate, UNIT, statistics="raw"), 300),
        pd.DataFrame({"u": [0.3, 0.4], "v": [1, -1]}),
    )
    assert_array_equal(
        estimator.estimate(data[["v", "u"]]).mean, estimator.estimate(data.to_numpy()).mean
    )


def test_labelled_values_are_matched_by_name():
    model = fm.Model(
        lambda theta, rng: pd.Series(rng.normal(theta, 0.05), ["u", "v"]),
        dict.fromkeys("ab", (0, 1)),
    )
    theta, data = models.simulate(model, 500)
    elsewhere = fm.from_simulations(
        theta, pd.DataFrame(data, columns=["u", "v"]), prior=model.prior, random_state=0
    )
    row = pd.DataFrame({"v": [0.8], "u": [0.2]})
    for estimator in fit(model, 500), elsewhere:
        means = (
            estimator.estimate(row.iloc[0]).mean,
            estimator.estimate(row).mean,
            estimator.estimate_many(row).mean[0],
        )
        assert_allclose(means, [[0.2, 0.8]] * 3, atol=0.03)
        with pytest.raises(ValueError, match="labels"):
            estimator.estimate(pd.Series({"w": 0.8, "u": 0.2}))


def raises_by_chance(theta, rng):
    noise = rng.normal()
    if theta[0] > 0.9 and noise > 1:
        raise ArithmeticError(noise)
    return np.array([theta[0] + 0.1 * noise])


@both(raises_by_chance)
def test_an_error_carries_theta_and_replays(simulate):
    with pytest.raises(fm.SimulationError, match=r"raised at a=0\.9") as caught:
        fit(fm.Model(simulate, UNIT))
    for error in caught.value, caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.theta.shape == (1,)
        with pytest.raises(ArithmeticError) as again:
            error.replay()
        assert again.value.args == caught.value.__cause__.args


@both(raises_by_chance)
def test_skip_goes_on_and_counts(simulate):
    with pytest.warns(fm.SimulationWarning, match="of 3,000 simulations.*ArithmeticError"):
        estimator = fit(fm.Model(simulate, UNIT, on_error="skip"), 3000)
    assert 25 < estimator.n_failed < 75
    assert estimator.n_failed + estimator.n_simulations == 3000


def test_a_batched_error_is_narrowed_to_its_rows():
    def simulate(theta, rng):
        if (theta > 0.98).any():
            raise OverflowError
        return rng.normal(theta, 0.1)

    with pytest.raises(fm.SimulationError) as caught:
        fit(fm.Model(simulate, UNIT, batched=True))
    assert caught.value.theta.item() > 0.98
    with pytest.warns(fm.SimulationWarning):
        assert 5 < fit(fm.Model(simulate, UNIT, batched=True, on_error="skip")).n_failed < 40


@both(lambda y: np.array([y[0] + 1 // int(y[0] < 1.1)]))
def test_an_error_in_the_statistics(simulate):
    with pytest.raises(fm.SimulationError, match="statistics function raised") as caught:
        fit(fm.Model(models.noisy_theta, UNIT, statistics=simulate))
    with pytest.raises(ZeroDivisionError):
        caught.value.replay()


@both(
    lambda theta, rng: (
        rng.normal(theta[0], 0.1, 2) if theta[0] < 0.7 else np.full(1 + (theta[0] > 0.8), np.inf)
    )
)
def test_values_that_are_not_finite_are_dropped(simulate):
    with pytest.warns(fm.SimulationWarning, match="gave NaN or inf"):
        assert 250 < fit(fm.Model(simulate, UNIT)).n_failed < 350
    with pytest.raises(ValueError, match="Nearly all"):
        fit(fm.Model(simulate, {"a": (0.69, 1)}))
    with pytest.raises(ValueError, match="All of the first"):
        fit(fm.Model(simulate, {"a": (0.8, 1)}))


@both(lambda theta, rng: rng.normal(0, 1, (2, 3 + (theta[0] > 0.9))))
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_output_that_changes_shape(simulate, on_error):
    with pytest.raises(ValueError, match=r"changed shape at a=.*4"):
        fit(fm.Model(simulate, UNIT, on_error=on_error))
    with pytest.raises(ValueError, match="statistics changed shape"):
        fit(
            fm.Model(
                models.noisy_theta,
                UNIT,
                statistics=lambda y: np.ones(1 + (y[0] > 0.9)),
                on_error=on_error,
            )
        )


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "None"),
        (([1, 2], 3), "simulator's output must be a rectangular"),
        ("text", "real numbers"),
        (np.ones((2, 0, 2)), "Only its first axis"),
        ([], "empty in all"),
        (np.ones(3000), "limit is 2,000"),
    ],
)
def test_an_unusable_output(output, message):
    with pytest.raises(ValueError, match=message):
        fit(fm.Model(lambda theta, rng: output, UNIT, statistics="raw"))


def test_a_simulator_that_numba_cannot_compile():
    simulate = njit(lambda theta, rng: rng.dirichlet(theta))
    with pytest.raises(fm.SimulationError, match="remove @njit"):
        fit(fm.Model(simulate, UNIT, on_error="skip"))


def test_a_simulator_that_ignores_its_generator():
    own = np.random.default_rng(0)
    with pytest.warns(fm.SimulationWarning, match="does not use its rng"):
        fit(fm.Model(lambda theta, rng: own.normal(theta), UNIT))


def test_too_few_simulations():
    with pytest.raises(ValueError, match="50 statistics need at least 153"):
        fit(models.normal(statistics="raw"), 120)


def test_progress(capsys):
    fm.train(models.normal(), n_simulations=200, progress=True)
    assert "Simulating" in capsys.readouterr().err
    fm.train(models.normal(), n_simulations=200, progress=False)
    assert capsys.readouterr() == ("", "")
