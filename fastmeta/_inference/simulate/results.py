"""What simulations return: a block at a time, and gathered into a round."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmeta._inference.simulate.raw_values import Chunk
from fastmeta._typing import Array


class FinishedBlock(NamedTuple):
    """The results of some consecutive simulations of a round."""

    start: int
    statistics: Array  # (n, d), with NaN for failures
    values: Array  # (m, width), of those whose raw values are kept
    error: str = ""  # The first that was skipped.


@dataclass(eq=False)
class Results:
    """A round's simulations. Blocks may come in any order, and go straight to their places."""

    theta: Array  # (n, p)
    statistics: Array  # (n, d)
    chunk: Chunk
    first_row: int  # Of the round, in the bank.
    is_done: Array = field(init=False)
    blocks: dict[int, int] = field(init=False, default_factory=dict)  # From start to stop.
    _errors: dict[int, str] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.is_done = np.zeros(len(self.theta), bool)

    @property
    def first_error(self) -> str:
        """The error of the earliest block that had one."""
        return self._errors[min(self._errors)] if self._errors else ""

    def failed_with(self, error: str) -> Array:
        """Return the θ that began the blocks with this error."""
        return self.theta[sorted(row for row, own in self._errors.items() if own == error)]

    def kept(self, start: int, stop: int) -> Array:
        """List the simulations of a block whose values are kept, counting from its start."""
        return self.chunk.rows[self._span(start, stop)] - self.first_row - start

    def put(self, block: FinishedBlock) -> None:
        """Copy a block in."""
        start, stop = block.start, block.start + len(block.statistics)
        self.statistics[start:stop] = block.statistics
        self.chunk.values[self._span(start, stop)] = block.values
        self.is_done[start:stop] = True
        self.blocks[start] = stop
        if block.error:
            self._errors[start] = block.error

    def finished(self) -> "Results":
        """Close up the simulations that are done, as a round of their own."""
        if (done := self.is_done).all():
            return self
        places, rows = self.first_row + done.cumsum() - 1, self.chunk.rows - self.first_row
        chunk = Chunk(places[rows[done[rows]]], self.chunk.values[done[rows]])
        return Results(self.theta[done], self.statistics[done], chunk, self.first_row)

    def _span(self, start: int, stop: int) -> slice:
        return slice(*self.chunk.rows.searchsorted([self.first_row + start, self.first_row + stop]))
