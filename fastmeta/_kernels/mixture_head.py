"""A mixture of Gaussians whose parameters are a net's outputs, for a batch in the vector lanes.

A component has a logit, d means, d log precisions a, and either no couplings or one u for each pair
j < i. With r the target less the mean, zᵢ = exp(aᵢ)(rᵢ + Σ uᵢⱼrⱼ) is standard normal. With d = 0
the head is a classifier, and each component's log density is given as a target.
"""

from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array, inline, kernel
from fastmeta._kernels.dense import BATCH, REGISTERS, TILE
from fastmeta._kernels.simd import load, splat, store, where_less
from fastmeta._kernels.simd_math import exp

MAX_LOG_PRECISION = 12.0


def count_outputs(n_components: int, d: int, coupled: bool) -> int:
    """Return how many numbers describe a mixture."""
    return n_components * (1 + 2 * d + coupled * d * (d - 1) // 2)


@inline
def count_notes(n_components: int, d: int) -> int:
    """Return how many features `score` leaves for `differentiate`."""
    return 4 + n_components * (1 + 3 * d)


@inline
def _row(table: Array, row: int, lane: int) -> Any:
    return load(table, row * BATCH + lane, REGISTERS)


@inline
def _larger(left: Any, right: Any) -> Any:
    return where_less(left, right, right, left)


@kernel
def score(outputs: Array, targets: Array, n: int, d: int, coupled: int, notes: Array) -> None:
    """Leave in the first four rows of ``notes`` the log density, as n₀ - n₁ + log(n₂ / n₃).

    It lacks the Gaussian's constant. Each component adds its weighted log density, r, zᵢ exp(aᵢ)
    and z².
    """
    size = 1 + 2 * d + coupled * d * (d - 1) // 2
    zero = splat(0, _row(outputs, 0, 0))
    half, most = splat(0.5, zero), splat(MAX_LOG_PRECISION, zero)
    for lane in range(0, BATCH, TILE):
        top = top_logit = splat(-np.inf, zero)
        for k in range(n):
            own, kept = k * size, 4 + k * (1 + 3 * d)
            joint, pair = _row(outputs, own, lane), own + 1 + 2 * d
            top_logit = _larger(top_logit, joint)
            if d == 0:
                joint = joint + _row(targets, k, lane)
            for i in range(d):
                gap = _row(targets, i, lane) - _row(outputs, own + 1 + i, lane)
                store(notes, (kept + 1 + i) * BATCH + lane, gap)
                for j in range(i * coupled):
                    gap = gap + _row(outputs, pair + j, lane) * _row(notes, kept + 1 + j, lane)
                pair += i
                log_precision = _larger(zero - most, _row(outputs, own + 1 + d + i, lane))
                log_precision = where_less(log_precision, most, log_precision, most)
                precision = exp(log_precision)
                z = precision * gap
                store(notes, (kept + 1 + d + i) * BATCH + lane, z * precision)
                store(notes, (kept + 1 + 2 * d + i) * BATCH + lane, z * z)
                joint = joint + log_precision - half * z * z
            store(notes, kept * BATCH + lane, joint)
            top = _larger(top, joint)
        mass = weight = zero
        for k in range(n):
            mass = mass + exp(_row(notes, 4 + k * (1 + 3 * d), lane) - top)
            weight = weight + exp(_row(outputs, k * size, lane) - top_logit)
        store(notes, lane, top)
        store(notes, BATCH + lane, top_logit)
        store(notes, 2 * BATCH + lane, mass)
        store(notes, 3 * BATCH + lane, weight)


@kernel
def differentiate(outputs: Array, n: int, d: int, coupled: int, notes: Array) -> None:
    """Replace the outputs by the gradient of minus the batch's mean log density."""
    size = 1 + 2 * d + coupled * d * (d - 1) // 2
    zero = splat(0, _row(outputs, 0, 0))
    one, unit, floor = splat(1, zero), splat(1 / BATCH, zero), splat(-19, zero)
    for padding in range(n * size * BATCH, len(outputs), TILE):
        store(outputs, padding, zero)
    for lane in range(0, BATCH, TILE):
        for k in range(n):
            own, kept = k * size, 4 + k * (1 + 3 * d)
            lag = _row(notes, kept, lane) - _row(notes, 0, lane)
            # The floor of exp would let a far component's huge z² into the gradient.
            share = where_less(lag, floor, zero, unit * exp(lag) / _row(notes, 2, lane))
            prior = exp(_row(outputs, own, lane) - _row(notes, 1, lane)) / _row(notes, 3, lane)
            store(outputs, own * BATCH + lane, unit * prior - share)
            for j in range(d):
                pull, gap = (
                    _row(notes, kept + 1 + d + j, lane),
                    share * _row(notes, kept + 1 + j, lane),
                )
                for i in range(j + 1, d * coupled):
                    pair = own + 1 + 2 * d + i * (i - 1) // 2 + j
                    later = _row(notes, kept + 1 + d + i, lane)
                    pull = pull + later * _row(outputs, pair, lane)
                    store(outputs, pair * BATCH + lane, later * gap)
                store(outputs, (own + 1 + j) * BATCH + lane, zero - share * pull)
                excess = _row(notes, kept + 1 + 2 * d + j, lane) - one
                store(outputs, (own + 1 + d + j) * BATCH + lane, share * excess)
