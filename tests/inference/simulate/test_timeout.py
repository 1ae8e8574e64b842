"""Runs that hang."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

import fastmeta as fm
from fastmeta._inference.simulate.timeout import Timed, TimedOut

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")


def test_hung_runs_are_failures_and_the_result_says_where(tmp_path):
    def simulate(theta, rng):
        if theta[1] > 0.95:
            time.sleep(600)
        return rng.normal(theta[0], 0.1)

    model = fm.Model(simulate, {"a": (0, 1), "b": (0, 1)})
    with ThreadPoolExecutor(8) as pool, pytest.warns(fm.SimulationWarning, match="runs timed out"):
        estimate = fm.fit(model, 0.5, n_simulations=200, executor=pool, timeout=1, random_state=0)
    theta = estimate.simulations.theta
    assert_array_equal(estimate.timed_out, theta[theta[:, 1] > 0.95])
    assert f"{len(estimate.timed_out)} runs timed out, with b from 0.9" in str(estimate)
    assert estimate.mean[0] == pytest.approx(0.5, abs=0.05)
    estimate.save(tmp_path / "estimate.zip")
    assert str(fm.load(tmp_path / "estimate.zip")) == str(estimate)


def test_a_compiled_call_is_given_up_too_and_others_draw_as_before():
    stop = np.zeros(1)

    @njit
    def simulate(theta, rng, stop):
        while theta[0] > stop[0]:
            theta[1] += rng.random()
        return rng.random()

    timed, rng = Timed(simulate, 0.5), np.random.default_rng(0)
    with pytest.raises(TimedOut):
        timed(np.ones(2), rng, stop)
    stop[0] = 2
    assert [timed(np.zeros(2), rng, stop), rng.random()] == np.random.default_rng(0).random(
        2
    ).tolist()


@pytest.mark.parametrize("seconds", [0, -1, np.nan, "1"])
def test_a_bad_timeout_is_refused(seconds):
    with pytest.raises(ValueError, match="positive number of seconds"):
        fm.fit(fm.examples.ma2(), np.zeros(100), timeout=seconds)
