"""Models whose noise is a cheap last stage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmeta as fm
from bench.accuracy.real_models import grid, moments
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.noise.emulator import OutputEmulator

TIMES, PRIOR = np.linspace(0, 4, 8), {"start": (20, 200), "rate": (0.1, 2)}
COUNTS = np.array([83, 59, 41, 24, 15, 12, 9, 3])
POINTS = grid((20, 200, 300), (0.1, 2, 300))
pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")


def curve(theta, rng=None):
    return theta[..., :1] * np.exp(-theta[..., 1:2] * TIMES)


def counts(theta, rng, means):
    return rng.poisson(means)


MODEL = fm.Model(curve, PRIOR, noise=counts)


def assert_exact(estimate, shift=0.25, width=1.2):
    mean, sd = moments(POINTS, stats.poisson.logpmf(COUNTS, curve(POINTS)).sum(axis=1))
    assert np.max(np.abs(estimate.mean - mean) / sd) < shift
    assert np.max(np.abs(np.log(estimate.sd / sd))) < np.log(width)


def test_forty_runs_give_the_posterior_and_serve_again(tmp_path):
    calls = []

    def named(theta, rng):
        calls.append(theta)
        return {"time": TIMES, "mean": curve(theta)}

    model = fm.Model(named, PRIOR, noise=lambda theta, rng, x: rng.poisson(x["mean"]))
    estimate = fm.fit(model, COUNTS, n_simulations=40, random_state=0, checkpoint=tmp_path / "runs")
    assert len(calls) == estimate.n_simulations == len(estimate.simulations) == 40
    assert_exact(estimate)
    assert "more runs would hardly narrow it" in str(estimate)
    predictions = estimate.predict(300, random_state=0)
    assert predictions[:, -1].var() == pytest.approx(predictions[:, -1].mean(), rel=0.35)

    estimate.save(tmp_path / "estimate.zip")
    loaded = fm.load(tmp_path / "estimate.zip", model)
    assert str(loaded) == str(estimate)
    assert_array_equal(loaded.simulations.statistics, estimate.simulations.statistics)
    elsewhere = fm.Model(None, PRIOR, noise=model.noise)
    assert_exact(
        fm.fit(elsewhere, COUNTS, n_simulations=0, simulations=tmp_path / "runs", random_state=0)
    )
    with pytest.raises(ValueError, match="outputs without their noise"):
        fm.fit(fm.Model(curve, PRIOR), COUNTS, simulations=loaded.simulations)


def test_an_output_that_few_runs_cannot_teach_makes_it_wide_and_says_so():
    model = fm.Model(
        lambda theta, rng: theta + 0.1 * np.sin(3000 * theta),
        {"a": (-1, 1)},
        noise=lambda theta, rng, output: rng.normal(output, 0.01),
    )
    with pytest.warns(fm.ConvergenceWarning, match="More runs would narrow it"):
        estimate = fm.fit(model, 0.3, n_simulations=40, random_state=0)
    assert estimate.mean[0] == pytest.approx(0.3, abs=0.04) and 0.05 < estimate.sd[0] < 0.12


def test_a_simulator_with_noise_of_its_own_is_not_emulated():
    # Thinning Poisson counts leaves them Poisson.
    model = fm.Model(
        lambda theta, rng: rng.poisson(2 * curve(theta)),
        PRIOR,
        noise=lambda theta, rng, x: rng.binomial(x, 0.5),
    )
    estimate = fm.fit(model, COUNTS, n_simulations=1000, random_state=0)
    assert "emulated" not in str(estimate) and estimate.n_simulations == 1000
    assert_exact(estimate, 0.35, 1.3)
    theta = estimate.simulations.theta[-600:]
    runs = theta, np.random.default_rng(0).poisson(2 * curve(np.vstack([theta[:-1], theta[:1]])))
    runs[0][-1] = theta[0]
    assert "emulated" not in str(
        fm.fit(model, COUNTS, n_simulations=0, simulations=runs, random_state=0)
    )


def test_train_adds_the_noise():
    whole = fm.Model(lambda theta, rng: rng.poisson(curve(theta)), PRIOR)
    means = [
        fm.train(x, n_simulations=1000, random_state=0).estimate(COUNTS).mean
        for x in (MODEL, whole)
    ]
    assert_array_equal(*means)


@pytest.mark.parametrize(
    "output",
    [
        2.5,
        np.eye(2, 3),
        np.arange(3),
        {"a": 1, "b": np.ones(2)},
        pd.DataFrame({"t": [0.0, 1], "y": [2.0, 3]}),
    ],
)
def test_noise_gets_an_output_in_the_form_that_the_simulator_gave(output):
    form = OutputForm.of(output, "output")
    restored = form.restore(form.flat(output, "output"))
    assert isinstance(restored, type(output)) and OutputForm.of(restored, "output") == form
    assert_array_equal(form.flat(restored, "output"), form.flat(output, "output"))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1, 2, 3], name="day"),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.MultiIndex.from_arrays([list("aab"), [0.1, 0.2, 0.1]]),
    ],
)
def test_a_pandas_output_keeps_its_index_and_is_matched_by_it(index):
    frame = pd.DataFrame({"y": [1.5, 2.5, 3.5], "n": [1, 2, 3]}, index)
    for output in frame, frame.y:
        form = OutputForm.of(output, "output")
        assert form.restore(form.flat(output[::-1], "output")).equals(output)
        with pytest.raises(ValueError, match="another index"):
            form.flat(output.reset_index(drop=True), "output")


def test_the_emulator_leaves_a_constant_exact():
    theta = np.random.default_rng(0).uniform(size=(30, 1))
    emulator = OutputEmulator.fit(
        theta, np.c_[theta, np.tile(TIMES, (30, 1))], theta, np.array([[0], [1]])
    )
    assert (emulator(theta, np.random.default_rng(0))[:, 1:] == TIMES).all()


def test_noise_that_refuses_emulated_outputs_gets_the_real_ones():
    def noise(theta, rng, output):
        if output[0] != theta[0]:
            raise ValueError
        return rng.normal(output, 0.1)

    model = fm.Model(lambda theta, rng: theta, {"a": (0, 1)}, noise=noise)
    estimate = fm.fit(model, 0.5, n_simulations=150, random_state=0)
    assert "emulated" not in str(estimate)
    assert_allclose([estimate.mean[0], estimate.sd[0]], [0.5, 0.1], atol=0.04)
