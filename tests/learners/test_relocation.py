"""Every cluster gets the units that it is due."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans

from fastmeta import CompetitiveNet
from fastmeta._learners.competitive_training import assign
from fastmeta._learners.relocation import relocated

GRID = np.indices((4, 4)).reshape(2, -1).T


def clusters(shape, n):
    rng = np.random.default_rng(5)
    return GRID[:, None] + shape(rng, (len(GRID), n, 2))


def round_ones(rng, size):
    return rng.normal(0, 0.08, size)


def long_ones(rng, size):
    return rng.uniform(-0.2, 0.2, size) * [1, 0.1]


@pytest.mark.parametrize("shape", [round_ones, long_ones])
@pytest.mark.parametrize("n", [60, 800])
def test_equal_clusters_share_the_units_equally(shape, n):
    groups = clusters(shape, n)
    best = sum(KMeans(2, n_init=3, random_state=0).fit(group).inertia_ for group in groups)
    for seed in range(5):
        net = CompetitiveNet(32, random_state=seed).fit(np.vstack(groups))
        assert net.inertia_ < 1.05 * best


def test_weights_decide_where_the_units_are_needed():
    points = np.tile(np.linspace(0, 1, 2000), 2)[:, None] + np.repeat([0, 10], 2000)[:, None]
    weights, units = np.repeat([1.0, 27], 2000), np.r_[0:1:6j, 10:11:2j][:, None]
    moved = relocated(units, points, weights, assign(points, units), np.random.default_rng(0))
    assert (moved > 5).sum() == 6  # On a line, units go as the cube root of the density.


def test_a_lone_far_point_keeps_its_unit_among_many_points():
    points = np.vstack([*clusters(long_ones, 3000), [[1e4, 0]]])
    units = np.vstack([GRID, GRID[:1] + 0.1, GRID[:1] - 0.1, points[-1:]])
    moved = relocated(units, points, None, assign(points, units), np.random.default_rng(0))
    assert not np.array_equal(moved, units)
    assert_array_equal(moved[-1], points[-1])


def test_the_first_batch_of_a_stream_shares_the_units_out():
    points = np.vstack(clusters(long_ones, 60))
    for seed in range(5):
        units = CompetitiveNet(32, random_state=seed).partial_fit(points).cluster_centers_
        assert_array_equal(np.bincount(assign(units, GRID * 1.0)), 2)


def test_a_constant_rate_keeps_to_the_plain_rule():
    points = np.vstack(clusters(long_ones, 60))
    units = CompetitiveNet(32, learning_rate=1e-12, random_state=0).fit(points).cluster_centers_
    assert abs(points[assign(units, points)] - units).max() < 1e-6
