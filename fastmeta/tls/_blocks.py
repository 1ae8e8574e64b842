"""Filling the rows of a result in fixed blocks, on threads or an executor, with a checkpoint."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._kernels.compile import Array
from fastmeta._runs.checkpoints import Checkpoint
from fastmeta._runs.executors import map_tasks
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.threads import iterate_blocks

# Changing these changes which random numbers each row gets, and so breaks old checkpoints.
_WORK_PER_BLOCK = 2**27
_MAX_BLOCK = 2**12
_MIN_BLOCKS = 8


class Block(NamedTuple):
    """A range of rows. Its first row names its random stream."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.stop - self.start


Work = Callable[[Block, Array], Array]


def block_size(n_rows: int, work_per_row: int, multiple: int = 1) -> int:
    """Choose rows per block from the problem alone. Work is counted in vector multiply-adds."""
    size = min(_WORK_PER_BLOCK // max(work_per_row, 1), _MAX_BLOCK, -(-n_rows // _MIN_BLOCKS))
    return max(size // multiple, 1) * multiple


def cut(n_rows: int, size: int, start: int = 0) -> Iterable[Block]:
    """Cut rows into blocks."""
    return (Block(first, min(first + size, n_rows)) for first in range(start, n_rows, size))


@dataclass
class Runner:
    """Where blocks run, and where they are saved."""

    executor: Any = None
    progress: bool | None = False
    checkpoint: Checkpoint | None = None

    def fill(
        self, name: str, work: Work, shape: tuple[int, int], size: int, *, threaded: bool = True
    ) -> Array:
        """Stack ``work(block, stop)`` over blocks of ``size`` rows. Long loops poll ``stop[0]``."""
        out = np.empty(shape)
        done = self._resume(name, out, size)
        results = self._map(work, cut(len(out), size, done), threaded)
        bar = progress_bar(len(out), name, self.progress, unit="")
        with bar, contextlib.closing(results):
            bar.update(done)
            for rows in results:
                out[done : done + len(rows)] = rows
                done += len(rows)
                bar.update(len(rows))
                self._save(name, out[:done], force=done == len(out))
        return out

    def _map(
        self, work: Work, blocks: Iterable[Block], threaded: bool
    ) -> Generator[Array, None, None]:
        if self.executor is None:
            return iterate_blocks(work, blocks, threaded=threaded)
        return map_tasks(_run_to_end, work, blocks, self.executor)

    def _resume(self, name: str, out: Array, size: int) -> int:
        if self.checkpoint is None or name not in self.checkpoint.state:
            return 0
        rows = self.checkpoint.array(name, (None, out.shape[1]))
        if len(rows) > len(out) or (len(rows) < len(out) and len(rows) % size):
            raise self.checkpoint.damaged(f"{name} has {len(rows)} rows, which ends no block")
        out[: len(rows)] = rows
        return len(rows)

    def _save(self, name: str, rows: Array, *, force: bool) -> None:
        if self.checkpoint is not None:
            self.checkpoint.state[name] = rows
            self.checkpoint.save(functools.partial(dict, self.checkpoint.state), force=force)


def _run_to_end(work: Work, block: Block) -> Array:
    return work(block, np.zeros(1, np.bool_))
