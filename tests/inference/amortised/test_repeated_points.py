import numpy as np
import pytest
from scipy import stats

import fastmeta as fm
from fastmeta._inference.amortised.other_laws.filling_in import error_when_filled
from fastmeta._inference.amortised.other_laws.whole_points import holding_out_whole, number_points
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.summaries.fixed.kinds import Raw

PRIOR, NOISE = {"a": stats.norm(), "b": stats.norm()}, 0.2
SHRINKING = 1 / (1 + NOISE**2)
GRID = np.stack(np.meshgrid(*[np.linspace(-3.5, 3.5, 12)] * 2), axis=2).reshape(-1, 2)


@pytest.mark.parametrize(
    ("design", "method"), [("draws", "local"), ("draws", "density"), ("grid", "local")]
)
def test_few_points_run_many_times_serve_as_distinct_ones(design, method):
    rng = np.random.default_rng(0)
    theta = (GRID if design == "grid" else rng.normal(size=(100, 2))).repeat(100, axis=0)
    data, fresh = rng.normal(theta, NOISE), rng.normal(size=(300, 2))
    estimator = fm.from_simulations(theta, data, prior=PRIOR, method=method, random_state=0)
    found, sd = estimator.estimate_many(fresh), NOISE * SHRINKING**0.5
    assert np.sqrt(np.mean((found.mean - SHRINKING * fresh) ** 2)) < 0.15 * sd
    assert np.sqrt(np.mean(np.log(found.sd / sd) ** 2)) < 0.1
    assert estimator.n_simulations == len(theta)


def test_a_point_that_was_run_more_often_weighs_no_more():
    rng = np.random.default_rng(0)
    theta = np.vstack([rng.normal(size=(3000, 2)), np.ones((1000, 2))])
    estimator = fm.from_simulations(theta, rng.normal(theta), prior=PRIOR, random_state=0)
    assert estimator.n_simulations == 3001
    assert estimator.estimate([0, 0]).mean == pytest.approx(0, abs=0.1)


def test_many_runs_do_not_make_up_for_too_few_points():
    rng = np.random.default_rng(0)
    theta = np.linspace(0.01, 0.99, 30)[:, None].repeat(30, axis=0)
    data = rng.normal(np.sin(theta * np.geomspace(1e3, 1e4, 5)), 0.05)
    with pytest.warns(fm.SimulationWarning, match="only 30 distinct points"):
        fm.from_simulations(theta, data + theta, prior={"a": (0, 1)}, random_state=0)
    with pytest.raises(ValueError, match="only 10 distinct points"):
        fm.from_simulations(np.ceil(10 * theta) - 0.5, data, prior={"a": (0, 10)}, random_state=0)


def test_held_out_rows_are_of_whole_points():
    points = number_points(np.random.default_rng(0).permutation(np.arange(8000) % 80)[:, None])
    ordered = points[holding_out_whole(points)]
    assert sorted(ordered) == sorted(points)
    for cut in 1000, 2000, 4000, 6000:
        assert not set(ordered[:cut]) & set(ordered[cut:])


def test_statistics_that_jump_between_points_are_not_filled_in():
    rng, prior = np.random.default_rng(0), Prior({"a": (0, 1)}, None)
    theta = rng.permutation(rng.random((60, 1)).repeat(20, axis=0))
    settings = FitSettings(
        prior.support, "local", Raw(Layout.of_table((Part(1, 1, "float64"),), 30, 30)), (1, 1)
    )
    smooth, rough = (
        error_when_filled(theta, rng.normal(mean, 0.05), prior, settings, rng)
        for mean in (theta * np.ones(30), np.sin(theta * np.geomspace(1e3, 1e4, 30)))
    )
    assert smooth < rough == np.inf
