"""A loop over a user's compiled supervised simulator, on inputs that are given.

It keeps the conventions of `fastmeta._kernels.loops`.
"""

from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array, kernel
from fastmeta._kernels.loops import put_result


@kernel
def simulate_targets(
    simulate: Any,
    theta: Array,
    rng: np.random.Generator,
    inputs: Array,
    out: Array,
    cursor: Array,
) -> bool:
    """Fill ``out``, of shape (n, rows, k), with the targets of each θ and its own inputs."""
    for i in range(cursor[0], len(theta)):
        cursor[0] = i
        targets = simulate(theta[i].copy(), rng, inputs[i].copy())
        if not put_result(targets, out[i], out.shape[1], 0, out.shape[2], cursor):
            return False
    return True
