"""Run the kernels' tests with bounds checks, at each vector width that this processor has."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from fastmeta._kernels.machinery.simd import REGISTER_BYTES

PROCESSORS = {
    128: {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    256: {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
} | {8 * REGISTER_BYTES: {}}


def run(bits):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache, "VECTOR_BITS": str(bits)}
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels"],
            env=os.environ | settings | PROCESSORS[bits],
            stdout=subprocess.PIPE,
            text=True,
        )
    print(f"Vectors of {bits} bits:\n{result.stdout}", flush=True)
    return result.returncode


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        sys.exit(any(list(pool.map(run, (n for n in PROCESSORS if n <= 8 * REGISTER_BYTES)))))
