"""The Gram matrix of a long table with five to eight features and one target.

Such rows arrive from memory about as fast as they are multiplied, so each is read with no mask and
no index, and the target and the sums are dealt with while it is packed.
"""

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.parallel import Span, block_range, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import (
    LANES,
    add_outer,
    add_to_rows,
    load,
    prefetch,
    splat,
    store,
    zero_rows,
)
from fastmeta._kernels.regression.panels import aligned_table, symmetric
from fastmeta._typing import Array

_WIDTH, _HALF = 8, 4
_REGISTERS, _HALF_REGISTERS = _WIDTH // LANES, -(-_HALF // LANES)
_TARGET, _ONE, _PADDED = _WIDTH, _WIDTH + 1, _WIDTH + 2
_PANEL_ROWS, _ROWS_AHEAD = 16, 64
_LEAST_ROWS = 1 << 16  # Fewer do not repay compiling a second kernel.


def is_narrow(features: Array, targets: Array) -> bool:
    """Tell whether `narrow_gram` suits these tables."""
    n, d = features.shape
    return n >= _LEAST_ROWS and _HALF < d <= _WIDTH and targets.shape[1] == 1


def narrow_gram(features: Array, targets: Array, shift: Array) -> Array:
    """Compute `moments.shifted_gram` for ``(n, d)`` features, d ≤ 8, and ``(n, 1)`` targets."""
    # A short row is read with the start of the next, so the kernel must leave the last ones alone.
    d, n = features.shape[1], max(len(features) - _WIDTH, 0)
    kept, origin = [*range(d), _TARGET, _ONE], np.zeros(_PADDED)
    origin[kept[:-1]] = shift
    slots = np.zeros((count_blocks(n, 24), _PADDED, _PADDED))
    _sum_blocks(len(slots), len(slots), features, targets, n, origin, slots)
    last = np.ones((len(features) - n, d + 2))
    last[:, :-1] = np.hstack([features[n:], targets[n:]]) - shift
    gram = symmetric(slots.sum(axis=0), _PADDED)[np.ix_(kept, kept)]
    return gram + np.einsum("ni,nj->ij", last, last)


@parallel_kernel
def _sum_blocks(
    span: Span, features: Array, targets: Array, n: int, origin: Array, slots: Array
) -> None:
    d, panel = features.shape[1], aligned_table(_PANEL_ROWS, _WIDTH)
    centre, half = load(origin, 0, _REGISTERS), load(origin, 0, _HALF_REGISTERS)
    for block in range(*span):
        (start, stop), gram = block_range(block, len(slots), n), slots[block]
        upper, lower = zero_rows(_HALF, half), zero_rows(_HALF, centre)
        sums = products = splat(0, centre)
        target_sum = target_squares = 0.0
        middle = origin[_TARGET]
        for first in range(start, stop, _PANEL_ROWS):
            height = min(_PANEL_ROWS, stop - first)
            for i in range(height):
                row = load(features, (first + i) * d, centre) - centre
                target = targets[uint64(first + i), 0] - middle
                store(panel, i * _WIDTH, row)
                sums += row
                products += splat(target, row) * row
                target_sum += target
                target_squares += target * target
            for i in range(0, _PANEL_ROWS, _WIDTH):
                prefetch(targets, first + i + 2 * _ROWS_AHEAD)
            for i in range(height):
                prefetch(features, (first + i + _ROWS_AHEAD) * d)
                at = i * _WIDTH
                upper = add_outer(upper, panel, at, load(panel, at, half))
                lower = add_outer(lower, panel, at + _HALF, load(panel, at, centre))
        add_to_rows(gram, 0, _PADDED, upper, half)
        add_to_rows(gram, _HALF * _PADDED, _PADDED, lower, centre)
        store(gram, _TARGET * _PADDED, products)
        store(gram, _ONE * _PADDED, sums)
        gram[_TARGET, _TARGET], gram[_ONE, _TARGET] = target_squares, target_sum
        gram[_ONE, _ONE] = stop - start
