"""Where each value of a data set lies, and which values come just before it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmeta._kernels.density.values import MAX_CHANNELS
from fastmeta._typing import Array

# A table this narrow is taken as a record of several variables. In a wider one, all the values are
# of one kind, and their positions tell them apart.
MAX_VARIABLES = 8
# How far neighbours are looked for, and how many are close. Each one costs a test.
_REACH_ALONG_AN_AXIS, _REACH_ACROSS_AXES = 64, 3
_CLOSE, _CLOSE_IN_A_SERIES, _MAX_OFFSETS = 18, 8, 128


class Lattice(NamedTuple):
    """N positions. A channel holds the values of one variable."""

    channels: Array  # (N,)
    places: Array  # (N, 2): how far along its array's first and last axes, from -1 to 1
    earlier: Array  # (N, m): the position at each of m offsets, the nearest first, or N for none
    n_close: Array  # (channels,): how many of those offsets count as close
    # (N, 2, c): the earlier position that each close offset, and its opposite, would reach across
    # the edge of a grid that wraps around. N for none.
    wrapped: Array

    @classmethod
    def of(cls, shapes: Sequence[tuple[int, ...]], kept: Array) -> "Lattice":
        """Lay arrays of these shapes end to end, and select the ``kept`` positions."""
        channels, places = np.empty(len(kept), int), np.empty((len(kept), 2))
        earlier = np.full((len(kept), _MAX_OFFSETS), -1)
        wrapped = np.full((len(kept), 2, _CLOSE), -1)
        n_close: list[int] = []
        start = m = 0
        for shape in shapes:
            index = np.indices(shape).reshape(len(shape), -1).T
            rows = slice(start, start + len(index))
            is_record = len(shape) > 1 and shape[-1] <= MAX_VARIABLES
            n_variables = shape[-1] if is_record else 1
            channels[rows] = np.minimum(len(n_close) + index[:, -1] % n_variables, MAX_CHANNELS - 1)
            n_close += [_CLOSE if len(shape) > 1 else _CLOSE_IN_A_SERIES] * n_variables
            places[rows] = ((2 * index + 1) / shape - 1)[:, [0, -1]]
            offsets = _offsets(shape, is_record)
            reached, inside = _reached(index, offsets, shape)
            earlier[rows, : len(offsets)] = np.where(inside, start + reached, -1)
            # On a shorter axis two offsets could wrap to the same value.
            if len(shape) > 1 and min(shape) > MAX_VARIABLES:
                for side, sign in enumerate((1, -1)):
                    reached, inside = _reached(index, sign * offsets[:_CLOSE], shape)
                    is_new = ~inside & (reached < np.arange(len(index))[:, None])
                    wrapped[rows, side] = np.where(is_new, start + reached, -1)
            start, m = rows.stop, max(m, len(offsets))
        # Number the kept positions from 0. The others, and -1, become N.
        numbers = np.append(np.where(kept, kept.cumsum() - 1, kept.sum()), kept.sum())
        earlier, wrapped = numbers[earlier[kept, :m]], numbers[wrapped[kept]]
        used, channels = np.unique(channels[kept], return_inverse=True)
        return cls(channels, places[kept], earlier, np.minimum(n_close, m)[used], wrapped)

    @property
    def members(self) -> list[Array]:
        """The positions of each channel."""
        return [np.flatnonzero(self.channels == channel) for channel in range(len(self.n_close))]


def _reached(index: Array, offsets: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the ``(n, m)`` positions at these offsets, wrapped, and which lay inside."""
    moved = index.T[:, :, None] + offsets.T[:, None]
    inside = ((moved >= 0) & (moved < np.reshape(shape, (-1, 1, 1)))).all(axis=0)
    return np.ravel_multi_index(tuple(moved), shape, mode="wrap"), np.asarray(inside)


def _offsets(shape: tuple[int, ...], is_record: bool) -> Array:
    """List the ``(m, axes)`` steps to earlier values: in a small box, and far along each axis."""
    reaches = [min(length - 1, _REACH_ACROSS_AXES if len(shape) <= 3 else 1) for length in shape]
    lengths = np.ones(len(shape))
    if is_record:  # The variables of one row are all close to one another.
        reaches[-1], lengths[-1] = shape[-1] - 1, 1 / shape[-1]
    steps = set(itertools.product(*(range(-reach, reach + 1) for reach in reaches)))
    for axis, length in enumerate(shape):
        for lag in range(1, min(length, _REACH_ALONG_AN_AXIS // len(shape) + 1)):
            steps.add(tuple(-lag * (other == axis) for other in range(len(shape))))
    backwards = sorted(step for step in steps if step < (0,) * len(shape))
    offsets = np.array(backwards, int).reshape(-1, len(shape))
    return offsets[np.square(offsets * lengths).sum(axis=1).argsort(kind="stable")[:_MAX_OFFSETS]]
