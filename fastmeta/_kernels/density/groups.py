"""The sampler of a hierarchy: the normal base of a group's likelihood, and each group's own step.

Both are parallel over the groups of every chain. The priors are the user's SciPy functions, so
Python evaluates those between two calls.
"""

import math

import numpy as np

from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._typing import Array

_TILE = 32  # Rows that go through each loop together, which the compiler then vectorises.


def base_residuals(
    inputs: Array,
    summaries: Array,
    box: Array,
    factors: Array,
    coefficients: Array,
    whitener: Array,
) -> tuple[Array, Array]:
    """Standardise ``(n, m)`` summaries given ``(n, k)`` inputs, and sum each row's log scales.

    A term is the product of three ``factors``, which are inputs held to the ``box``, or k for 1.
    The ``(f, 2 m)`` coefficients give the means and then the log scales. Outside the box the means
    go on along their first k terms, which are the inputs themselves.
    """
    residuals, log_scales = np.empty(summaries.shape), np.empty(len(inputs))
    given = inputs, summaries, box, factors, coefficients, whitener
    n_tiles = -(-len(inputs) // _TILE)
    n_blocks = count_blocks(n_tiles, _TILE * (coefficients.size + 20 * len(whitener)))
    _standardise(n_blocks, n_tiles, *map(np.ascontiguousarray, given), residuals, log_scales)
    return residuals, log_scales


@parallel_kernel
def _standardise(
    span: Span,
    inputs: Array,
    summaries: Array,
    box: Array,
    factors: Array,
    coefficients: Array,
    whitener: Array,
    residuals: Array,
    log_scales: Array,
) -> None:
    (n, k), m = inputs.shape, len(whitener)
    inside, sums, term = np.ones((k + 1, _TILE)), np.zeros((2 * m, _TILE)), np.zeros(_TILE)
    for first in range(span[0] * _TILE, span[1] * _TILE, _TILE):
        count = min(_TILE, n - first)
        for i in range(count):
            for a in range(m):
                sums[a, i], sums[m + a, i] = -summaries[first + i, a], 0.0
            for j in range(k):
                inside[j, i] = min(max(inputs[first + i, j], box[0, j]), box[1, j])
                if inside[j, i] != inputs[first + i, j]:
                    for a in range(m):
                        sums[a, i] += (inputs[first + i, j] - inside[j, i]) * coefficients[j, a]
        for f in range(len(coefficients)):
            x, y, z = inside[factors[0, f]], inside[factors[1, f]], inside[factors[2, f]]
            for i in range(_TILE):
                term[i] = x[i] * y[i] * z[i]
            for a in range(2 * m):
                own, coefficient = sums[a], coefficients[f, a]
                for i in range(_TILE):
                    own[i] += coefficient * term[i]
        for i in range(count):
            log_scales[first + i] = 0.0
            for b in range(m):
                white = 0.0
                for a in range(m):
                    white -= sums[a, i] * whitener[a, b]
                residuals[first + i, b] = white * math.exp(-sums[m + b, i])
                log_scales[first + i] += sums[m + b, i]


def accept_steps(
    state: Array, terms: Array, new: Array, new_terms: Array, n_cancelled: int, slack: Array
) -> None:
    """Let each of n groups accept or refuse its own step, in place.

    States are ``(n, p)``. The ``(t, n)`` terms of a log density are the prior's, and last the
    likelihood. The first ``n_cancelled`` equal the proposal's. ``slack`` is standard exponential.
    """
    n_blocks = count_blocks(len(state), 8 * (state.shape[1] + len(terms)))
    _accept(n_blocks, len(state), state, terms, new, new_terms, n_cancelled, slack)


@parallel_kernel
def _accept(
    span: Span,
    state: Array,
    terms: Array,
    new: Array,
    new_terms: Array,
    n_cancelled: int,
    slack: Array,
) -> None:
    for i in range(span[0], span[1]):
        gain, is_allowed, is_stranded = slack[i], True, False
        for t in range(len(terms)):
            is_allowed &= new_terms[t, i] > -np.inf
            is_stranded |= terms[t, i] == -np.inf
            if t >= n_cancelled:
                gain += new_terms[t, i] - terms[t, i]
        if is_allowed and (is_stranded or gain > 0):
            for j in range(state.shape[1]):
                state[i, j] = new[i, j]
            for t in range(len(terms)):
                terms[t, i] = new_terms[t, i]
