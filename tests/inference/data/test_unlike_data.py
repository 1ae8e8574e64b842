"""Observed values and lengths that no simulation had, and rows with NaN in named data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from fastmeta._inference.simulate.first_bank import probe_for
from fastmeta._inference.summaries.fixed.observed import read_with_gaps
from tests.models import bits

pytestmark = pytest.mark.filterwarnings("ignore:The data are unlike", "ignore:.*far beyond")

RATE = {"rate": (1, 9)}
COUNTS = np.random.default_rng(0).poisson(3, 30).astype(float)


def poisson(theta, rng):
    return rng.poisson(theta[0], 30).astype(float)


def with_value(value):
    return np.where(np.arange(30) == 7, value, COUNTS)


def read_as_fit_does(model, data):
    return read_with_gaps(data, probe_for(model, data, 500).layout, None)


@pytest.mark.parametrize("value", [-1, 2.5])
def test_a_value_that_is_no_count_is_named_by_every_call(value, tmp_path):
    model, data = fm.Model(poisson, RATE, statistics=np.mean), with_value(value)
    theta, rng = model.sample_prior(200, 0), np.random.default_rng(0)
    pair = theta, [poisson(row, rng) for row in theta]
    elsewhere = fm.from_simulations(*pair, prior=RATE, statistics=np.mean, random_state=0)
    elsewhere.save(tmp_path / "file")
    for call in (
        lambda: fm.load(tmp_path / "file", statistics=np.mean).estimate(data),
        lambda: elsewhere.estimate_many([COUNTS, data]),
        lambda: fm.fit(model, data, n_simulations=400, random_state=0),
        lambda: fm.fit(model, data, n_simulations=0, simulations=pair, random_state=0),
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call()
        assert sum(f"[7] is {value}, where every" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize(
    ("simulate", "data", "place"),
    [
        (
            lambda t, rng: pd.DataFrame({"size": rng.normal(size=30), "n": poisson(t, rng)}),
            pd.DataFrame({"n": with_value(-999), "size": -0.5}),
            r"data\[7, 'n'\] is -999",
        ),
        (
            lambda t, rng: {"times": rng.random(rng.poisson(3)), "n": rng.poisson(t, (2, 5, 3))},
            {"times": [0.5], "n": with_value(0.5).reshape(2, 5, 3)},
            r"data\['n'\]\[0, 2, 1\] is 0.5",
        ),
        (lambda t, rng: [rng.normal(), rng.poisson(t[0])], [-0.5, -1], r"data\[1\] is -1"),
    ],
)
def test_its_place_is_named_in_any_layout(simulate, data, place):
    with pytest.warns(fm.MisfitWarning, match=place):
        read_as_fit_does(fm.Model(simulate, RATE), data)


@pytest.mark.parametrize(
    ("simulate", "value"),
    [
        # Only a two-hundredth of the prior gives negative values.
        (lambda t, rng: np.round(rng.normal(100 * (t[0] - 1) - 2, 3, 30)).clip(-1).astype(int), -1),
        (lambda t, rng: rng.random(30) * (rng.random(30) < 1e-4), 2.5),
        (lambda t, rng: poisson(t, rng) + 0.5 * (rng.random(30) < 0.01), 2.5),
    ],
)
def test_a_rare_value_that_the_simulator_can_give_passes_in_silence(simulate, value):
    assert read_as_fit_does(fm.Model(simulate, RATE), with_value(value))[7] == value


def test_training_learns_the_counts_and_its_checkpoint_keeps_them(tmp_path):
    options = {"n_simulations": 200, "random_state": 0, "checkpoint": tmp_path / "run"}
    for _ in range(2):
        estimator = fm.train(fm.Model(poisson, RATE, statistics=np.mean), **options)
        with pytest.warns(fm.MisfitWarning, match=r"data\[7\] is -1,"):
            estimator.estimate(with_value(-1))


def test_sound_counts_cost_fit_no_simulation():
    assert probe_for(fm.Model(poisson, RATE), COUNTS, 500).n_calls == 1


def supervised(size, method):
    model = fm.Model(
        lambda theta, rng, x: rng.normal(theta[0] * x),
        {"slope": (-2, 2)},
        inputs=lambda rng, n: rng.normal(size=n),
        size=size,
    )
    return fm.train(model, n_simulations=500, method=method, random_state=0)


def pair(n):
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    return x, 0.5 * x + noise


@pytest.mark.parametrize("size", [20, (15, 30)])
def test_another_length_is_refused_with_the_cure(size):
    estimator = supervised(size, "local")
    with pytest.raises(ValueError, match=r"have 5 rows.*range of sizes, size=\(low, high\)"):
        estimator.estimate(pair(5))
    with pytest.raises(ValueError, match="have 500 rows"):
        estimator.estimate_many([pair(20), pair(500)])


def test_a_refined_estimator_serves_only_its_own_length():
    options = {"n_rounds": 1, "n_simulations": 300, "random_state": 0}
    estimator = supervised((15, 30), "local").refine(pair(20), **options).estimator
    with pytest.raises(ValueError, match="have 30 rows, but the estimator was trained on 20,"):
        estimator.estimate(pair(30))


def test_the_linear_map_gives_another_length_only_its_mean(tmp_path):
    estimate = supervised(50, "linear").estimate(pair(500))
    estimate.save(tmp_path / "file")
    for each in estimate, fm.load(tmp_path / "file"):
        assert_allclose(each.mean, 0.5, atol=0.12)
        assert np.isnan(each.fit_p_value) and "no sd" in str(each)
        for use in lambda x: x.sd, lambda x: x.interval(), lambda x: x.sample(1):
            with pytest.raises(ValueError, match="range of sizes"):
                use(each)


def test_rows_with_nan_are_left_out_of_a_dict_as_of_an_array():
    def simulate(theta, rng, n):
        return {"u": rng.normal(theta[0], 1, n), "v": rng.normal(size=n), "level": rng.normal()}

    model = fm.Model(simulate, RATE, size=(10, 30), statistics="iid")
    estimator = fm.train(model, n_simulations=600, random_state=0)
    data = simulate([3], np.random.default_rng(0), 32)
    whole = {**data, "u": data["u"][3:], "v": data["v"][3:]}
    data["u"][:2] = data["v"][2] = np.nan
    with pytest.warns(fm.MissingDataWarning, match="3 rows with NaN"):
        assert bits(estimator.estimate(data)) == bits(estimator.estimate(whole))
    with pytest.warns(fm.MissingDataWarning, match="of 1 data sets"):
        assert_array_equal(*estimator.estimate_many([data, whole]).mean)
    with pytest.raises(ValueError, match="8 rows once 3 with NaN are left out"):
        estimator.estimate({**data, "u": data["u"][:11], "v": data["v"][:11]})
    with pytest.raises(ValueError, match="level must be finite"):
        estimator.estimate({**whole, "level": np.nan})
