import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from bench.accuracy import lengths
from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.summaries.fixed.built_in import built_in
from tests import models


def fit(model, n=6_000):
    return fm.train(model, n_simulations=n, random_state=0)


@pytest.mark.parametrize("family", ["iid", "series"])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_families_are_finite_and_ignore_padding(family, width):
    rng, layout = np.random.default_rng(0), Layout.of_table((Part(2, width, "float64"),), 1, 40)
    shape = (40, width)
    kinds = (
        rng.normal(size=shape),
        rng.poisson(0.3, shape),
        np.zeros(shape),
        np.full(shape, 0.1),
        1e150 * rng.standard_cauchy(shape),
    )
    tables = [kind[:n] * 1.0 for kind in kinds for n in (1, 2, 3, 17, 40)]
    statistics = built_in(family, layout)
    together = statistics(Stack.of(tables, layout.width).batch(np.arange(len(tables))))
    assert np.isfinite(together).all()
    assert together.shape[1] == len(set(statistics.names))
    assert_array_equal(together, np.vstack([statistics(Batch.of(table)) for table in tables]))


def test_auto_finds_the_spread_of_independent_draws(normal):
    auto = fit(models.normal(statistics="auto"))
    assert (auto.statistics, set(auto.report().comparison)) == ("iid", {"raw", "iid", "series"})
    assert np.all(auto.assess(random_state=0).error < 1.08 * normal.assess(random_state=0).error)
    rounded = np.random.default_rng(0).normal(1, 1, (300, 50)).round(2)
    assert (
        np.mean(auto._estimate_of(auto._fitted.read(rounded, many=True)).fit_p_value < 0.01) < 0.04
    )
    data = np.arange(50) % 5
    with pytest.warns(fm.MisfitWarning):  # Five tied values are no normal sample.
        auto.estimate(data)


def test_auto_beats_the_textbook_on_a_series(ma2):
    auto = fit(fm.examples.ma2("auto"), 10_000)
    result = auto.assess(n_simulations=5_000, random_state=0)
    assert auto.statistics == "series"
    assert result.error.mean() < 0.75 * ma2.assess(random_state=0).error.mean()
    assert_allclose(result.coverage, 0.9, atol=0.025)
    p_values = auto.estimate_many(models.simulate(auto.model, 5_000)[1]).fit_p_value
    assert 0.004 < np.mean(p_values < 0.01) < 0.016


def test_auto_keeps_raw_values_where_position_matters():
    pattern = np.random.default_rng(0).choice([-1, 1], 60)
    assert (
        fit(
            fm.Model(lambda theta, rng: rng.normal(theta[0] * pattern), {"a": (-1, 1)}), 3_000
        ).statistics
        == "raw"
    )
    assert fit(fm.examples.influenza()).statistics == "raw"


def test_auto_pools_a_few_draws():
    model = fm.Model(lambda theta, rng: rng.uniform(0, theta[0], 12), {"top": (1, 10)})
    assert fit(model, 3_000).statistics == "iid"


@njit
def lagged_pair(theta, rng):
    pair = rng.standard_normal((80, 2))
    pair[1:, 1] += theta[0] * pair[:-1, 0] + theta[1] * pair[1:, 0]
    return pair


def test_dependence_between_columns():
    prior = {"lagged": (-1, 1), "instant": (-1, 1)}
    assert fit(fm.Model(lagged_pair, prior)).assess(random_state=0).error.max() < 0.25
    with pytest.warns(fm.IdentifiabilityWarning, match="about lagged,"):
        fit(fm.Model(lagged_pair, {**prior, "lagged": (-0.1, 0.1)}, statistics="iid"))


def test_a_list_joins_families_and_functions():
    joined = fit(models.normal(statistics=["iid", models.mean_and_sd, np.median]), 1_000)
    assert joined.statistics == "iid + mean_and_sd + median"


def test_too_many_columns():
    with pytest.raises(ValueError, match="up to 16 columns"):
        fit(
            fm.Model(
                lambda theta, rng: rng.normal(size=(5, 100)), {"a": (0, 1)}, statistics="series"
            )
        )


@pytest.fixture(scope="module")
def sized():
    return fit(fm.Model(lengths.normal_sample, lengths.PRIOR, size=(10, 400)), 20_000)


@pytest.mark.parametrize("n", [10, 60, 400])
def test_one_estimator_serves_every_length(sized, n):
    result = sized.assess(n_simulations=4_000, size=n, random_state=0)
    assert np.all(result.rmse < 1.1 * lengths.exact_rmse(sized.model, n))
    assert_allclose(result.coverage, 0.9, atol=0.03)


def test_planning(sized):
    n = sized.sample_size(rmse={"mu": 0.2, "sigma": 1})
    assert_allclose(lengths.exact_rmse(sized.model, n)[0], 0.2, rtol=0.07)
    assert sized.sample_size({"mu": 5}) == 10
    with pytest.raises(ValueError, match="cannot reach"):
        sized.sample_size({"mu": 0.01})
    with pytest.raises(ValueError, match="parameters are"):
        sized.sample_size({"mean": 0.2})
    result = sized.assess(random_state=0)
    assert np.all(np.diff([part.error for part in result.by_size().values()], axis=0) < 0)
    assert "mu, n = 10 to" in str(result)


def test_unequal_lengths_and_refinement(sized):
    data = np.random.default_rng(0).normal(1, 2, 400)
    many = sized.estimate_many([data[:20], list(data)])
    assert_array_equal(many.mean[0], sized.estimate(data[:20]).mean)
    refined = sized.refine(data[:100], n_rounds=1, n_simulations=5_000, random_state=0)
    assert_allclose(refined.sd[0], data[:100].std() / 10, rtol=0.15)
    with pytest.raises(ValueError, match="10 to 400"):
        sized.estimate(data[:5])
    theta = sized.model.sample_prior(1_000, 0)
    ragged = [
        mu + sigma * np.random.default_rng(i).normal(size=15 + i % 50)
        for i, (mu, sigma) in enumerate(theta)
    ]
    elsewhere = fm.from_simulations(theta, ragged, prior=lengths.PRIOR, random_state=0)
    assert_allclose(elsewhere.estimate(data[:20]).mean, many.mean[0], atol=0.3)


def test_gaps(sized, ma2):
    data = np.random.default_rng(0).normal(1, 2, 30)
    with pytest.warns(fm.MissingDataWarning, match="2 rows with NaN"):
        assert models.bits(sized.estimate(np.insert(data, [3, 9], np.nan))) == models.bits(
            sized.estimate(data)
        )
    with pytest.raises(ValueError, match="9 rows once 1 with NaN"):
        sized.estimate([*data[:9], np.nan])
    with pytest.raises(ValueError, match="finite"):
        sized.estimate([*data, np.inf])


def test_the_report_names_what_carries_each_parameter(normal):
    report = normal.report()
    assert [next(iter(carriers)) for carriers in report.carriers] == [
        "mean_and_sd[0]",
        "mean_and_sd[1]",
    ]
    assert_allclose(report.explained, 1 - normal.assess(random_state=0).error ** 2, atol=0.01)
    assert "mean_and_sd[1]" in str(report)


def test_unidentified_parameters_are_named():
    model = fm.Model(
        lambda theta, rng: rng.normal([theta[0] + theta[1], theta[2]], 0.1),
        dict.fromkeys("abcd", (0, 1)),
    )
    with pytest.warns(fm.IdentifiabilityWarning, match="nothing about d,.*combination of a, b\\."):
        assert fit(model).report().identified.tolist() == [False, False, True, False]
