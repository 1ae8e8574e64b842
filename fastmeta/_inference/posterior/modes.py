"""Whether draws have several modes."""

import numpy as np

from fastmeta._typing import Array

_BINS = np.linspace(0, 1, 17)  # Edges, as shares of the range of the central 98%.


def has_valley(ordered: Array) -> Array:
    """Look for a histogram bar under half as high as one on each side of it, beyond chance.

    The values are sorted along the last axis.
    """
    trim = ordered.shape[-1] // 100
    low, high = ordered[..., trim, None], ordered[..., -1 - trim, None]
    edges = low + _BINS * (high - low)
    pairs = zip(ordered.reshape(-1, ordered.shape[-1]), edges.reshape(-1, len(_BINS)), strict=True)
    ranks = np.reshape([values.searchsorted(own) for values, own in pairs], (-1, len(_BINS)))
    counts = np.diff(ranks).T
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    # The square root of a count has a standard deviation of 1/2.
    deep = (peaks > 2 * counts) & (np.sqrt(peaks) - np.sqrt(counts) > 2.8)
    return np.reshape(deep.any(axis=0), ordered.shape[:-1])
