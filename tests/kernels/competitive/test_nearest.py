import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastmeta._kernels.competitive.nearest import nearest_unit, neighbours
from tests.kernels import naive
from tests.kernels.strategies import float_types, generators, layouts

shapes = st.tuples(st.integers(0, 120), st.integers(1, 20), st.integers(1, 40))


@given(generators, shapes, float_types, layouts)
def test_nearest_unit_matches_its_twin(rng, shape, dtype, layout):
    n, d, k = shape
    points, units = (layout(rng.normal(size=(m, d)).astype(dtype)) for m in (n, k))
    distances = naive.squared_distances(points, units)
    found = distances[np.arange(n), nearest_unit(points, units)]
    assert_allclose(found, distances.min(axis=1), atol=100 * np.finfo(dtype).eps)


def test_nearest_unit_far_from_the_origin_and_over_many_blocks():
    rng = np.random.default_rng(0)
    points, units = 1e8 + rng.normal(size=(100_001, 3)), 1e8 + rng.normal(size=(50, 3))
    assert_array_equal(
        nearest_unit(points, units), naive.squared_distances(points, units).argmin(axis=1)
    )


@given(generators, shapes)
def test_neighbours_match_their_twin(rng, shape):
    n, d, k = shape
    points, units = rng.normal(size=(n, d)), rng.normal(size=(k, d))
    (cells, weights), expected = neighbours(points, units), naive.neighbours(points, units)
    assert_array_equal(cells, expected[0])
    assert_allclose(weights, expected[1], atol=1e-9)


def test_equally_near_units_share_the_weight():
    cells, weights = neighbours(np.zeros((1, 2)), np.ones((6, 2)))
    assert_array_equal(cells, [[0, 1, 2]])
    assert_allclose(weights, 1 / 3)


def test_a_gate_with_no_columns_has_one_cell():
    cells, weights = neighbours(np.empty((3, 0)), np.empty((1, 0)))
    assert (cells.tolist(), weights.tolist()) == ([[0, -1, -1]] * 3, [[1, 0, 0]] * 3)


@given(generators, st.integers(1, 3), float_types)
def test_a_tie_goes_to_the_first_unit(rng, d, dtype):
    points, units = (rng.integers(-4, 5, (n, d)).astype(dtype) for n in (100, 9))
    assert_array_equal(
        nearest_unit(points, units), naive.squared_distances(points, units).argmin(axis=1)
    )
