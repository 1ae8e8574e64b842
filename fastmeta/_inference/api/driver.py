"""Driving the loop of rounds with a model's simulator."""

import itertools
from functools import partial
from typing import Any

from numpy.random import SeedSequence

from fastmeta._base.errors import handing_back
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.blocks import N_REPEATED, simulate_rest
from fastmeta._inference.simulate.repeating import first_change, rows_to_repeat
from fastmeta._inference.simulate.simulator import Tick
from fastmeta._inference.storage.bank_file import BankFile
from fastmeta._runs.blocks import Runner
from fastmeta._runs.progress import stage
from fastmeta._runs.seeds import child


def drive(
    loop: Loop, model: Model, executor: Any, tick: Tick, saved: BankFile | None = None
) -> Rounds:
    """Simulate what the loop asks for, but for what a checkpoint holds already."""
    with handing_back(loop.finished):
        for number in itertools.count():
            with stage("Learning"):
                if loop.ask() is None:
                    break
            bank, plan, results = loop.bank, loop.plan, loop.results
            if saved:
                saved.begin_round(number, plan, results)
            tick(int(results.is_done.sum()))
            save = partial(saved.add_block, number) if saved else None
            seed = _seed_of_round(loop.seed, plan.stream_index)
            simulate_rest(model, bank, results, seed, Runner(executor), tick, save)
            with stage("Learning"):
                loop.tell(results)
        if saved:
            saved.save()
        return loop.estimate()


def require_same_simulator(
    saved: BankFile, model: Model, bank: SimulationBank, seed: SeedSequence, executor: Any
) -> None:
    """Repeat a few of a checkpoint's latest simulations, since an edit may show only near the data.

    ``bank`` is the one that its run began with.
    """
    n_left = N_REPEATED
    for plan, own, stored in saved.rounds(bank, latest_first=True):
        rows = rows_to_repeat(model, own, stored)
        rows = rows if model.batched else rows[:n_left]
        own_seed = _seed_of_round(seed, plan.stream_index)
        theta = first_change(model, own, stored, rows, own_seed, Runner(executor))
        if theta is not None:
            raise ValueError(
                f"The checkpoint {saved.path} is from another run. It differs in the simulator or "
                f"the statistics: from the same seed, {model._prior.describe(theta)} now gives "
                "another result. Undo the change, or choose another path."
            )
        if (n_left := n_left - len(rows)) <= 0:
            return


def _seed_of_round(seed: SeedSequence, index: int) -> SeedSequence:
    return child(seed, index, "simulate")
