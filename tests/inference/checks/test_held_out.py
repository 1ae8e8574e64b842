"""The doubts that held-out simulations raise, each with its own cause."""

from types import SimpleNamespace

import numpy as np
import pytest

from fastmeta._inference.checks.held_out import doubt_of_pool
from fastmeta._inference.summaries.candidates import VALUES, Candidate, Pool
from fastmeta._inference.summaries.weighing import Trial, groups_of

RNG = np.random.default_rng(0)
THETA = RNG.normal(0, 2, (1_000, 2))
DATA, GROUPS = RNG.normal(THETA), groups_of(THETA, RNG)
RIVALS = Trial(GROUPS, np.ones(GROUPS.shape, bool)).rivals
POSTERIOR = SimpleNamespace(
    points=RNG.normal(size=(2_000, 2)),
    cloud=SimpleNamespace(warp=lambda points: points),
    target=SimpleNamespace(support=SimpleNamespace(free=[True, True])),
)


def candidate(name, shift=0, sd=1):
    gaps = (DATA[RIVALS[:, :1]] + shift - THETA[RIVALS]) / sd
    return Candidate(name, None, -np.square(gaps).sum(axis=2) / 2)


def doubt(pool, share_kept=1.0):
    return doubt_of_pool(pool, THETA[RIVALS], POSTERIOR, ("a", "b"), share_kept)


def test_a_right_likelihood_raises_none():
    assert doubt(Pool.of([candidate(VALUES), candidate("blurred", sd=3)])) is None


@pytest.mark.parametrize(
    ("flaw", "cause"), [({"shift": [0, 0.8]}, "b was at least"), ({"sd": 0.4}, "too sure")]
)
def test_a_flaw_is_named(flaw, cause):
    assert cause in doubt(Pool.of([candidate(VALUES, **flaw)])).cause


def test_information_that_another_candidate_has_is_missed():
    both = [candidate("the statistics", sd=np.array([1, 1e3])), candidate(VALUES)]
    found = doubt(Pool(both, np.array([1.0, 0]), np.ones(2)))
    assert found.cause == f"{VALUES} tell more about b than the result does"
    assert "statistics=" in found.remedy


def test_values_that_were_cut_off_are_missed():
    assert "the first 10% of the values" in doubt(Pool.of([candidate(VALUES)]), 0.1).cause
