import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmeta._kernels.regression.cells import blend_experts, cell_distances
from fastmeta._kernels.regression.layers import PackedLayer, add_layer
from fastmeta._kernels.regression.posterior import QuantileTables, quantile_moments
from fastmeta._kernels.regression.scores import interpolate_scores
from tests.kernels import naive
from tests.kernels.strategies import generators

rows, widths = st.integers(0, 50), st.integers(1, 40)
several_chunks = st.sampled_from([0, 1, 17, 128, 300])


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
    cells = *random_cells(rng, n), rng.normal(size=(5, d)), np.triu(rng.normal(size=(5, d, d)))
    arguments = *rng.normal(size=(2, n, d)), *cells, 0.7
    assert_allclose(cell_distances(*arguments), naive.cell_distances(*arguments))


@given(generators, rows, widths, st.sampled_from([2, 8, 32]))
def test_scores_match_their_twin(rng, n, d, m):
    knots, scores = np.sort(rng.normal(size=(2, d, m)))
    arguments = 2 * rng.normal(size=(n, d)), knots, scores, rng.uniform(size=(d, 2))
    assert_allclose(
        interpolate_scores(*arguments), naive.interpolate_scores(*arguments), atol=1e-12
    )


@given(generators, several_chunks, st.sampled_from([8, 96]))
def test_quantile_moments_match_their_twin(rng, n, m):
    tables = QuantileTables(
        np.array([0, 5, 14]),
        rng.normal(size=(14, 3)),
        np.sort(rng.normal(size=(14, m))),
        rng.dirichlet(np.ones(m)),
        rng.choice([-1, np.inf], 14),
        np.array([[-1, np.inf], [-2, 0.5]]),
        np.array([[0.1, 0.9, -1, np.inf, 0, 3, 2], [-0.2, 1.1, -2, 1, 1, -1, 0.5]]),
    )
    location, log_scale = rng.normal(size=(n, 2)), rng.uniform(-2, 0, (n, 2))
    found = np.array(quantile_moments(tables, location, log_scale))
    for j in range(2):
        expected = naive.quantile_moments(tables, location[:, j], log_scale[:, j], j)
        assert_allclose(found[..., j], expected, atol=1e-10)


@given(generators, several_chunks, st.integers(1, 12), st.sampled_from(["none", "unique"]))
def test_a_layer_matches_its_twin(rng, n, d, products):
    scores, estimate, conditions = rng.normal(size=(n, d)), rng.normal(size=(n, 2)), (d - 1, 0)
    guide = np.hstack([estimate, scores[:, conditions]])
    terms = naive.expand(scores, products), naive.expand(guide, "squares")
    stretch, units, limits = rng.random(4), rng.normal(size=(6, 4)), np.array([[-1, -9], [9, 2.0]])
    maps = rng.normal(size=(6, 2, np.hstack(terms).shape[1])), rng.normal(size=(6, 2))
    cells = naive.neighbours(guide * stretch, units)
    expected = (estimate + naive.blend_experts(np.hstack(terms), *cells, *maps)).clip(*limits)
    plan = (products, "squares"), terms[0].shape[1], conditions
    layer = PackedLayer.of(*plan, stretch, units, *maps, limits)
    assert_allclose(add_layer(layer, scores, estimate, estimate), cells, atol=1e-10)
    assert_allclose(estimate, expected, atol=1e-10)
