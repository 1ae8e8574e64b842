"""Statistics of a grid or a panel: the law of its values, and how they vary along both axes."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.fft

from fastmeta._inference.summaries.fixed.iid import TINY, NamedColumns, marginal_blocks, sort_rows
from fastmeta._kernels.simulation.summaries import standardise
from fastmeta._typing import Array

# Where the bands begin, as shares of the highest frequency. The constant has a band of its own
# before these, in which the effects of whole rows and columns show.
_BAND_STARTS = np.array([0.125, 0.32, 0.62])
_OFFSETS = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)
_N_QUANTILES = 7
_LEAST_POWER = 1e-12  # As a share of the variance. It keeps the logarithm of rounding out.


def grid_blocks(
    columns: Array, lengths: Array, max_rows: int, labels: list[str]
) -> Iterator[NamedColumns]:
    """Summarise ``(columns, n, rows)`` values of one kind, whose neighbours may be alike."""
    (width, n, n_rows), counts = columns.shape, lengths * len(columns)
    values = np.ascontiguousarray(columns.transpose(1, 2, 0)).reshape(n, n_rows * width)
    for block in marginal_blocks(sort_rows(values, counts), counts, _N_QUANTILES):
        yield block.of("all values")

    present = (np.arange(n_rows) < lengths[:, None])[..., None]
    standard, moments = standardise(values, counts)
    grids = np.where(present, standard.reshape(n, n_rows, width), 0)
    yield _spectrum(grids, lengths, max_rows, np.log(moments[:, 1:2] + TINY))
    yield _variogram(grids, lengths, _OFFSETS)
    yield _variogram(np.sqrt(np.abs(grids)), lengths, _OFFSETS[:2]).of("the sizes")


def _spectrum(grids: Array, lengths: Array, max_rows: int, log_sd: Array) -> NamedColumns:
    """Average the squared cosine transform in bands. For a Gaussian field that loses little."""
    power = np.square(
        scipy.fft.dctn(grids, s=(max_rows, grids.shape[2]), axes=(1, 2), norm="ortho")
    )
    for axis in 1, 2:
        size = power.shape[axis]
        starts = np.unique(np.r_[0, min(1, size - 1), (_BAND_STARTS * size).astype(int)])
        sums = np.add.reduceat(power, starts, axis=axis)
        power = (sums.swapaxes(axis, 2) / np.diff(starts, append=size)).swapaxes(axis, 2)
    names = [f"log power in band {i}, {j}" for i, j in np.ndindex(power.shape[1:])]
    shares = power.reshape(len(grids), len(names)) * max_rows / np.maximum(lengths, 1)[:, None]
    return NamedColumns(names[1:], np.log(shares[:, 1:] + _LEAST_POWER) + 2 * log_sd)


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
