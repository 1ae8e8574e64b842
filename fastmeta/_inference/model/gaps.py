"""Stretches inside a parameter's range where its prior has no mass."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmeta._inference.model.bisection import bisect
from fastmeta._typing import Array

# The density is probed at draws, between them and on a grid. More would find narrower gaps, and
# slow the building of a Model.
_N_DRAWS = 2000
_N_GRID_POINTS = 4000
_NEXT_TO_NOTHING = 1e-12  # Of the least density at any draw. Under it lies mere rounding.
_BISECTIONS = 70  # More than a float's 53 bits, since an end may be far smaller than its bracket.


def find_gaps(
    law: Any, draw: Callable[[int], Array], ends: tuple[float, float], discrete: bool
) -> Array:
    """Return ``(g, 2)`` open intervals, in order. Their ends are possible values."""
    family = getattr(law, "dist", None)
    density = getattr(law, "pmf" if discrete else "pdf", None)
    if density is None or _is_named(family):
        return np.empty((0, 2))
    draws = draw(_N_DRAWS)
    listed = getattr(family or law, "xk", np.zeros(1))
    knots = np.concatenate([draws, ends, listed - listed.min() + ends[0]])
    knots = np.unique(knots[np.isfinite(knots)])
    whole = np.floor if discrete else np.asarray
    between = knots[:-1] + np.diff(knots) / 2, np.linspace(knots[0], knots[-1], _N_GRID_POINTS)
    knots = np.unique(whole(np.concatenate([knots, *between])))
    with warnings.catch_warnings(action="ignore"):
        try:
            floor = 0 if discrete else _NEXT_TO_NOTHING * density(draws).min()
        except RecursionError:  # A SciPy subclass that defines only its draws.
            return np.empty((0, 2))

        def has_mass(values: Array) -> Array:
            return ~(density(values) <= floor)  # NaN is no proof of a gap.

        possible = np.flatnonzero(has_mass(knots))
        before, after = (each[np.diff(possible) > 1] for each in (possible[:-1], possible[1:]))
        inside, outside = knots[[before, after]], knots[[before + 1, after - 1]]
        if len(before):
            inside, _ = bisect(has_mass, inside, outside, _BISECTIONS, whole)
    return inside.T[inside[1] - inside[0] > 1e-9 * np.abs(inside).max(axis=0)]


def _is_named(family: Any) -> bool:
    """SciPy's named families have no gaps, and some are slow to evaluate."""
    from scipy import stats

    return family is not None and type(getattr(stats, str(family.name), None)) is type(family)


def out_of_gaps(values: Array, gaps: Array) -> Array:
    """Move each value that lies in one of the ``(g, 2)`` gaps to its nearer end."""
    left, right = np.moveaxis(gaps[np.maximum(gaps[:, 0].searchsorted(values) - 1, 0)], -1, 0)
    nearer = np.where(values - left <= right - values, left, right)
    return np.where((left < values) & (values < right), nearer, values)


def fold(values: Array, gaps: Array, low: float, high: float) -> Array:
    """Mirror each impossible value into the nearest stretch that has mass, as often as needed."""
    left, right = np.r_[low, gaps.ravel(), high].reshape(-1, 2)[gaps.mean(1).searchsorted(values)].T
    past = values - values.clip(left, right)
    with np.errstate(invalid="ignore"):
        depth = np.nan_to_num(np.abs(past) % (2 * (right - left)))
    depth = np.minimum(depth, 2 * (right - left) - depth)
    return values.clip(left, right) - np.sign(past) * depth


def closings_of(gaps: Array, low: float, high: float, discrete: bool) -> Array:
    """Say how to close gaps up: ``(g, 2)`` right ends, and the width to take out before each.

    A sampler would seldom hit a far value. Whole numbers become neighbours, and other gaps no wider
    than a typical stretch between them.
    """
    kept = 1 if discrete else np.median(np.diff(np.r_[low, gaps.ravel(), high])[::2])
    return np.column_stack([gaps[:, 1], np.maximum(gaps[:, 1] - gaps[:, 0] - kept, 0)])


def close_up(theta: Array, closings: Array, *, undo: bool = False) -> Array:
    """Apply ``(g, 3)`` closings, each led by its parameter's index, to ``(n, p)`` values."""
    theta = theta.copy() if len(closings) else theta
    for j in set(closings[:, 0].astype(int).tolist()):
        ends, widths = closings[closings[:, 0] == j, 1:].T
        shifts = np.r_[0, widths.cumsum()]
        steps = (ends - undo * shifts[1:]).searchsorted(theta[:, j], "right")
        theta[:, j] += shifts[steps] if undo else -shifts[steps]
    return theta
