"""Small models whose joint posterior is known, through both `fit` and `refine`."""

import itertools

import numpy as np
import pytest

from bench.accuracy import exact_cases
from bench.accuracy.exact_cases import CASES, LEAST_SHARE_OF_ALL, METHODS, check, passes

QUICK = (
    "an_unordered_category",
    "failures_are_data",
    "a_circular_prior-across",
    "noise_of_a_billionth",
)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_the_exact_one(case, method):
    check(case, method, seed=0)


def test_other_seeds_meet_the_same_tolerances():
    runs = itertools.product(QUICK, METHODS, range(1, 4))
    assert np.mean([passes(*run) for run in runs]) >= LEAST_SHARE_OF_ALL


def test_a_posterior_that_is_half_an_sd_off_does_not_pass(monkeypatch):
    solve = exact_cases.solver("fit", 0)

    def solve_for_other_data(simulate, prior, data):
        return solve(simulate, prior, np.subtract(data, 0.05))

    monkeypatch.setattr(exact_cases, "solver", lambda method, seed: solve_for_other_data)
    assert not passes("a_circular_prior-near", "fit", 0)
