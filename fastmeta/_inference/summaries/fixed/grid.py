"""Statistics of a table whose values are all of one kind, and whose neighbours may be alike.

Both families average the squared cosine transform in bands, which for a Gaussian field loses
little. A grid's bands are rings, so they are few and precise. A panel's axes differ, as people and
times do, so its bands are boxes.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.fft

from fastmeta._inference.summaries.fixed.iid import TINY, NamedColumns, marginal_blocks, sort_rows
from fastmeta._kernels.simulation.summaries import standardise
from fastmeta._typing import Array

# Eigenvalues of the Laplacian, which run from 0 to 8. The rings are narrow where spectra are steep.
_RING_EDGES = np.array([0.05, 0.1, 0.2, 0.4, 0.7, 1.2, 2, 3, 4, 5, 6, 7])
# Shares of the highest frequency. The constant has a band of its own before these, in which the
# effects of whole rows and columns show.
_BOX_EDGES = np.array([0.125, 0.32, 0.62])
_OFFSETS = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)
_N_QUANTILES = 7
_LEAST_POWER = 1e-12  # As a share of the variance. It keeps the logarithm of rounding out.


def grid_blocks(
    columns: Array, lengths: Array, max_rows: int, labels: list[str]
) -> Iterator[NamedColumns]:
    """Summarise ``(columns, n, rows)`` values that vary alike along both axes."""
    grids, moments = _standardised(_row_by_row(columns), lengths, len(columns))
    mean, sd, _, skewness, kurtosis = moments.T
    table = np.column_stack([mean, np.log(sd + TINY), skewness, kurtosis])
    yield NamedColumns(["mean", "log sd", "skewness", "kurtosis"], table).of("all values")

    down, across = (
        4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in (max_rows, len(columns))
    )
    rings = np.digitize(down[:, None] + across, _RING_EDGES)
    yield _spectrum(grids, lengths, rings, sd)
    yield _variogram(grids, lengths, _OFFSETS[:2])  # These two show if the axes differ after all.
    yield _variogram(np.sqrt(np.abs(grids)), lengths, _OFFSETS[:1]).of("the sizes")


def panel_blocks(
    columns: Array, lengths: Array, max_rows: int, labels: list[str]
) -> Iterator[NamedColumns]:
    """Summarise ``(columns, n, rows)`` values that vary in another way along each axis."""
    values, counts = _row_by_row(columns), lengths * len(columns)
    for block in marginal_blocks(sort_rows(values, counts), counts, _N_QUANTILES):
        yield block.of("all values")

    grids, moments = _standardised(values, lengths, len(columns))
    down, across = (
        np.digitize(np.arange(n), np.unique(np.r_[1, (_BOX_EDGES * n).astype(int)]))
        for n in (max_rows, len(columns))
    )
    yield _spectrum(grids, lengths, down[:, None] * (across.max() + 1) + across, moments[:, 1])
    yield _variogram(grids, lengths, _OFFSETS)
    yield _variogram(np.sqrt(np.abs(grids)), lengths, _OFFSETS[:2]).of("the sizes")


def _row_by_row(columns: Array) -> Array:
    width, n, n_rows = columns.shape
    return np.ascontiguousarray(columns.transpose(1, 2, 0)).reshape(n, n_rows * width)


def _standardised(values: Array, lengths: Array, width: int) -> tuple[Array, Array]:
    """Return ``(n, rows, width)`` values at mean 0 and sd 1, with zeros past their ends."""
    standard, moments = standardise(values, lengths * width)
    grids = standard.reshape(len(values), values.shape[1] // width, width)
    return np.where((np.arange(grids.shape[1]) < lengths[:, None])[..., None], grids, 0), moments


def _spectrum(grids: Array, lengths: Array, bands: Array, sd: Array) -> NamedColumns:
    """Return the log power in each band. ``bands`` labels the frequencies. 0 is left out."""
    waves = scipy.fft.dctn(grids, s=bands.shape, axes=(1, 2), norm="ortho")
    order = 1 + bands.ravel()[1:].argsort(kind="stable")
    _, starts, counts = np.unique(bands.ravel()[order], return_index=True, return_counts=True)
    power = np.square(waves.reshape(len(grids), bands.size).take(order, axis=1))
    means = np.add.reduceat(power, starts, axis=1) / counts
    means *= len(bands) / np.maximum(lengths, 1)[:, None]
    names = [f"log power in band {i + 1}" for i in range(len(starts))]
    return NamedColumns(names, np.log(means + _LEAST_POWER) + 2 * np.log(sd + TINY)[:, None])


def _variogram(grids: Array, lengths: Array, offsets: Sequence[tuple[int, int]]) -> NamedColumns:
    """Return the log mean squared difference between values at each offset."""
    (n_rows, width), logs = grids.shape[1:], []
    for down, across in offsets:
        first, last = max(-across, 0), width - max(across, 0)
        steps = (
            grids[:, down:, first + across : last + across]
            - grids[:, : max(n_rows - down, 0), first:last]
        )
        inside = np.arange(steps.shape[1]) < (lengths - down)[:, None]
        total = (np.einsum("nij,nij->ni", steps, steps) * inside).sum(axis=1)
        logs.append(
            np.log(total / np.maximum(inside.sum(axis=1) * steps.shape[2], 1) + _LEAST_POWER)
        )
    return NamedColumns([f"log variogram at {offset}" for offset in offsets], np.column_stack(logs))
