import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from fastmeta._kernels.simulation import summaries
from tests.kernels import naive
from tests.kernels.strategies import generators


@st.composite
def batches(draw, shortest=2):
    """Rows of unequal length, with ties or without, and with junk in the padding."""
    rng, rows = draw(generators), draw(st.integers(shortest, 60))
    values = rng.poisson(2, (4, rows)) * 1.0 if draw(st.booleans()) else rng.normal(size=(4, rows))
    values[:, 0] += 9  # No row is constant.
    lengths = rng.integers(shortest, rows + 1, 4)
    return np.where(np.arange(rows) < lengths[:, None], values, 1e30), lengths


def assert_rows_match(found, twin, values, lengths):
    for result, row, n in zip(found, values, lengths, strict=True):
        expected = twin(row[:n])
        assert_allclose(result[: len(expected)], expected, atol=1e-8)


@given(batches())
def test_standardise(batch):
    standard, moments = summaries.standardise(*batch)
    assert_rows_match(standard, stats.zscore, *batch)
    assert_rows_match(moments, naive.moments, *batch)


@given(batches())
def test_windows_give_quantiles_and_means(batch):
    levels = np.linspace(0, 1, 7)
    windows = np.vstack([np.column_stack([levels, levels]), [0, 1]])
    found = summaries.window_means(np.sort(batch[0]), batch[1], windows)
    assert_rows_match(found, lambda row: [*np.quantile(row, levels), row.mean()], *batch)


@given(batches())
def test_ties_and_ranks(batch):
    values, lengths = batch
    shares = summaries.tie_shares(np.sort(values), lengths)
    assert_rows_match(
        shares,
        lambda row: [np.mean(row == 0), np.mean(row == 1), 1 - len(set(row)) / len(row)],
        *batch,
    )
    ranks = summaries.mid_ranks(values, values.argsort(), lengths)
    assert_rows_match(ranks, lambda row: (stats.rankdata(row) - 0.5) / len(row), *batch)


@given(batches())
def test_lagged_products(batch):
    (values, lengths), edges = batch, np.array([0, 1, 3, 9])
    found = summaries.lagged_products(values, values + 1, lengths, edges)
    assert_rows_match(found, lambda row: naive.lagged_products(row, row + 1, edges), *batch)


@given(batches(shortest=12))
def test_autoregression(batch):
    partial = summaries.partial_autocorrelations(*batch, 5)
    assert_rows_match(partial, lambda row: naive.burg(row, 5)[0], *batch)
    inverse = summaries.inverse_autocorrelations(partial, 3)
    assert_rows_match(
        inverse, lambda row: naive.autocorrelations(naive.burg(row, 5)[1])[1:4], *batch
    )


@given(batches(shortest=20))
def test_step_regression_and_taper(batch):
    values, lengths = batch
    found = summaries.step_regression(np.arcsinh(values), values, values != 0, lengths)
    assert_rows_match(
        found, lambda row: naive.step_regression(np.arcsinh(row), row, row != 0), *batch
    )
    assert_rows_match(summaries.taper(*batch), naive.taper, *batch)
