import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmeta as fm
from fastmeta.tls import SmallSampleWarning

PILOT = np.random.default_rng(0).random((1_000, 2))


def forecast(learner, X, y=None, **options):
    return fm.forecast(learner, X, y, **{"n_repeats": 1, "random_state": 0, **options})


@pytest.fixture(scope="module")
def square():
    return forecast(fm.CompetitiveNet(16), PILOT)


def test_the_forecast_matches_nets_trained_on_fresh_data(square):
    rng = np.random.default_rng(1)
    test, net = rng.random((10_000, 2)), fm.CompetitiveNet(16, random_state=rng)

    def measure(m):
        return -np.mean([net.fit(rng.random((m, 2))).score(test) for _ in range(20)]) / len(test)

    size, limit = square.sample_size(0.1), measure(10_000)
    assert measure(int(size / 1.5)) > 1.1 * limit > measure(int(size * 1.5))
    assert_allclose(square.error(10_000), limit, rtol=0.04)
    assert square.interval(10_000)[0] < limit < square.interval(10_000)[1]


def test_the_sample_size_is_the_first_within_tolerance(square):
    size = square.sample_size(0.05)
    assert square.error(size) <= 1.05 * square.limit < square.error(size - 1)
    assert (np.diff(square.error(np.arange(1, 5_000))) <= 1e-15).all()
    assert square.interval([[10, 20, 30]]).shape == (1, 3, 2)
    with pytest.warns(SmallSampleWarning, match="over 10 times"):
        square.sample_size(1e-4)


def test_containers_offsets_and_constant_columns_change_nothing(square):
    frame = pd.DataFrame(PILOT).assign(constant=3.0).rename(columns=str)
    for X in (PILOT.tolist(), frame, PILOT + 1e6):
        assert_allclose(forecast(fm.CompetitiveNet(16), X).error(5_000), square.error(5_000), 1e-3)


def test_k_means_gets_the_same_kind_of_error(square):
    assert_allclose(forecast(KMeans(16), PILOT).error(5_000), square.error(5_000), rtol=0.06)


def test_linear_regression_approaches_its_noise():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(400, 12)), rng.normal(size=400)
    result = forecast(LinearRegression(), X, X.sum(axis=1) + noise)
    assert_allclose(result.error(4_000), noise.var(), rtol=0.1)
    assert 80 < result.sample_size(0.1) < 200  # In theory, 1 + 11 × 13.


def test_sorted_labels_with_a_rare_class():
    y = np.repeat(["common", "other", "rare"], [99, 99, 2])
    X = np.random.default_rng(0).normal(size=(200, 1)) + 2 * (y == "other")[:, None]
    learner = make_pipeline(StandardScaler(), LogisticRegression())
    with pytest.warns(SmallSampleWarning, match="'rare' has only 2"):
        result = forecast(learner, pd.DataFrame(X), pd.Series(y))
    assert_allclose(result.error(1_000), 0.17, atol=0.05)  # The Bayes error is 0.167.
    with pytest.warns(SmallSampleWarning, match="'rare' has only 1"):
        assert forecast(LogisticRegression(), X[99:-1], y[99:-1]).error(500) < 0.02


def test_sizes_that_the_learner_refuses_are_left_out():
    result = forecast(KNeighborsClassifier(15), PILOT[:200], PILOT[:200, 0] > 0.5)
    assert result.sizes[0] >= 15
    with pytest.raises(ValueError, match="n_neighbors"):
        forecast(KNeighborsClassifier(150), PILOT[:200], PILOT[:200, 0] > 0.5)


def test_a_users_own_error():
    X, y = PILOT[:100, :1], PILOT[:100, 1]
    tripled = forecast(
        LinearRegression(), X, y, error=lambda fit, X, y: 3 * np.mean((fit.predict(X) - y) ** 2)
    )
    assert_allclose(tripled.error(500), 3 * forecast(LinearRegression(), X, y).error(500))


def test_nine_distinct_points_for_ten_units():
    result = forecast(fm.CompetitiveNet(10), np.tile(PILOT[:9], (50, 1)))
    assert result.error(1_000) == 0
    assert 20 <= result.sample_size() <= 200


def test_a_thin_pilot_warns():
    with pytest.warns(SmallSampleWarning, match="100 samples for 20 units"):
        forecast(fm.CompetitiveNet(20), PILOT[:100])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((fm.CompetitiveNet(50), PILOT[:40]), "4 for each of the 50 units"),
        ((fm.CompetitiveNet(2), PILOT * [1, np.nan]), "NaN"),
        ((fm.CompetitiveNet, PILOT), "an instance"),
        ((LogisticRegression(), PILOT), "needs y"),
        ((LogisticRegression(), PILOT, np.ones(1_000)), "only one class"),
        ((LogisticRegression(), PILOT, np.ones(10)), "inconsistent"),
        ((DBSCAN(), PILOT), "error=function"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        forecast(*arguments)


def test_a_forecast_shows_pickles_and_plots(square):
    assert f"{square.sample_size():,} samples" in repr(pickle.loads(pickle.dumps(square)))
    figure, ax = plt.subplots()
    assert square.plot(ax) is ax
    sizes, errors = ax.lines[0].get_data()
    assert_array_equal(errors, square.error(sizes))
    plt.close(figure)
