import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmeta._kernels.regression.cells import group_rows
from fastmeta._kernels.regression.moments import cell_grams, shifted_gram
from fastmeta._kernels.regression.narrow_moments import is_narrow, narrow_gram
from tests.kernels import naive
from tests.kernels.strategies import generators


@given(generators, st.integers(0, 300), st.integers(1, 70), st.integers(1, 9))
def test_gram_matches_its_twin(rng, n, d, t):
    arguments = rng.normal(size=(n, d)), rng.normal(size=(n, t)), rng.normal(size=d + t)
    assert_allclose(shifted_gram(*arguments), naive.gram(*arguments), atol=1e-10)


@given(generators, st.integers(0, 300), st.integers(1, 8))
def test_the_narrow_gram_matches_its_twin(rng, n, d):
    arguments = rng.normal(size=(n, d)), rng.normal(size=(n, 1)), rng.normal(size=d + 1)
    assert_allclose(narrow_gram(*arguments), naive.gram(*arguments), atol=1e-10)


def test_a_long_narrow_table_keeps_its_digits_far_from_zero():
    rows = np.random.default_rng(0).integers(-9, 10, (400_003, 7)).astype(float)
    features, targets = rows[:, :6] + 1e12, rows[:, 6:] + 1e12
    assert is_narrow(features, targets)
    gram = shifted_gram(features, targets, np.full(7, 1e12))
    rows = np.column_stack([rows, np.ones(len(rows))])
    assert np.array_equal(gram, rows.T @ rows)


def test_gram_of_many_blocks():
    rows = np.random.default_rng(0).normal(size=(200_001, 12))
    gram = shifted_gram(rows[:, :11].copy(), rows[:, 11:].copy(), np.zeros(12))
    assert_allclose(gram[:-1, :-1], rows.T @ rows, atol=1e-7)
    assert gram[-1, -1] == len(rows)


@given(generators, st.integers(1, 200), st.integers(1, 20), st.integers(1, 6))
def test_each_cell_sums_its_own_rows(rng, n, d, k):
    features, targets, shifts = (
        rng.normal(size=(n, d)),
        rng.normal(size=(n, 2)),
        rng.normal(size=(k, d + 2)),
    )
    cells = rng.integers(-1, k, (n, 1))
    grams = cell_grams(features, targets, shifts, *group_rows(cells, k))
    for cell in range(k):
        own = cells[:, 0] == cell
        assert_allclose(
            grams[cell], naive.gram(features[own], targets[own], shifts[cell]), atol=1e-10
        )
