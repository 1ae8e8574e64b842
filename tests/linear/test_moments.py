import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import fastmeta as fm
from tests.kernels.strategies import generators, layouts, number_types


def least_squares(X, T):
    coef = np.linalg.lstsq(X - X.mean(axis=0), T - T.mean(axis=0))[0].T
    return coef, T.mean(axis=0) - coef @ X.mean(axis=0)


def assert_same_map(found, expected, **tolerance):
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, **tolerance)


@given(
    generators, st.integers(1, 200), st.integers(1, 20), st.integers(1, 4), number_types, layouts
)
def test_solve_matches_lstsq_for_any_array(rng, n, d, t, dtype, layout):
    X, T = (layout(rng.uniform(0, 100, (n, width)).astype(dtype)) for width in (d, t))
    found = fm.Moments(d, t).update(X, T).solve()
    assert_same_map(found, least_squares(X.astype(float), T.astype(float)), rtol=1e-5, atol=1e-6)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    return X, X @ rng.normal(size=(4, 2)) + rng.normal(size=(500, 2))


def test_collinear_and_constant_columns_give_the_least_norm(rows):
    X, T = rows
    X = np.column_stack([X, 3 * X[:, 0] - X[:, 1], np.full(len(X), 0.1), X[:, 2]])
    assert_same_map(fm.Moments(7, 2).update(X, T).solve(), least_squares(X, T), atol=1e-9)


def test_units_and_offsets_do_not_matter(rows):
    X, T = rows
    scale = np.array([1e-8, 1, 1e8, 1])
    moments = fm.Moments(4, 2)
    for part in np.split(np.arange(500), 10):
        moments.update(X[part] * scale + [0, 1e9, 0, 0], T[part])
    assert_allclose(moments.solve()[0] * scale, least_squares(X, T)[0], atol=1e-6)


def test_merge_equals_one_update_and_ridge_equals_sklearn(rows):
    X, T = rows
    other = fm.Moments(4, 2).update(pd.DataFrame(X[100:]), T[100:].tolist())
    merged = fm.Moments(4, 2).merge(fm.Moments(4, 2).update(X[:100], T[:100])).merge(other)
    ridge = Ridge(alpha=30).fit(X, T)
    assert_same_map(merged.solve(ridge=30), (ridge.coef_, ridge.intercept_), atol=1e-12)
    assert (merged.n_samples, other.n_samples) == (500, 400)


def test_bad_rows_are_refused_and_nothing_is_lost(rows):
    X, T = rows
    moments = fm.Moments(4, 2).update(X, T)
    before, broken = moments.solve()[0], X.copy()
    broken[7, 2] = np.nan
    for arguments, message in [
        ((broken, T), r"X must be finite.*\[7, 2\]"),
        ((X[:5], T), "rows"),
        ((T, T), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            moments.update(*arguments)
    assert_array_equal(moments.solve()[0], before)
    with pytest.raises(ValueError, match="no rows"):
        fm.Moments(1, 1).solve()
    with pytest.raises(ValueError, match="GB"):
        fm.Moments(10**6, 1)
