"""Running the simulations that a round still lacks, in blocks, here or on an executor."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.positions import Positions
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.results import FinishedBlock, Results
from fastmeta._inference.simulation.given_inputs import given_inputs
from fastmeta._inference.simulation.simulator import MAX_BLOCK, Simulator, Task, Tick
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Block, Runner, cut, cut_to_suit
from fastmeta._runs.seeds import child
from fastmeta._runs.threads import one_blas_thread

_VALUES_PER_BLOCK = 1 << 19  # Many blocks are in flight, each with its raw values.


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
    save: Callable[[FinishedBlock], None] | None = None,
) -> None:
    """Complete ``results``. ``save`` is given each block as soon as it is finished."""
    inputs = given_inputs(model, bank._layout, bank._data)
    simulator = Simulator(model, bank._layout, bank._kind, inputs)
    n, here = len(results.theta), runner.executor is None
    sizes, states = np.full(n, inputs.length if inputs else bank._size), simulator.states(n, seed)
    most = simulator.block_size(n)
    if states is not None:  # Each simulation has its own stream, so any cut gives the same bits.
        n_values = results.chunk.values.size // n + 1
        most = min(MAX_BLOCK if here and not save else most, _VALUES_PER_BLOCK // n_values)

    def orders(count_workers: Callable[[], int]) -> Iterator[_Order]:
        for first, end in _stretches(~results.is_done):
            blocks = cut(end, most, first)
            if states is not None:
                blocks = cut_to_suit(end, most, first, count_workers)
            for block in blocks:
                rows = slice(*block)
                own = None if states is None else states[rows]
                task = Task(results.theta[rows], sizes[rows], child(seed, block.start), own)
                yield _Order(block.start, task, results.kept(*block))

    work = functools.partial(_run, simulator, bank._positions, tick if here else int)
    running = runner.map(work, orders, threaded=simulator.threaded, ordered=not save)
    with one_blas_thread(), running as finished:
        for block in finished:
            if save:
                save(block)
            results.put(block)
            tick(0 if here else len(block.statistics))


def _stretches(marks: Array) -> list[list[int]]:
    """List the start and the stop of each run of marks."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()


def _run(
    simulator: Simulator, positions: Positions | None, tick: Tick, order: _Order, stop: Array
) -> FinishedBlock:
    values = np.empty((len(order.kept), positions.width if positions else 0))

    def keep(rows: Block, batch: Batch) -> None:
        low, high = order.kept.searchsorted(rows)
        if positions and low < high:
            values[low:high] = positions(batch)[order.kept[low:high] - rows.start]

    statistics, error = simulator.run_task(order.task, stop, tick, keep)
    return FinishedBlock(order.start, statistics, values, error)
