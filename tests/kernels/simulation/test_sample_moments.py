import numpy as np
import pytest

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._kernels.simulation.sample_moments import weighted_grams


@pytest.mark.parametrize(("n", "d"), [(1, 1), (97, 3), (300, 8), (200, 33), (90_000, 9)])
def test_weighted_grams_match_the_definition(n, d):
    rng = np.random.default_rng(0)
    x, shift = rng.normal(size=(n, d)), rng.normal(size=d)
    weights = rng.normal(size=(n, 3)) * (rng.random((n, 3)) < [1, 0.3, 0])
    rows = np.column_stack([x - shift, np.ones(n)])
    expected = [(rows.T * w) @ rows for w in weights.T]
    np.testing.assert_allclose(weighted_grams(x, weights, shift), expected, atol=1e-8)


def slow_moments(x, t, products):
    x, t = list(x.T), list(t.T)
    pairs = [a * b for i, a in enumerate(x) for b in x[i:]] if products else []
    terms = [*t, *(a * b for a in t for b in x), *(a * b for a in t for b in pairs), *x, *pairs]
    terms += [a**m for a in t for m in (2, 3, 4)] + [a**m for a in x for m in (3, 4) if products]
    return np.mean(terms, axis=1)


@pytest.mark.parametrize(("d", "k", "products"), [(1, 0, 1), (2, 1, 1), (4, 3, 1), (5, 2, 0)])
def test_batch_moments_ignore_the_padding(d, k, products):
    values, lengths = np.random.default_rng(0).normal(size=(4, 600, d + k)), [600, 1, 257, 13]
    result = MomentStatistics(d, k, bool(products))(Batch(values, np.array(lengths)))
    for row, table, n in zip(result, values, lengths, strict=True):
        np.testing.assert_allclose(row, slow_moments(table[:n, :d], table[:n, d:], products))
