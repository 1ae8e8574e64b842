"""Metropolis chains on Bilbro's equation 3, for competitive nets.

A chain walks in the unit cube, where the prior is flat, and a table of the prior's quantiles turns
a position into weights. A sweep moves each unit in turn. The least error of the units before it
and of those after it are kept for each sample, so a proposal costs one unit's distances.
"""

import math

import numpy as np

from fastmeta._kernels.machinery.compile import inline, kernel, square
from fastmeta._kernels.machinery.simd_math import sum_first
from fastmeta._typing import Array

_N_SCALES = 10  # Steps run from the whole prior down to 2⁻⁹ of it, so that no tuning is needed.
_PROPOSALS = 3


@kernel
def sweep_chains(
    sets: Array,
    quantiles: Array,
    squared: bool,
    betas: Array,
    rng: np.random.Generator,
    positions: Array,
    nets: Array,
    trace: Array,
    stop: Array,
) -> None:
    """Advance the ``(N, k, d)`` ``positions`` and ``nets`` of chains with ``(N, d, m)`` sets.

    ``quantiles`` is ``(d, knots)``, at even steps from 0 to 1. ``trace``, of shape (N, sweeps),
    gets the sum of the training errors after each sweep.
    """
    (n_chains, k, d), m = nets.shape, sets.shape[2]
    errors, after = np.empty((k, m)), np.empty((k + 1, m))
    before, others, trial, least = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    position, weight = np.empty(d), np.empty(d)
    for chain in range(n_chains):
        points, energy = sets[chain], 0.0
        for unit in range(k):
            _unit_errors(points, nets[chain, unit], squared, errors[unit])
        for sweep in range(trace.shape[1]):
            for t in range(m):
                before[t] = after[k, t] = np.inf
            for unit in range(k - 1, 0, -1):
                for t in range(m):
                    after[unit, t] = min(after[unit + 1, t], errors[unit, t])
            for unit in range(k):
                if stop[0]:
                    return
                for t in range(m):
                    others[t] = min(before[t], after[unit + 1, t])
                    least[t] = min(others[t], errors[unit, t])
                energy = sum_first(least, m)
                for _ in range(_PROPOSALS):
                    scale = 1 / (1 << int(rng.random() * _N_SCALES))
                    for j in range(d):
                        moved = positions[chain, unit, j] + scale * (rng.random() - 0.5)
                        position[j] = moved - np.floor(moved)  # Wrapping keeps it symmetric.
                        place = position[j] * (quantiles.shape[1] - 1)
                        knot = min(int(place), quantiles.shape[1] - 2)
                        rise = quantiles[j, knot + 1] - quantiles[j, knot]
                        weight[j] = quantiles[j, knot] + (place - knot) * rise
                    _unit_errors(points, weight, squared, trial)
                    for t in range(m):
                        least[t] = min(others[t], trial[t])
                    proposed = sum_first(least, m)
                    if betas[chain] * (proposed - energy) <= rng.standard_exponential():
                        energy = proposed
                        for j in range(d):
                            positions[chain, unit, j], nets[chain, unit, j] = position[j], weight[j]
                        for t in range(m):
                            errors[unit, t] = trial[t]
                for t in range(m):
                    before[t] = min(before[t], errors[unit, t])
            trace[chain, sweep] = energy


@inline
def _unit_errors(points: Array, weight: Array, squared: bool, out: Array) -> None:
    for t in range(len(out)):
        out[t] = square(points[0, t] - weight[0])
    for j in range(1, len(weight)):
        for t in range(len(out)):
            out[t] += square(points[j, t] - weight[j])
    if not squared:
        for t in range(len(out)):
            out[t] = math.sqrt(out[t])
