import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmeta._kernels.cells import blend_experts, cell_distances
from fastmeta._kernels.posterior import quantile_moments
from fastmeta._kernels.scores import interpolate_scores
from tests.kernels import naive
from tests.kernels.strategies import generators

rows, widths = st.integers(0, 50), st.integers(1, 40)


def random_cells(rng, n, k=5):
    return rng.integers(k, size=(n, 3)), rng.dirichlet(np.ones(3), n)


@given(generators, rows, widths, st.integers(1, 5))
def test_blend_matches_its_twin(rng, n, f, t):
    arguments = (
        rng.normal(size=(n, f)),
        *random_cells(rng, n),
        rng.normal(size=(5, t, f)),
        rng.normal(size=(5, t)),
    )
    assert_allclose(blend_experts(*arguments), naive.blend_experts(*arguments), atol=1e-12)


@given(generators, rows, widths)
def test_distances_match_their_twin(rng, n, d):
    whiteners = np.triu(rng.normal(size=(5, d, d)))
    arguments = rng.normal(size=(n, d)), *random_cells(rng, n), rng.normal(size=(5, d)), whiteners
    assert_allclose(cell_distances(*arguments), naive.cell_distances(*arguments))


@given(generators, rows, widths, st.sampled_from([2, 8, 32]))
def test_scores_match_their_twin(rng, n, d, m):
    knots, scores = np.sort(rng.normal(size=(2, d, m)))
    arguments = 2 * rng.normal(size=(n, d)), knots, scores, rng.uniform(size=(d, 2))
    assert_allclose(
        interpolate_scores(*arguments), naive.interpolate_scores(*arguments), atol=1e-12
    )


@given(generators, rows, st.sampled_from([8, 96]), st.booleans())
def test_quantile_moments_match_their_twin(rng, n, m, bent):
    table, masses = np.sort(rng.normal(size=(5, m))), rng.dirichlet(np.ones(m))
    arguments = (
        rng.normal(size=n),
        rng.uniform(size=n),
        *random_cells(rng, n),
        table,
        masses,
        (-1.0, np.inf),
        bent,
    )
    assert_allclose(quantile_moments(*arguments), naive.quantile_moments(*arguments), atol=1e-12)
