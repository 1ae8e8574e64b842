import dataclasses

import numpy as np
import pytest
from numba import njit

import fastmeta as fm
from bench.accuracy import real_models
from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.built_in import built_in

CURVE = real_models.decay().simulate(np.array([5, 0.7]), np.random.default_rng(0))
GAPPED = np.where(np.isin(np.arange(20), [0, 1, 4, 9, 10, 15, 19]), np.nan, CURVE)
# A narrow prior, so that few simulations are enough.
WAITING = dataclasses.replace(real_models.waiting_times(), prior={"rate": (0.5, 2)})


def assert_near(estimate, mean, sd, shift=0.3, stretch=0.2):
    assert (estimate.mean - np.ravel(mean)) / np.ravel(sd) == pytest.approx(0, abs=shift)
    assert estimate.sd == pytest.approx(np.ravel(sd), rel=stretch)


@pytest.fixture(scope="module")
def fitted():
    return fm.fit(real_models.decay(), GAPPED, n_simulations=3000, random_state=0)


@pytest.fixture(scope="module")
def trained():
    return fm.train(real_models.decay(0.4), n_simulations=20_000, random_state=0)


def test_fit_gives_every_simulation_the_gaps(fitted, tmp_path):
    assert_near(fitted, *real_models.exact_decay(GAPPED[None]))
    fitted.save(tmp_path / "file")
    loaded = fm.load(tmp_path / "file", real_models.decay())
    assert np.isfinite(loaded.predict(5)).all()
    assert len(loaded.plot_fit(GAPPED)) == 1
    with pytest.raises(ValueError, match="same gaps"):
        loaded.estimator.estimate(CURVE)
    with pytest.raises(ValueError, match="gaps of other data"):
        fm.fit(real_models.decay(), CURVE, simulations=loaded.simulations)


def test_one_estimator_serves_any_gaps(trained, tmp_path):
    rng = np.random.default_rng(1)
    theta = trained.model.sample_prior(400, 1)
    curves = np.array([trained.model.simulate(each, rng) for each in theta])
    curves = np.ma.masked_array(curves, rng.random(curves.shape) < 0.25)
    estimate, (mean, sd) = (
        trained.estimate_many(curves),
        real_models.exact_decay(curves.filled(np.nan)),
    )
    assert np.median(abs(estimate.mean - mean) / sd) < 0.25
    assert np.median(abs(estimate.sd / sd - 1)) < 0.2
    trained.save(tmp_path / "file")
    assert np.array_equal(fm.load(tmp_path / "file").estimate_many(curves).mean, estimate.mean)


def test_refine_keeps_to_the_observed_gaps(trained):
    refined = trained.refine(GAPPED, n_simulations=1500, random_state=0)
    assert_near(refined, *real_models.exact_decay(GAPPED[None]))


@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")
def test_more_gaps_than_in_training_get_a_warning(trained):
    with pytest.warns(fm.MissingDataWarning, match="80% against missing=0.4"):
        trained.estimate(np.where(np.arange(20) % 5, np.nan, CURVE))


@njit
def compiled_times(theta, rng):
    times = rng.exponential(1 / theta[0], 200)
    return np.where(times > real_models.DEADLINE, np.nan, times)


def batched_times(theta, rng):
    times = rng.exponential(1 / theta, (len(theta), 200))
    return np.where(times > real_models.DEADLINE, np.nan, times)


def sized_times(theta, rng, n):
    times = rng.exponential(1 / theta[0], n)
    return np.where(times > real_models.DEADLINE, np.nan, times)


@pytest.mark.parametrize(
    ("changes", "method"),
    [
        ({"simulate": compiled_times}, "fit"),
        ({"simulate": batched_times, "batched": True, "statistics": "iid"}, "local"),
        ({"simulate": sized_times, "size": (100, 300), "statistics": "iid"}, "density"),
    ],
)
def test_time_outs_are_data(changes, method):
    model = dataclasses.replace(WAITING, **changes)
    times = real_models.waiting_times().simulate([1.0], np.random.default_rng(0))
    if method == "fit":
        estimate = fm.fit(model, times, n_simulations=3000, random_state=0)
    else:
        estimate = fm.train(model, n_simulations=10_000, method=method, random_state=0).estimate(
            times
        )
    assert_near(estimate, *real_models.exact_waiting_times(times), 0.4, 0.25)
    assert np.isnan(estimate.predict(50, random_state=0)).mean() == pytest.approx(0.35, abs=0.06)


@pytest.mark.parametrize("compile_", [njit, lambda function: function])
def test_a_simulation_can_still_fail_where_nan_is_data(compile_):
    @compile_
    def simulate(theta, rng):
        return (
            np.full(1, np.nan) if theta[0] > 0.5 else np.where(rng.random(4) < theta[0], np.nan, 1)
        )

    with pytest.warns(fm.SimulationWarning, match="were dropped"):
        estimator = fm.train(
            fm.Model(simulate, {"a": (0, 1)}, missing="simulated"),
            n_simulations=2000,
            random_state=0,
        )
    assert estimator.n_failed == pytest.approx(1000, abs=80)


@pytest.mark.parametrize("width", [1, 2, 6])
@pytest.mark.parametrize("name", ["iid", "series", "moments"])
def test_families_serve_any_gaps_and_change_nothing_without_them(name, width):
    plain = Layout.of_table((Part(2, width, "float64"),), 1, 12)
    gapped = built_in(name, dataclasses.replace(plain, missing=Missing(simulated=True)))
    rng, lengths = np.random.default_rng(0), np.tile([1, 2, 7, 12], 10)
    values = rng.normal(size=(40, 12, width)) * (np.arange(12) < lengths[:, None])[..., None]
    whole = gapped(Batch(values, lengths))
    assert whole[:, :-width] == pytest.approx(built_in(name, plain)(Batch(values, lengths)))
    values[(rng.random(values.shape) < np.linspace(0, 1, 40)[:, None, None]) & (values != 0)] = (
        np.nan
    )
    table = gapped(Batch(values, lengths))
    assert np.isfinite(table).all() and table.shape[1] == len(gapped.names)
    assert table[-1, -width:] == pytest.approx(1)


def test_simulations_from_elsewhere_may_have_gaps():
    model, rng = WAITING, np.random.default_rng(0)
    theta = model.sample_prior(5000, 0)
    data, times = batched_times(theta, rng), model.simulate([1.0], rng)
    estimator = fm.from_simulations(
        theta, data, prior=model.prior, statistics="iid", missing="simulated", random_state=0
    )
    assert_near(estimator.estimate(times), *real_models.exact_waiting_times(times), 0.4, 0.25)


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="missing must be"):
        real_models.decay(1.5)
    with pytest.raises(ValueError, match="nothing but NaN"):
        fm.fit(real_models.decay(), CURVE * np.nan)
    with pytest.raises(ValueError, match="inf"):
        fm.fit(real_models.decay(), np.where(np.isnan(GAPPED), np.inf, CURVE))
    with pytest.raises(ValueError, match="nanmean"):
        fm.fit(dataclasses.replace(real_models.decay(), statistics=np.mean), GAPPED)
    with pytest.raises(ValueError, match="nanmean"):
        fm.train(dataclasses.replace(real_models.decay(0.3), statistics=np.mean))
    with pytest.raises(ValueError, match="Only the outputs"):
        fm.fit(real_models.dosed_decay(), (np.nan, CURVE))
    with pytest.raises(ValueError, match="random length"):
        fm.fit(real_models.events(), [1.0, np.nan, 3.0])
    with pytest.raises(ValueError, match='missing="simulated"'):
        fm.train(fm.Model(lambda theta, rng: [np.nan, 1], {"a": (0, 1)}))
