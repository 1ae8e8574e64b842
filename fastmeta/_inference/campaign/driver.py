"""Driving a campaign with a model's simulator."""

import itertools
from functools import partial
from typing import Any

from fastmeta._inference.campaign.campaign import Campaign
from fastmeta._inference.fitted.rounds import Rounds
from fastmeta._inference.model import Model
from fastmeta._inference.simulate.blocks import simulate_rest
from fastmeta._inference.simulation.simulator import Tick
from fastmeta._inference.storage.bank_file import BankFile
from fastmeta._runs.blocks import Runner
from fastmeta._runs.seeds import child


def drive(
    campaign: Campaign, model: Model, executor: Any, tick: Tick, saved: BankFile | None = None
) -> Rounds:
    """Simulate what the campaign asks for, but for what a checkpoint holds already."""
    for number in itertools.count():
        if (theta := campaign.ask()) is None:
            break
        bank, seed = campaign.bank, child(campaign.round_seed, "simulate")
        results = saved.begin_round(number, theta, bank) if saved else bank._blank_results(theta)
        tick(int(results.is_done.sum()))
        save = partial(saved.add_block, number) if saved else None
        simulate_rest(model, bank, results, seed, Runner(executor), tick, save)
        campaign.tell(results)
    if saved:
        saved.save()
    return campaign.estimate()
