"""Which moves between the last two rounds raise a doubt."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from fastmeta._inference.checks.convergence import Earlier, doubt_of_rounds
from fastmeta._inference.density.pooled import Pooled

NORMAL = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(2_000) + 0.5) / 2_000))
SUPPORT = SimpleNamespace(free=np.ones(1, bool), discrete=np.zeros(1, bool), coordinates=np.asarray)


def likelihood(centre):
    return Pooled((lambda points: -np.square(points[:, 0] - centre) / 2,))


def posterior(centre):
    cloud, theta = SimpleNamespace(height=np.ones_like), centre + NORMAL[:, None]
    target = SimpleNamespace(support=SUPPORT, cloud=cloud, level=0, likelihood=likelihood(centre))
    return SimpleNamespace(target=target, points=theta, theta=theta, sd=np.ones((1, 1)))


def doubt(move, growth=1, alike=None):
    return doubt_of_rounds(posterior(0), Earlier(posterior(move), growth, alike), ("a",))


@pytest.mark.parametrize(("growth", "most"), [(1, 0.4), (2, 0.4), (3, 0.566), (100, 0.566)])
def test_a_far_larger_round_may_move_a_little_further(growth, most):
    assert doubt(most - 0.01, growth) is None
    assert "the mean of a changed" in doubt(most + 0.01, growth).cause


def test_a_move_passes_only_if_the_new_powers_alone_made_it():
    assert doubt(1.1, alike=likelihood(0.1)) is None
    assert doubt(1.1, alike=likelihood(0.6))
    assert doubt(1.3, alike=likelihood(0.1))
