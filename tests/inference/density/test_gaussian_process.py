"""The Gaussian process, and the density that few rows get."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from fastmeta._inference.density.few_rows import ResidualLaw
from fastmeta._inference.density.gaussian_process import GaussianProcess, _cost

POINTS = np.random.default_rng(0).normal(size=(40, 3))
TARGETS = np.column_stack([np.sin(POINTS[:, 0]), POINTS[:, 0] * POINTS[:, 1]])


def test_the_slopes_of_the_evidence():
    logs = np.array([0.3, 0.8, 1.5, -3])
    slopes = optimize.approx_fprime(logs, lambda x: _cost(x, POINTS, TARGETS)[0])
    assert_allclose(_cost(logs, POINTS, TARGETS)[1], slopes, rtol=1e-3)


def test_it_finds_the_idle_input_and_knows_its_error_on_a_point_left_out():
    process = GaussianProcess.fit(POINTS, TARGETS)
    assert process.lengths[2] > 20 * process.lengths[:2].max()
    whole, others = (
        GaussianProcess.with_kernel(POINTS[i:], TARGETS[i:], np.ones(3), 0.01) for i in (0, 1)
    )
    (errors, sds), (mean, sd) = whole.left_out(), others(POINTS[:1])
    assert_allclose(errors[0], TARGETS[0] - mean[0], atol=0.01)
    assert sds[0] == pytest.approx(sd[0])


def test_the_most_telling_points_are_far_from_the_known_and_from_each_other():
    process = GaussianProcess.with_kernel(np.zeros((1, 1)), np.zeros((1, 1)), np.ones(1), 1e-6)
    assert sorted(process.most_telling(np.array([[0.0], [0.1], [5], [5.01], [-4]]), 2)) == [3, 4]


def test_the_law_of_residuals_is_normalised_and_finds_two_peaks():
    rng, axis = np.random.default_rng(0), np.linspace(-30, 30, 6001)[:, None]
    law = ResidualLaw.fit(rng.normal(rng.choice([-1, 1], (100, 1)), 0.2))
    assert np.exp(law(axis)).sum() * 0.01 == pytest.approx(1, abs=0.01)
    assert np.diff(law(np.array([[0.0], [1.0]])))[0] > 2


def test_constant_targets_leave_the_kernel_as_it_is():
    points = np.random.default_rng(0).normal(size=(40, 2))
    targets, constants = np.sin(points), np.tile(np.linspace(0.1, 4, 30), (40, 1))
    assert constants.std(axis=0).any()  # By rounding.
    alone, beside = (
        GaussianProcess.fit(points, table) for table in (targets, np.hstack([targets, constants]))
    )
    np.testing.assert_allclose(beside.lengths, alone.lengths, rtol=0.01)
