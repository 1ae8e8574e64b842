"""Hypothesis strategies for arrays as users hold them."""

import numpy as np
from hypothesis import strategies as st

generators = st.integers(0, 2**32).map(np.random.default_rng)
float_types = st.sampled_from([np.float32, np.float64])
number_types = st.sampled_from([np.float32, np.float64, np.int32, np.uint8])


def _read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


# Each keeps the values, and changes how they lie in memory.
layouts = st.sampled_from(
    [
        np.ascontiguousarray,
        np.asfortranarray,
        _read_only,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
    ]
)
