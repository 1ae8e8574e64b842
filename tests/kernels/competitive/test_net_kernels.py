import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fastmeta._kernels.competitive import sensitivity
from fastmeta._kernels.competitive.metropolis import sweep_chains
from fastmeta._kernels.competitive.net_errors import as_columns, mean_errors, tabulate
from fastmeta._kernels.competitive.online import spread_units, train_online
from fastmeta._kernels.competitive.trials import train_nets
from tests.kernels.strategies import generators
from tests.tls import naive

GO = np.zeros(1, np.bool_)


@given(generators, st.integers(1, 5), st.integers(1, 25), st.integers(1, 80), st.booleans())
def test_errors_match_their_twin(rng, d, k, n, squared):
    nets, points = rng.normal(size=(3, k, d)), rng.normal(size=(n, d))
    table, means = np.empty((3, n)), np.empty(3)
    tabulate(nets, as_columns(points), squared, table)
    mean_errors(nets, as_columns(points), n, squared, means, GO)
    assert_allclose(table, naive.error_table(nets, points, squared), rtol=1e-13)
    assert_allclose(means, table.mean(axis=1), rtol=1e-13)


@given(generators, st.integers(2, 90), st.floats(-0.1, 1.1), st.sampled_from([1, 4, 20]))
def test_beta_and_g_match_their_twins(rng, n, place, skew):
    row, samples = 3 + rng.random(n) ** skew, 3 + rng.random(n + 1)
    target, scores = row.min() + round(place, 5) * np.ptp(row), np.empty((1, sensitivity.N_SCORES))
    sensitivity.score_tables(row[None], samples[None], target, np.nan, scores)
    beta, log_uniform, log_samples = scores[0, :3]
    assert np.isnan(beta) == (not row.min() < target < row.max())
    if not np.isnan(beta):
        assert_allclose(naive.model_error(row - 3, beta), target - 3, rtol=1e-8, atol=1e-13)
        assert_allclose(log_uniform, logsumexp(-beta * row, b=1 / n), rtol=1e-9, atol=1e-9)
        assert_allclose(log_samples, logsumexp(-beta * samples, b=1 / (n + 1)), 1e-9, 1e-9)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("place", [0.002, 0.05, 0.3, 0.45, 0.8, 0.99])
@pytest.mark.parametrize("net", [[0.3], [0.9, 0.0, 0.4, 0.4, 0.41]])
def test_exact_integrals_match_quadrature(power, place, net):
    largest = (0.7 if len(net) == 1 else 0.245) ** power
    none, scores = np.empty((1, 0)), np.empty((1, sensitivity.N_SCORES))
    nets, target = np.array(net)[None, :, None], place * largest
    sensitivity.score_nets(nets, none, 0, 0.0, 1.0, none, 0, power == 2, target, np.nan, scores)
    beta, log_z = scores[0, :2]
    z = naive.integral(net, beta, power, 0)
    assert_allclose([np.exp(log_z), target], [z, naive.integral(net, beta, power, 1) / z], 1e-8)


@given(
    generators,
    st.integers(1, 3),
    st.integers(1, 6),
    st.sampled_from([(0.0, False), (5.0, False), (5.0, True)]),
    st.booleans(),
    st.booleans(),
)
def test_trials_match_their_twin(rng, d, k, rule, squared, checked):
    sets, start, order = rng.random((35, 6, d)), rng.random((35, k, d)), rng.integers(6, size=20)
    targets, (errors, counts) = rng.uniform(0, 0.4, 35 * checked), np.empty((2, 35))
    nets, settings = start.copy(), (squared, 0.3, rule[0], 0.05, rule[1])
    train_nets(sets, order, nets, targets, *settings, errors, counts, GO)
    for i in (0, 17, 34):
        expected = naive.train(sets[i], order, start[i], targets[i] if checked else -1, *settings)
        assert_allclose(nets[i], expected[0], atol=1e-12)
        assert_allclose([errors[i], counts[i]], expected[1:], atol=1e-12)


@given(generators, st.integers(1, 4), st.integers(1, 100), st.booleans())
def test_both_ways_of_counting_wins_match_their_twin(rng, d, k, count_nearest):
    points, units, order = rng.random((9, d)), rng.random((k, d)), rng.integers(9, size=40)
    rule = {"conscience": 5.0, "frequency_rate": 0.05, "count_nearest": count_nearest}
    expected = naive.train(points, order, units, -1, True, 0.3, **rule)[0]
    train_online(points, order, np.full(40, 0.3), units, np.full(k, 1 / k), **rule)
    assert_allclose(units, expected, atol=1e-12)


@given(generators, st.integers(1, 4))
def test_k_means_plus_plus_matches_its_twin(rng, d):
    points, draws, chosen = rng.normal(size=(200, d)), rng.random((5, 3)), np.empty(5, np.int64)
    spread_units(points.T.copy(), draws, ((points - points[0]) ** 2).sum(axis=1), chosen)
    assert_array_equal(chosen, naive.spread_units(points, 0, draws))


@pytest.mark.parametrize("beta", [-3.0, 8.0])
def test_chains_sample_the_posterior_that_a_grid_gives(beta):
    points, rng, n = np.array([[0.1], [0.15], [0.7]]), np.random.default_rng(0), 4_000
    grid = np.stack(np.meshgrid(*[naive.density_grid(300)] * 2), axis=-1).reshape(-1, 2, 1)
    energies = naive.error_table(grid, points, False).sum(axis=1)
    positions, trace = rng.random((n, 2, 1)), np.empty((n, 150))
    sets, quantiles = np.tile(points.T, (n, 1, 1)), np.linspace(0, 1, 1000)[None] ** 2
    sweep_chains(sets, quantiles, False, np.full(n, beta), rng, positions, positions**2, trace, GO)
    assert_allclose(trace[:, 50:].mean(), naive.model_error(energies, beta), rtol=0.015)
    assert abs(energies.mean() / trace[:, 50:].mean() - 1) > 0.1  # The prior would not pass.
