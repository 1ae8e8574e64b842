"""Moments that are fed by several tables, threads or objects."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmeta as fm
from tests.containers import TABLES, each

X = np.random.default_rng(0).normal(size=(400, 3))
T = X @ np.arange(6).reshape(3, 2) + np.random.default_rng(1).normal(size=(400, 2))


def assert_whole(moments, n=400):
    assert moments.n_samples == n
    for found, right in zip(moments.solve(), fm.Moments(3, 2).update(X, T).solve(), strict=True):
        assert_allclose(found, right, atol=1e-10)


@pytest.mark.parametrize("hold", **each(TABLES))
def test_later_tables_are_matched_to_the_first(hold):
    first = hold(X[:200], list("abc")), hold(T[:200], list("uv"))
    second = hold(X[200:, [1, 2, 0]], list("bcA")), hold(T[200:, ::-1], list("vu"))
    assert_whole(pickle.loads(pickle.dumps(fm.Moments(3, 2).update(*first))).update(*second))
    assert_whole(fm.Moments(3, 2).update(*first).merge(fm.Moments(3, 2).update(*second)))


def test_a_refused_table_names_no_columns():
    moments, hold = fm.Moments(3, 2), TABLES["pandas"]
    with pytest.raises(ValueError, match="finite"):
        moments.update(hold(X * np.nan, list("cba")), T)
    assert_whole(moments.update(hold(X, list("abc")), T))


def test_threads_lose_no_rows():
    moments, interval = fm.Moments(3, 2), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(moments.update, np.split(X, 200) * 10, np.split(T, 200) * 10))
    finally:
        sys.setswitchinterval(interval)
    assert_whole(moments, 4_000)
