import dataclasses

import numpy as np
import pytest

import fastmeta as fm
from bench.papers import zelinka_table1 as table1
from bench.papers.zelinka_fixed_points import unit_estimator, unit_problem

# The units add no noise, so real data are rightly called unlike their simulations.
pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")


@pytest.fixture(scope="module")
def units():
    return {unit: unit_estimator(unit, 2_000) for unit in ("linear", "sigmoid")}


def line(simulate, **options):
    prior = {"slope": (-3, 3), "sd": (0.1, 2)}
    model = fm.Model(simulate, prior, inputs=lambda rng, n: rng.normal(size=n), size=40, **options)
    return fm.train(model, n_simulations=1_000, method="linear", random_state=0)


def test_table_1():
    y = table1.outputs(20_000, seed=0)
    assert ((y > 0.5) == table1.TARGETS).all()
    assert np.abs(y - table1.PRINTED).mean() < 0.035


@pytest.mark.parametrize("unit", ["linear", "sigmoid"])
@pytest.mark.parametrize(("radius", "n"), [(0.01, 100), (10, 100), (0.3, 5)])
def test_fixed_point_is_the_best_fit(units, unit, radius, n):
    data, best = unit_problem(unit, 0)
    fit = units[unit].refine(data, radius=radius, n_simulations=n, random_state=0)
    assert fit.converged
    np.testing.assert_allclose(fit.mean, best, atol=1e-6)
    assert np.abs(units[unit].estimate(data).mean - best).max() > 0.1


def test_each_round_is_kept_and_its_map_serves_other_data(units):
    (data, _), (other, best) = unit_problem("linear", 0), unit_problem("linear", 1)
    fit = units["linear"].refine(data, radius=1, n_rounds=2, n_simulations=200, random_state=0)
    assert [each.converged for each in fit.history] == [False, False]
    assert "not converged" in str(fit)
    np.testing.assert_array_equal(fit.estimator.estimate(data).mean, fit.mean)
    before, after = (e.estimate(other).mean - best for e in (units["linear"], fit.estimator))
    assert np.abs(after).max() < np.abs(before).max()


def test_literal_keeps_its_noise(units):
    data, best = unit_problem("sigmoid", 0)
    with pytest.warns(fm.ConvergenceWarning):
        fit = units["sigmoid"].refine(
            data, radius=0.5, n_simulations=5, literal=True, random_state=0
        )
    assert 1e-3 < np.abs(fit.mean - best).max() < np.inf


def test_literal_nears_the_fixed_point_with_many_draws(units):
    data, best = unit_problem("linear", 0)
    options = {"radius": 2, "n_rounds": 10, "n_simulations": 5_000, "literal": True}
    fit = units["linear"].refine(data, random_state=0, **options)
    np.testing.assert_allclose(fit.mean, best, atol=0.2)


def test_a_noisy_python_simulator():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, 500)
    t = 1.5 * x + rng.normal(0, 0.7, 500)
    estimator = line(lambda theta, rng, x: theta[0] * x + theta[1] * rng.normal(size=40))
    fit = estimator.refine((x, t), radius=0.1, n_simulations=300, random_state=0)
    assert fit.converged
    np.testing.assert_allclose(fit.mean, [1.5, 0.7], atol=0.1)


def test_a_range_of_sizes_and_a_saved_map(units, tmp_path):
    data, best = unit_problem("linear", 0)
    model = dataclasses.replace(units["linear"].model, size=(20, 100))
    estimator = fm.train(model, n_simulations=2_000, method="linear", random_state=0)
    fit = estimator.refine(data, radius=1, n_simulations=100, random_state=0)
    np.testing.assert_allclose(fit.mean, best, atol=1e-6)
    fit.estimator.save(tmp_path / "map")
    np.testing.assert_array_equal(fm.load(tmp_path / "map").estimate(data).mean, fit.mean)


def test_a_model_with_no_inputs():
    def simulate(theta, rng):
        return rng.normal(theta[0], theta[1], 200)

    model = fm.Model(simulate, {"mu": (-5, 5), "sd": (0.1, 3)}, statistics="moments")
    estimator = fm.train(model, n_simulations=1_000, method="linear", random_state=0)
    data = np.random.default_rng(1).normal(2, 0.5, 200)
    fit = estimator.refine(data, radius=0.1, n_simulations=300, random_state=0)
    assert fit.converged
    np.testing.assert_allclose(fit.mean, [data.mean(), data.std()], atol=0.05)


def test_a_simulator_that_raises_can_be_replayed():
    def simulate(theta, rng, x):
        if x.max() > 50:
            raise OverflowError("too far")
        return theta[0] * x + theta[1]

    with pytest.raises(fm.SimulationError, match="too far") as caught:
        line(simulate).refine(([1, 99], [1, 2]), radius=1, random_state=0)
    with pytest.raises(OverflowError):
        caught.value.replay()


@pytest.mark.parametrize("options", [{"radius": 0}, {"radius": np.nan}, {"literal": True}])
def test_bad_radius(units, options):
    with pytest.raises(ValueError, match="radius"):
        units["linear"].refine(unit_problem("linear", 0)[0], **options)
