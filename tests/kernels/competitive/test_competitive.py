import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.competitive.online import train_online
from tests.kernels import naive
from tests.kernels.strategies import float_types, generators, layouts


@given(
    generators,
    st.integers(1, 9),
    st.integers(1, 40),
    st.sampled_from([0.0, 10.0]),
    float_types,
    layouts,
)
def test_training_matches_its_twin(rng, d, k, conscience, dtype, layout):
    points, units = (
        layout(rng.normal(size=(30, d)).astype(dtype)),
        rng.normal(size=(k, d)).astype(dtype),
    )
    order, rates, frequency = rng.integers(30, size=80), rng.uniform(0, 0.5, 80), np.full(k, 1 / k)
    expected = naive.train_online(points, order, rates, units, frequency, conscience, 0.01)
    train_online(points, order, rates, units, frequency, conscience=conscience, frequency_rate=0.01)
    assert_allclose(units, expected[0], atol=100 * np.finfo(dtype).eps)
    assert_allclose(frequency, expected[1], atol=100 * np.finfo(dtype).eps)


def test_conscience_revives_dead_units():
    def count_used(conscience):
        rng = np.random.default_rng(0)
        points, units = rng.normal(size=(2000, 2)), 10 + rng.normal(size=(10, 2))
        order, rates = rng.integers(2000, size=20_000), np.full(20_000, 0.05)
        train_online(
            points,
            order,
            rates,
            units,
            np.full(10, 0.1),
            conscience=conscience,
            frequency_rate=1e-3,
        )
        return len(set(nearest_unit(points, units)))

    assert count_used(0) < 4
    assert count_used(3000) == 10
