"""The loop of rounds that suits a bank: of one data set, of groups, or of outputs without noise."""

import numbers
from typing import Any

from numpy.random import SeedSequence

from fastmeta._base.checks import as_count
from fastmeta._inference.campaign.budgets import Total
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.neighbourhood import least_budget
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.groups.learning import GroupBudget, GroupLearning
from fastmeta._inference.groups.rounds import StudyRounds, draws_of_study
from fastmeta._inference.model.model import Model
from fastmeta._inference.noise.budget import RunBudget, least_runs
from fastmeta._inference.noise.learning import NoiseLearning, NoiseLoop
from fastmeta._inference.noise.runs import may_emulate
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_PRIOR_DRAWS_OF_A_STUDY = 500


def prior_draws_of(model: Model) -> Array:
    """Draw the same parameters each time, by which a file also knows its prior."""
    return model._prior.sample(N_PARTICLES, stream(root_seed(0, "identity")))


def begin_loop(
    model: Model,
    data: Any,
    bank: SimulationBank,
    n: int,
    spent: int,
    seed: SeedSequence,
    notes: dict[str, Any],
    n_earlier_rounds: int = 0,
) -> Loop:
    """Set up the rounds for a budget of n simulations, of which some are ``spent`` on probes."""
    prior, draws = model._prior, prior_draws_of(model)
    record = Rounds(bank, (), "local", draws, draws.std(axis=0))
    if bank._output:
        runs = RunBudget(n, least_runs(len(model.names)), int(bank._succeeded.sum()))
        return NoiseLoop(
            bank, NoiseLearning(model, data, bank, draws, seed), runs, seed, record, spent
        )
    if bank._study:
        budget = GroupBudget.after(bank, draws, prior.support, n, spent, 0)
        draws = draws_of_study(prior, len(bank._study.keys), _PRIOR_DRAWS_OF_A_STUDY)
        record = StudyRounds(bank, (), "local", draws, draws.std(axis=0))
        return Loop(bank, GroupLearning(model, bank, seed), budget, seed, record, spent)
    budget = Total.after(bank, draws, prior.support, n, spent, n_earlier_rounds)
    learning = Learning(model, bank, bank.theta if budget.is_confined else draws, seed, notes=notes)
    return Loop(bank, learning, budget, seed, record, spent)


def checked_budget(n_simulations: Any, model: Model, n_earlier: int = 0) -> int:
    """Refuse a budget from which nothing could be learned."""
    p = len(model.names)
    needed = max((2 * least_runs(p) if may_emulate(model) else least_budget(p)) - n_earlier, 0)
    if isinstance(n_simulations, numbers.Real) and float(n_simulations) < needed and needed:
        raise ValueError(
            f"Too few simulations: n_simulations is {n_simulations:,}, and "
            f"{f'{p} parameters need' if p > 1 else '1 parameter needs'} at least {needed:,}"
            f"{f' beside the {n_earlier:,} earlier ones' * bool(n_earlier)}."
        )
    return as_count(n_simulations, "n_simulations", needed)
