"""An @njit simulator of named data gives what Python would, without being called from Python."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

import fastmeta as fm
from fastmeta._inference.simulate import callers


@njit
def named(theta, rng):
    if theta[0] > 1.9:
        raise ValueError("too high")
    values, times = rng.normal(theta[0], 1, 3), np.arange(3.0)
    events = rng.random(rng.poisson(2 + theta[0] ** 2))
    if 1.5 < theta[0] < 1.55:  # Python must put these in order.
        times, values = times[::-1].copy(), values[::-1].copy()
    return {"events": events, "time": times, "values": values}


@njit
def supervised(theta, rng, x):
    return {"y": theta[0] * x + rng.standard_normal(len(x)), "z": rng.normal(theta[0], 1, 2)}


def both_ways(monkeypatch, run):
    calls, fill_row = [], callers.PlainCaller._fill_row
    monkeypatch.setattr(
        callers.PlainCaller, "_fill_row", lambda *given: calls.append(fill_row(*given))
    )
    compiled, n_from_python = run(), len(calls)
    monkeypatch.setattr(callers, "_packs_as_it_comes", lambda *_: False)
    assert_array_equal(compiled, run())
    assert n_from_python < 0.2 * len(calls)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", ["fit", "train"])
def test_random_lengths_grids_and_errors(monkeypatch, call):
    missing = 0.1 if call == "train" else None
    model = fm.Model(named, {"a": (-2, 2)}, on_error="skip", missing=missing)
    data = dict(named(np.array([1.5]), np.random.default_rng(0)))

    def run():
        if call == "train":
            return fm.train(model, n_simulations=1_000, random_state=0).estimate(data).mean
        return fm.fit(model, data, n_simulations=500, random_state=0).simulations.statistics

    both_ways(monkeypatch, run)


@pytest.mark.filterwarnings("ignore")
def test_the_observed_inputs(monkeypatch):
    model = fm.Model(supervised, {"a": (-2, 2)}, inputs=lambda rng: rng.normal(size=5))
    x = np.linspace(-1, 1, 5)
    data = x, dict(supervised(np.array([0.5]), np.random.default_rng(0), x))
    both_ways(monkeypatch, lambda: fm.fit(model, data, n_simulations=500, random_state=0).mean)
