"""The raw values of a bank as one table, with signs that stand for a choice set apart."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.values.lattice import MAX_VARIABLES
from fastmeta._typing import Array

_LEAST_VALUES, _LEAST_SHARE_OF_A_SIGN = 10, 0.02
# The smallest size in a data set over its median size. With no gap it is about 1 / n.
_LEAST_GAP, _GAP_TIMES_VALUES = 0.1, 5


class Flattened(NamedTuple):
    """Values from arrays of these shapes, laid end to end."""

    shapes: Sequence[tuple[int, ...]]
    observed: Array  # (width,)
    points: Array  # (n, q), of all the simulations
    of_rows: Callable[[Array], Array]  # It returns a new (rows, width) array.

    def unfolded(self, rows: Array) -> "Flattened":
        """Split in two, a size and a sign, each variable that keeps away from zero on both sides.

        Its two halves then share what is learned of their inner edge. ``rows`` are studied.
        """
        values, shapes, sources, parts, start = self.of_rows(rows), [], [], [], 0
        for shape in self.shapes:
            own = start + np.arange(math.prod(shape)).reshape(-1, shape[-1] if shape[1:] else 1)
            is_narrow, start = own.shape[1] < MAX_VARIABLES, start + own.size
            split = [j for j, x in enumerate(own.T) if is_narrow and _avoids_zero(values[:, x])]
            shapes.append(
                (*shape[: max(len(shape) - 1, 1)], own.shape[1] + len(split)) if split else shape
            )
            sources.append(np.hstack([own, own[:, split]]).ravel())
            kinds = ["size" if j in split else "" for j in range(own.shape[1])] + ["sign"] * len(
                split
            )
            parts.append(np.tile(kinds, len(own)))
        source, part = np.concatenate(sources), np.concatenate(parts)
        if len(source) == len(self.observed):
            return self

        def split_up(table: Array) -> Array:
            out = table.take(source, axis=-1)
            np.abs(out, out=out, where=part == "size")
            return np.sign(out, out=out, where=part == "sign")

        return Flattened(
            shapes, split_up(self.observed), self.points, lambda x: split_up(self.of_rows(x))
        )


def distances_of(values: Array, observed: Array) -> Array:
    """Measure how far ``(n, width)`` values lie from the data, with little weight on a few."""
    roots = np.sqrt(np.abs(values - observed))
    return np.square(np.nansum(roots, axis=1) / np.maximum(np.isfinite(roots).sum(axis=1), 1))


def _avoids_zero(values: Array) -> bool:
    """Judge one variable by its ``(n, m)`` values in n data sets."""
    values = values[np.isfinite(values).sum(axis=1) >= _LEAST_VALUES]
    shares = np.minimum((values > 0).mean(axis=1), (values < 0).mean(axis=1)) if len(values) else 0
    if np.median(shares) < _LEAST_SHARE_OF_A_SIGN:
        return False
    sizes = np.abs(values)
    gaps = np.nanmin(sizes, axis=1) / (np.nanmedian(sizes, axis=1) + 1e-300)
    return bool(np.median(gaps) > max(_LEAST_GAP, _GAP_TIMES_VALUES / values.shape[1]))
