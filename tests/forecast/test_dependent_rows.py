import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

import fastmeta as fm
from fastmeta._forecast.pilot import _split_groups
from fastmeta._runs.seeds import root_seed

NEAREST = KNeighborsRegressor(1)


def forecast(*arguments, **options):
    return fm.forecast(*arguments, n_repeats=1, random_state=0, **options)


def test_a_time_series_warns_and_blocks_mend_it():
    noise = np.random.default_rng(0).normal(size=(2_500, 6))
    series = lfilter([(1 - 0.98**2) ** 0.5], [1, -0.98], noise, axis=0)[500:]
    X, y = series[:, 1:], series[:, 0]  # y has nothing to do with X, so the true error is 2.
    with pytest.warns(fm.tls.SmallSampleWarning, match="Neighbouring rows.*groups="):
        assert forecast(NEAREST, X, y).error(2_000) < 0.5
    assert 1.3 < forecast(NEAREST, X, y, groups=np.arange(2_000) // 200).error(2_000) < 2.7


def test_sorted_independent_rows_do_not_warn():
    rng = np.random.default_rng(0)
    X = np.sort(rng.normal(size=500))[:, None] + [0, 0.3] * rng.normal(size=(500, 2))
    y = X.sum(axis=1) + rng.normal(0, 0.3, 500)
    assert forecast(LinearRegression(), X, y).error(500) == pytest.approx(0.09, rel=0.2)
    assert forecast(GaussianNB(), *load_iris(return_X_y=True)).error(150) < 0.08


@pytest.mark.parametrize("n_groups", [3, 7, 40])
def test_no_group_is_both_trained_and_tested_on(n_groups):
    groups = np.random.default_rng(0).integers(n_groups, size=400)
    for split in range(20):
        train, test = _split_groups(groups, 200, split, root_seed(0, "test"))
        assert len(train) == 200 and len(test) and not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 1], "shape"),
        ([0, 1] * 20, "needs 3"),
        ([np.nan] * 40, "missing"),
        ([0] * 38 + [1, 2], "only 2"),
    ],
)
def test_unusable_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        forecast(NEAREST, np.eye(40), np.arange(40), groups=groups)


def test_a_precomputed_kernel_equals_its_features():
    X = np.random.default_rng(0).normal(size=(80, 3))
    y = X[:, 0] + X[:, 1] ** 2 > 1
    given, own = (
        forecast(SVC(kernel="precomputed"), X @ X.T, y),
        forecast(SVC(kernel="linear"), X, y),
    )
    assert_allclose(given.test_error, own.test_error)
    with pytest.raises(ValueError, match="square"):
        forecast(SVC(kernel="precomputed"), X, y)
