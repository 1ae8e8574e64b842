import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from fastmeta._kernels.density.gaussians import propose_steps, shares_of
from tests.kernels.strategies import generators

sizes = st.integers(1, 40), st.integers(1, 6), st.integers(1, 5)


def random_mixture(rng, q, k):
    factors = np.tril(rng.normal(size=(k, q, q)), -1) / 2 + np.eye(q) * rng.uniform(
        0.5, 2, (k, q, 1)
    )
    return rng.dirichlet(np.ones(k)), rng.normal(size=(k, q)), factors


@given(generators, *sizes)
def test_shares_match_scipy(rng, n, q, k):
    (weights, means, factors), points = random_mixture(rng, q, k), rng.normal(size=(q, n))
    laws = map(stats.multivariate_normal, means, factors @ factors.mT)
    logs = np.log(weights)[:, None] + np.reshape([law.logpdf(points.T) for law in laws], (k, n))
    heights = np.log(weights / np.linalg.det(factors)) - q / 2 * np.log(2 * np.pi)
    shares, total = shares_of(points, means, np.linalg.inv(factors), heights)
    assert_allclose(shares, special.softmax(logs, axis=0), atol=1e-9)
    assert_allclose(total, special.logsumexp(logs, axis=0), atol=1e-9)


@given(generators, *sizes)
def test_steps_match_their_twin(rng, n, q, k):
    mixture = weights, means, factors = random_mixture(rng, q, k)
    points, shares = rng.normal(size=(q, n)), rng.dirichlet(np.ones(k), n).T
    fresh, (steps, picks), noise = rng.random(n) < 0.5, rng.random((2, n)), rng.normal(size=(n, q))
    found = propose_steps(points, shares, mixture, fresh, steps, picks, noise)
    for i in range(n):
        c = np.cumsum(weights if fresh[i] else shares[:, i]).searchsorted(picks[i])
        kept = np.sqrt(1 - steps[i] ** 2) * (points[:, i] - means[c])
        assert_allclose(found[:, i], means[c] + kept + steps[i] * factors[c] @ noise[i], atol=1e-12)
