"""Running the simulations that a round still lacks, in blocks, here or on an executor."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.positions import Positions
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.given_inputs import given_inputs
from fastmeta._inference.simulate.groups import GroupSimulator
from fastmeta._inference.simulate.results import FinishedBlock, Results
from fastmeta._inference.simulate.simulator import MAX_BLOCK, Simulator, Task, Tick
from fastmeta._kernels.simulation.user_loops import is_compiled
from fastmeta._runs.blocks import Block, Runner, cut, cut_to_suit
from fastmeta._runs.in_flight import WorkerLost
from fastmeta._runs.seeds import child
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# A resumed run repeats this many simulations. A batch can only be repeated whole, so a batched
# simulator's first in each round is this small.
N_REPEATED = 8
_VALUES_PER_BLOCK = 1 << 19  # Many blocks are in flight, each with its raw values.
_SECONDS_PER_BLOCK = 1.0  # A block that hangs or is killed takes its finished part with it.
_LEAST_SECONDS_PER_BLOCK = 0.03  # Its statistics take some milliseconds, however small it is.
_GROWTH = 8  # A block has at most this many times the simulations that have been timed.
_FINISHED_PART = "_finished_part"  # The attribute in which an error carries it from a worker.

Save = Callable[[FinishedBlock], None]


class _Order(NamedTuple):
    start: int
    task: Task
    kept: Array  # The task's simulations whose values are wanted.


def simulate_rest(
    model: Model,
    bank: SimulationBank,
    results: Results,
    seed: SeedSequence,
    runner: Runner,
    tick: Tick,
    save: Save | None = None,
) -> None:
    """Complete ``results``. ``save`` is given each block as soon as it is finished.

    After an error or Ctrl-C, both have all that had finished.
    """
    work = _Round(model, bank, results, seed, runner, tick, save)
    while not results.is_done.all():
        try:
            work.run(work.orders)
        except WorkerLost as lost:
            work.find_the_crash(lost)


class _Round:
    """The work on one round. If each simulation has its own stream, any cut gives the same bits."""

    def __init__(
        self,
        model: Model,
        bank: SimulationBank,
        results: Results,
        seed: SeedSequence,
        runner: Runner,
        tick: Tick,
        save: Save | None,
    ) -> None:
        self.results = results
        self.seed = seed
        self.runner = runner
        self.tick = tick
        self.save = save
        n = len(results.theta)
        self.groups = bank._study.share_out(n) if bank._study else None
        self.simulator: Simulator
        if bank._study:
            self.simulator = GroupSimulator(model, bank._layout, bank._kind, bank._study)
            self.sizes = self.simulator.lengths[self.groups]
        else:
            inputs = given_inputs(model, bank._layout, bank._data)
            self.simulator = Simulator(model, bank._layout, bank._kind, inputs)
            self.sizes = np.full(n, inputs.length if inputs else bank._size)
        self.simulator.require_can_run_on(runner.executor)
        self.is_here = runner.executor is None
        self.states = self.simulator.states(n, seed)
        self.work = functools.partial(
            _run, self.simulator, bank._positions, tick if self.is_here else int
        )
        self.n_timed, self.seconds = 0, 0.0

    def orders(self, count_workers: Callable[[], int]) -> Iterator[_Order]:
        """Cut what is not yet done into blocks."""
        for first, end in _stretches(~self.results.is_done):
            if self.states is not None:
                blocks = cut_to_suit(end, self._block_sizes, first, count_workers)
            else:
                small = [Block(0, min(N_REPEATED, end))] if first == 0 else []
                blocks = [*small, *cut(end, MAX_BLOCK, first or N_REPEATED)]
            yield from map(self._order, blocks)

    def run(self, orders: Callable[[Callable[[], int]], Iterable[_Order]]) -> None:
        """Run blocks, and keep them as they finish."""
        running = self.runner.map(
            self.work, orders, threaded=self.simulator.threaded, rescue=lambda x: self._keep(x[0])
        )
        try:
            with one_blas_thread(), running as finished:
                for block, seconds in finished:
                    self._keep(block)
                    self.n_timed += len(block.statistics)
                    self.seconds += seconds
                    self.tick(0 if self.is_here else len(block.statistics))
        except BaseException as error:
            if part := vars(error).pop(_FINISHED_PART, None):
                # A batch can only be simulated whole, so a checkpoint takes no part of one.
                (self.results.put if self.states is None else self._keep)(part)
            raise

    def find_the_crash(self, lost: WorkerLost) -> None:
        """Run each suspect alone. One that kills a worker again is an error, or is skipped."""
        if not lost.can_go_on:
            tasks = [order.task for order in lost.tasks]
            raise self.simulator.error_of_a_crash(tasks, lost.advice) from lost.__cause__
        for row in (x.start + i for x in lost.tasks for i in range(len(x.task.theta))):
            order = self._order(Block(row, row + 1))
            try:
                self.run(functools.partial(_just, order))
            except WorkerLost as again:
                if self.simulator.model.on_error == "raise":
                    advice = 'Model(on_error="skip") drops such calls.'
                    raise self.simulator.error_of_a_crash([order.task], advice) from again.__cause__
                statistics = np.full((1, self.results.statistics.shape[1]), np.nan)
                values = np.full((len(order.kept), self.results.chunk.values.shape[1]), np.nan)
                self._keep(FinishedBlock(row, statistics, values, "the death of its worker"))
                self.tick(1)

    def _block_sizes(self) -> tuple[int, int]:
        rate = self.n_timed / self.seconds if self.seconds else 0
        return int(rate * _LEAST_SECONDS_PER_BLOCK), self._largest_block()

    def _largest_block(self) -> int:
        # A block tells of one error only, and a time-out must be traced to its θ.
        if getattr(self.simulator.model.simulate, "is_timed", False):
            return 1
        n = len(self.sizes)
        in_memory = _VALUES_PER_BLOCK // (self.results.chunk.values.size // n + 1)
        in_time = int(self.n_timed / max(self.seconds / _SECONDS_PER_BLOCK, 1 / _GROWTH))
        if not self.is_here or self.save:
            most = min(self.simulator.block_size(n), in_time)
        else:  # A loop in Python keeps its finished part at Ctrl-C. A compiled one cannot.
            is_python = not is_compiled(self.simulator.model.simulate)
            most = MAX_BLOCK if is_python else min(MAX_BLOCK, in_time)
        return max(min(most, in_memory), 1)

    def _order(self, block: Block) -> _Order:
        rows, seed = slice(*block), child(self.seed, block.start)
        states = None if self.states is None else self.states[rows]
        groups = None if self.groups is None else self.groups[rows]
        task = Task(self.results.theta[rows], self.sizes[rows], seed, states, groups)
        return _Order(block.start, task, self.results.kept(*block))

    def _keep(self, block: FinishedBlock) -> None:
        self.results.put(block)
        if self.save:
            self.save(block)


def _just(order: _Order, _count_workers: Callable[[], int]) -> list[_Order]:
    return [order]


def _stretches(marks: Array) -> list[list[int]]:
    """List the start and the stop of each run of marks."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()


def _run(
    simulator: Simulator, positions: Positions | None, tick: Tick, order: _Order, stop: Array
) -> tuple[FinishedBlock, float]:
    """Return a block, and the seconds that it took."""
    values = np.empty((len(order.kept), positions.width if positions else 0))
    statistics = np.empty((len(order.task.theta), simulator.statistics.width))
    so_far = FinishedBlock(order.start, statistics[:0], values[:0])

    def keep(rows: Block, batch: Batch, table: Array, error: str) -> None:
        nonlocal so_far
        low, high = order.kept.searchsorted(rows)
        if positions and low < high:
            values[low:high] = positions(batch)[order.kept[low:high] - rows.start]
        statistics[slice(*rows)] = table
        so_far = FinishedBlock(order.start, statistics[: rows.stop], values[:high], error)

    start = time.perf_counter()
    try:
        simulator.run_task(order.task, stop, tick, keep)
    except BaseException as error:
        if len(so_far.statistics):
            vars(error)[_FINISHED_PART] = so_far
        raise
    return so_far, time.perf_counter() - start
