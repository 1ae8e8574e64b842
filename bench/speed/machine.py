"""Print this machine's description and measured limits, as JSON."""

import importlib.metadata
import json
import os
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_info

from fastmeta._kernels.machinery.simd import REGISTER_BYTES

PACKAGES = "numba", "numpy", "scikit-learn", "faiss-cpu", "jax"


def fastest(work: Callable[[], Any]) -> float:
    return min(timeit.repeat(work, number=1, repeat=9))


def main() -> None:
    values, square = np.ones(1 << 25), np.ones((1536, 1536))
    cores = len(os.sched_getaffinity(0))
    pool, parts = ThreadPoolExecutor(cores), [len(values) // cores] * cores
    description = {
        "processor": f"{binding.get_host_cpu_name()}, {8 * REGISTER_BYTES}-bit vectors",
        "cores": cores,
        "blas_kernel": next(
            each.get("architecture") for each in threadpool_info() if each["user_api"] == "blas"
        ),
        "versions": {name: importlib.metadata.version(name) for name in PACKAGES},
        "bytes_read": values.nbytes / fastest(lambda: values @ values),
        "bytes_written": values.nbytes / fastest(lambda: list(pool.map(np.ones, parts))),
        "multiply_adds": len(square) ** 3 / fastest(lambda: square @ square),
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main()
