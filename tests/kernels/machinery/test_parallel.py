import numba
import numpy as np
import pytest

from fastmeta._kernels.machinery.compile import kernel
from fastmeta._kernels.machinery.parallel import address_for, parallel_kernel, run_at

two_threads = pytest.mark.skipif(numba.get_num_threads() < 2, reason="needs two threads")


@parallel_kernel
def mark(span, step, out):
    if step < 0:
        raise ValueError("negative")
    for i in range(*span):
        out[i] += step * span[0] + 1


@kernel
def mark_first(address, n, step, out):
    run_at(address, n, (step, out))


@two_threads
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_blocks_cover_each_item_once(dtype):
    mark(4, 10, 10, out := np.zeros(11, dtype))
    assert out.tolist() == [1, 1, 21, 21, 21, 51, 51, 71, 71, 71, 0]


@two_threads
def test_an_error_on_a_thread_is_not_lost():
    with pytest.raises(MemoryError, match="mark failed"):
        mark(4, 10, -1, np.zeros(10))


def test_a_kernel_runs_another_by_its_address_and_passes_errors_on():
    address = address_for(mark, 1, out := np.zeros(4))
    mark_first(address, 3, 1, out)
    assert out.tolist() == [1, 1, 1, 0]
    with pytest.raises(ValueError, match="negative"):
        mark_first(address, 3, -1, out)
