"""Simulations that are not kept: each task's are reduced where they ran, and absorbed in order."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.simulate.simulator import Simulator, Task, Tick
from fastmeta._runs.blocks import Runner
from fastmeta._runs.seeds import child, stream
from fastmeta._typing import Array

TASK_SIMULATIONS = 32_768
Reduce = Callable[[Array, Array, np.random.Generator], Any]


class Stream(NamedTuple):
    """n simulations from the prior, which are yet to run."""

    n: int
    simulator: Simulator
    seed: SeedSequence
    runner: Runner
    tick: Tick

    def run(
        self, reduce: Reduce, absorb: Callable[[int, Any], object], state: dict[str, Array]
    ) -> int:
        """Call ``absorb(index, reduce(theta, statistics, rng))`` for each task. Count the failures.

        ``absorb`` changes the arrays of ``state`` in place, and a checkpoint keeps them.
        """
        n, simulator, seed, runner, tick = self
        n_tasks, counts = -(-n // TASK_SIMULATIONS), np.zeros(2, np.int64)  # Tasks, and failures.
        if (saved := runner.checkpoint) and "counts" in saved.state:
            for name, array in state.items():
                array[:] = saved.array(name, array.shape, array.dtype)
            counts = saved.array("counts", (2,), np.int64)
            finite = all(np.isfinite(array).all() for array in state.values())
            if not (0 <= counts[0] <= n_tasks and 0 <= counts[1] <= n and finite):
                raise saved.damaged(f"its counts or {', '.join(state)} are impossible")
            tick(min(n, int(counts[0]) * TASK_SIMULATIONS))
        tasks = (
            (i, min(TASK_SIMULATIONS, n - i * TASK_SIMULATIONS)) for i in range(counts[0], n_tasks)
        )
        work = functools.partial(
            _run_task, simulator, reduce, seed, int if runner.executor else tick
        )
        with runner.map(work, tasks, threaded=simulator.threaded) as results:
            for part, n_failed in results:
                if runner.executor:
                    tick(min(TASK_SIMULATIONS, n - int(counts[0]) * TASK_SIMULATIONS))
                absorb(int(counts[0]), part)
                counts = counts + np.array([1, n_failed])
                if saved and saved.path:
                    saved.state |= {name: each.copy() for name, each in state.items()} | {
                        "counts": counts
                    }
                    saved.save(force=counts[0] == n_tasks)
        return int(counts[1])


def _run_task(
    simulator: Simulator, reduce: Reduce, seed: SeedSequence, tick: Tick, task: Any, stop: Array
) -> tuple[Any, int]:
    """Simulate one task, and return what is kept of it and its number of failures."""
    index, n = task
    rng = stream(seed, index, "theta")
    theta = simulator.model._prior.sample(n, rng)
    sizes = simulator.draw_sizes(n, rng)
    statistics, _ = simulator.run_task(Task(theta, sizes, child(seed, index)), stop, tick)
    if stop[0]:
        return None, 0
    if not np.isfinite(statistics).all():
        good = np.isfinite(statistics).all(axis=1)
        theta, statistics = theta[good], statistics[good]
    return reduce(theta, statistics, rng), n - len(theta)
