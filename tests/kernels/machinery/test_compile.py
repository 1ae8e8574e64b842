import os

import numpy as np
import pytest
from numba import njit

from fastmeta._kernels.machinery.compile import kernel
from fastmeta._kernels.machinery.simd import REGISTER_BYTES
from fastmeta._kernels.simulation.user_loops import drop_unless_finite, link, simulate_rows


def test_a_kernel_with_nowhere_to_cache_still_runs():
    exec("def double(x): return 2 * x", scope := {})
    assert kernel(scope["double"])(4) == 8


def test_any_flaw_fails_its_own_data_set():
    values, lengths = np.full((23, 7, 3), 1e308), np.full(23, 7)
    for i in range(21):
        values[i].flat[i] = (np.nan, np.inf, -np.inf)[i % 3]
    assert drop_unless_finite(values, lengths) == 21
    assert lengths.tolist() == [0] * 21 + [7, 7]


def test_vectors_refuse_an_array_that_is_not_contiguous():
    with pytest.raises(TypeError, match="C-contiguous"):
        drop_unless_finite(np.zeros((4, 6, 2))[::-1], np.full(4, 6))


def test_no_result_is_written_past_the_buffer():
    simulate, rng = njit(lambda theta, rng, n: np.ones(n)), np.random.default_rng(0)
    memory, cursor = np.zeros((9, 4, 1)), np.zeros(3, np.int64)
    arguments = (
        None,
        np.array([30]),
        np.zeros((1, 1)),
        rng,
        np.zeros((0, 4), np.uint64),
        np.zeros(5, np.uint64),
        0,
        memory[:1],
        cursor,
        np.zeros(1, bool),
    )
    calls = [(None, ()), (simulate, (np.zeros(1), rng, 1)), (None, ()), (None, ())]
    assert not link(simulate_rows, calls, *arguments)(*arguments)
    assert not memory.any()


@pytest.mark.skipif("VECTOR_BITS" not in os.environ, reason="checks tests.kernels.widths")
def test_the_vectors_have_the_width_that_was_asked_for():
    assert int(os.environ["VECTOR_BITS"]) == 8 * REGISTER_BYTES
