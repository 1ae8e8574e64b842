"""Many data sets of any lengths, in memory that grows only with their values."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._typing import Array


class Batch(NamedTuple):
    """Data sets padded to one length. Inputs, if any, fill the first columns."""

    values: Array  # (n, rows, columns)
    lengths: Array  # (n,); 0 marks a failed simulation

    @classmethod
    def of(cls, table: Array) -> "Batch":
        """Hold a copy of one ``(rows, columns)`` data set."""
        return cls(table[None].copy(), np.array([len(table)]))


@dataclass(frozen=True)
class Stack:
    """Data sets end to end."""

    rows: Array  # (sum of the lengths, columns)
    lengths: Array  # (n,)

    @classmethod
    def of(cls, tables: Sequence[Array], width: int) -> "Stack":
        """Join ``(rows, width)`` data sets."""
        lengths = np.array(list(map(len, tables)), np.int64)
        if len(tables) == 1:
            return cls(tables[0].astype(float, order="C"), lengths)
        return cls(np.concatenate([np.empty((0, width)), *tables]), lengths)

    @functools.cached_property
    def starts(self) -> Array:
        """The first row of each data set."""
        return self.lengths.cumsum() - self.lengths

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest length."""
        if len(self.lengths) == 1:  # Reducing an array would take a tenth of an estimate's time.
            return len(self.rows), len(self.rows)
        return (self.lengths.min(), self.lengths.max()) if len(self) else (np.inf, 0)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int | np.integer) -> Array:
        return self.rows[self.starts[index] :][: self.lengths[index]]

    def count(self, marks: Array) -> Array:
        """Count the marked rows of each data set."""
        before = np.concatenate([[0], marks.cumsum()])
        return before[self.starts + self.lengths] - before[self.starts]

    def batch(self, chosen: Array) -> Batch:
        """Pad some of the data sets to the longest of them."""
        lengths = self.lengths[chosen]
        steps = np.arange(lengths.max(initial=1))
        values = self.rows.take(self.starts[chosen, None] + steps, axis=0, mode="clip")
        values[steps >= lengths[:, None]] = 0
        return Batch(values, lengths)

    def summarise(self, function: Callable[[Batch], Array], chosen: Array | None = None) -> Array:
        """Return a row for each data set, or each chosen one. Like lengths are padded together."""
        if chosen is None and len(set(self.extremes)) == 1:
            return function(
                Batch(self.rows.reshape(len(self), -1, self.rows.shape[1]), self.lengths)
            )
        chosen = np.arange(len(self)) if chosen is None else chosen
        octaves = np.frexp(self.lengths[chosen])[1]
        groups = [np.flatnonzero(octaves == octave) for octave in np.unique(octaves)]
        results = np.concatenate([function(self.batch(chosen[group])) for group in groups])
        return results[np.concatenate(groups).argsort()]
