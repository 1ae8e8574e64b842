"""The kernels of the sampler of groups, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmeta._kernels.density.groups import accept_steps, base_residuals


@pytest.mark.parametrize(("n", "k", "m"), [(1, 1, 1), (33, 3, 2), (9000, 4, 10)])
def test_the_base_is_a_polynomial_in_the_box_and_linear_outside(n, k, m):
    rng = np.random.default_rng(n)
    inputs, summaries = rng.normal(size=(n, k)), rng.normal(size=(n, m))
    factors = np.hstack([[np.arange(k), [k] * k, [k] * k], rng.integers(k + 1, size=(3, 30))])
    coefficients, whitener = rng.normal(0, 0.1, (k + 30, 2 * m)), rng.normal(size=(m, m))
    box = np.array([[-1.0] * k, [1.5] * k])
    inside = inputs.clip(*box)
    means, logs = np.hsplit(np.c_[inside, np.ones(n)][:, factors].prod(axis=1) @ coefficients, 2)
    means += (inputs - inside) @ coefficients[:k, :m]
    residuals, log_scales = base_residuals(inputs, summaries, box, factors, coefficients, whitener)
    assert_allclose(residuals, (summaries - means) @ whitener / np.exp(logs), atol=1e-10)
    assert_allclose(log_scales, logs.sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("n_cancelled", [0, 2])
def test_each_group_accepts_by_its_own_terms(n_cancelled):
    rng = np.random.default_rng(0)
    (state, new), (terms, new_terms) = rng.normal(size=(2, 500, 4)), rng.normal(size=(2, 3, 500))
    slack = rng.exponential(size=500)
    taken = (new_terms - terms)[n_cancelled:].sum(axis=0) > -slack
    terms[0, :40], new_terms[1, 20:60] = -np.inf, -np.inf
    taken[:20], taken[20:60] = True, False
    expected = np.where(taken[:, None], new, state), np.where(taken, new_terms, terms)
    accept_steps(state, terms, new, new_terms, n_cancelled, slack)
    assert_array_equal(state, expected[0])
    assert_array_equal(terms, expected[1])
