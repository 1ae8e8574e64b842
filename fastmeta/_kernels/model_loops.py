"""Loops over the compiled error function and prior of a user's own model.

They are serial, because ``prange`` loses exceptions. ``loops.link`` binds the functions.
"""

from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array, kernel


@kernel
def tabulate_errors(error: Any, nets: Array, points: Array, out: Array, stop: Array) -> None:
    """Fill ``out``, of shape (P, n), with ``error(point, net)``. The function gets copies."""
    point, net = np.empty(points.shape[1]), np.empty(nets.shape[1])
    for p in range(len(nets)):
        for i in range(len(points)):
            if stop[0]:
                return
            for j in range(len(net)):
                net[j] = nets[p, j]
            for j in range(len(point)):
                point[j] = points[i, j]
            out[p, i] = error(point, net)


@kernel
def draw_nets(prior: Any, rng: np.random.Generator, out: Array, stop: Array) -> int:
    """Fill the rows of ``out`` with flattened draws. Return the size of one that does not fit."""
    for p in range(len(out)):
        if stop[0]:
            break
        values = np.asarray(prior(rng)).ravel()
        if len(values) != out.shape[1]:
            return len(values)
        for j in range(len(values)):
            out[p, j] = values[j]
    return out.shape[1]
