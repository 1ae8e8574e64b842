"""Print, as a speed case in JSON, the CPU time of compiling for the README's example.

Its peer is compiling a fixed function. Run it with an empty cache and one thread.
"""

import contextlib
import io
import json
import time
from collections.abc import Callable

import numba
import numpy as np

from bench.timing.first_run import ROOT, readme_example


def yardstick(x: np.ndarray) -> float:
    return np.median(x[x > 0]) + np.quantile(np.cumsum(x), 0.3) + np.unique(x).std()


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        work()
    return time.process_time() - start


def main() -> None:
    seconds(lambda: exec("import fastmeta, scipy.stats"))
    first, second = (seconds(lambda: exec(readme_example(ROOT), {})) for _ in range(2))
    peer = seconds(lambda: numba.njit(yardstick)(np.ones(9)))
    print(json.dumps({"ours": first - second, "peers": {"a fixed function": peer}, "target": 0.8}))


if __name__ == "__main__":
    main()
