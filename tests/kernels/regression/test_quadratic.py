import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmeta._kernels.regression.quadratic import expand
from tests.kernels import naive
from tests.kernels.strategies import float_types, generators, layouts

kinds = st.sampled_from(["none", "squares", "unique", "all"])


@given(generators, st.integers(0, 40), st.integers(1, 35), kinds, float_types, layouts)
def test_expand_matches_its_twin(rng, n, d, products, dtype, layout):
    inputs = layout(rng.normal(size=(n, d)).astype(dtype))
    assert_array_equal(expand(inputs, products), naive.expand(inputs, products), strict=True)


def test_expand_of_many_blocks():
    inputs = np.random.default_rng(0).normal(size=(50_001, 7))
    assert_array_equal(expand(inputs, "unique"), naive.expand(inputs, "unique"))
