import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fastmeta._inference.amortised.joint.mixture import _normal_tables
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._kernels.density.mixture_draws import draw_mixtures
from fastmeta._kernels.density.mixture_head import MAX_SKEW, count_outputs
from tests.kernels.density.test_mixture_net import problem, twin_outputs


def twin_draw(mixture, origin, box, whitener, noise):
    d = len(origin)
    own = mixture[special.softmax(mixture[:, 0]).cumsum()[:-1].searchsorted(noise[0])]
    factor, point = np.eye(d), origin.copy()
    factor[np.tril_indices(d, -1)] = own[1 + 3 * d :]
    skews = MAX_SKEW * own[1 + 2 * d : 1 + 3 * d] / np.hypot(1, own[1 + 2 * d : 1 + 3 * d])

    def normal(value, i, less=0.0):
        point[i] = value
        z = np.exp(own[1 + d + i]) * factor[i] @ (whitener @ (point - origin) - own[1 : 1 + d])
        return z + skews[i] * (np.hypot(1, z) - 1) - less

    for i, ends in enumerate(box.T.clip(-1e4, 1e4)):
        wanted = stats.truncnorm(*(normal(end, i) for end in ends)).ppf(special.ndtr(noise[1 + i]))
        point[i] = optimize.brentq(normal, *ends, (i, wanted))
    return point


@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (-0.5, 1), (1.5, np.inf), (-np.inf, -1)])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (3, 3)])
def test_draws_match_their_twin(k, d, ends):
    rng = np.random.default_rng(0)
    mixtures = rng.normal(0, 0.2, (2, k, count_outputs(1, d, True)))
    origins, box = rng.normal(0, 0.2, (2, d)), np.array(ends, float)[:, None].repeat(d, axis=1)
    whitener, noise = (
        np.eye(d) + np.tril(rng.normal(0, 0.1, (d, d))),
        rng.normal(size=(2, 8, 1 + d)),
    )
    noise[..., 0] = rng.random((2, 8))
    expected = [
        [twin_draw(mixtures[i], origins[i], box, whitener, row) for row in noise[i]] for i in (0, 1)
    ]
    found = draw_mixtures(mixtures, origins, box, whitener, noise, _normal_tables())
    assert_allclose(found, expected, atol=2e-3)


def test_a_nets_mixtures_are_its_outputs():
    head = Head(3, 2, True, cut=True)
    weights, inputs, _ = problem(head, n=200)
    expected = twin_outputs(weights.astype(float), head.shape(5), inputs)[:, :24]
    assert_allclose(
        MixtureNet(head, weights).mixtures(inputs), expected.reshape(200, 3, 8), atol=1e-5
    )
