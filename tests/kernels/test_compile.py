import numpy as np

from fastmeta._kernels.compile import kernel
from fastmeta._kernels.loops import drop_unless_finite


def test_a_kernel_with_nowhere_to_cache_still_runs():
    exec("def double(x): return 2 * x", scope := {})
    assert kernel(scope["double"])(4) == 8


def test_any_flaw_fails_its_own_data_set():
    values, lengths = np.full((23, 7, 3), 1e308), np.full(23, 7)
    for i in range(21):
        values[i].flat[i] = (np.nan, np.inf, -np.inf)[i % 3]
    assert drop_unless_finite(values, lengths) == 21
    assert lengths.tolist() == [0] * 21 + [7, 7]
