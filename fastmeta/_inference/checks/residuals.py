"""The misfit test of the raw values: their residuals' shape, and their order."""

import numpy as np

from fastmeta._inference.checks.misfit import MAX_ROWS, distance_p_value
from fastmeta._inference.density.values.fit import LearnedValues
from fastmeta._kernels.density.neighbours import products_of
from fastmeta._typing import Array

_N_TRIED = 50  # Draws of θ, of which the best is used.
_N_OFFSETS, _MAX_CHANNELS = 6, 8  # Each adds columns to a distance, which weakens the test.
_LEAST_VALUES = 8  # Of a channel. Fewer show no shape, and might be sorted by chance.
_VALUES_AT_ONCE = 1 << 20  # A limit on memory.


def residual_p_value(learned: LearnedValues, points: Array, posterior: Array) -> float:
    """Compare the data at their best θ with the near simulations at their own ``points``.

    Fitting θ does little to these residuals, so unlike the other tests this one does not err high.
    It is doubled, to keep the smallest of them honest.
    """
    points = points[-MAX_ROWS:]
    likelihood, centres = learned.likelihood, learned.values.centres[-len(points) :]
    best = posterior[[likelihood(posterior[:_N_TRIED]).argmax()]]
    observed, members = likelihood.observed.centres, learned.lattice.members
    # People often sort independent values, and then their order says nothing of the model.
    is_sorted = any(_is_sorted(observed[0, positions]) for positions in members)
    n_offsets = 0 if is_sorted else _N_OFFSETS
    step = _VALUES_AT_ONCE // centres.shape[1] + 1
    parts = [(centres[i : i + step], points[i : i + step]) for i in range(0, len(points), step)]
    table = np.vstack([_describe(learned, *part, n_offsets) for part in (*parts, (observed, best))])
    return min(2 * distance_p_value(table, np.empty(0, int)), 1.0) if table.size else 1.0


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    turns = (steps > 0).any() and (steps < 0).any()
    return bool(len(values) >= _LEAST_VALUES and steps.any() and not turns)


def _describe(learned: LearnedValues, centres: Array, points: Array, n_offsets: int) -> Array:
    """Tabulate the size, tails, skew and variogram of each data set's residuals, by channel."""
    density, lattice = learned.likelihood.density, learned.lattice
    residuals = np.zeros((len(centres), centres.shape[1] + 1), np.float32)
    residuals[:, :-1] = (centres - density.base(points).means) / density.sites.units
    np.nan_to_num(residuals, copy=False).clip(-1e6, 1e6, out=residuals)
    sizes, found = np.sqrt(np.abs(residuals)), [np.empty((len(centres), 0))]
    channels = [positions for positions in lattice.members if len(positions) >= _LEAST_VALUES]
    for positions in channels[:_MAX_CHANNELS]:
        earlier = lattice.earlier[positions, :n_offsets].T
        columns = np.vstack([positions, np.where(earlier < centres.shape[1], earlier, positions)])
        values, roots = (products_of(table, columns) for table in (residuals, sizes))
        mean_square = values[:, 0, :1] / len(positions) + 1e-30
        signed_roots = np.copysign(sizes, residuals)[:, positions]
        found += [
            np.log(mean_square),
            roots[:, 0, :1] / np.sqrt(mean_square),  # It falls as the tails grow heavy.
            signed_roots.mean(axis=1, keepdims=True) / mean_square**0.25,  # It shows a skew.
            *map(_log_variogram, (values, roots)),
        ]
    return np.hstack(found)


def _log_variogram(products: Array) -> Array:
    """Turn sums of products into the first column's log squared difference from each other."""
    squares = products.diagonal(0, 1, 2)
    differences = squares[:, :1] + squares[:, 1:] - 2 * products[:, 0, 1:]
    return np.log(np.maximum(differences / (squares[:, :1] + 1e-30), 1e-5))
