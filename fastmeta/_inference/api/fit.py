"""Fitting the posterior of one data set, within a budget of simulations."""

import numbers
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.random import SeedSequence

from fastmeta._base.checks import as_count
from fastmeta._base.errors import handing_back
from fastmeta._inference.api.driver import drive, require_same_simulator
from fastmeta._inference.api.earlier import count_earlier, first_bank
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.campaign.budgets import Total
from fastmeta._inference.campaign.campaign import Campaign, Learner
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.neighbourhood import least_round
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.checks.shared_noise import warn_if_noise_is_shared
from fastmeta._inference.groups.first_bank import bank_for_groups
from fastmeta._inference.groups.learning import GroupBudget, GroupLearning
from fastmeta._inference.groups.rounds import StudyRounds, draws_of_study
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import (
    probe_for,
)
from fastmeta._inference.simulate.probe import probe
from fastmeta._inference.simulate.random_lengths import Attempts
from fastmeta._inference.storage.fit_checkpoint import (
    Start,
    identity_of,
    read_notes,
    read_simulations,
    resumed,
)
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._inference.storage.version2.scipy_draws import as_the_checkpoint_knew_it
from fastmeta._kernels.density.mixture_net import expect_nets
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import Checkpoint, SavedRun
from fastmeta._runs.executors import check_executor
from fastmeta._runs.lock import sole_use_of
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._typing import Array

_PRIOR_DRAWS_OF_A_STUDY = 500


def fit(
    model: Model,
    data: Any,
    *,
    n_simulations: int = 10_000,
    simulations: Any = None,
    random_state: RandomState = None,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Find the joint posterior of one data set, with rounds of simulations ever nearer to it.

    It learns the likelihood of the raw values, and that of statistics, and weighs them on held-out
    simulations. Statistics that the model names, other than ``"raw"``, are all that it sees.

    A supervised model is simulated on the observed inputs, and one with a range of sizes at the
    observed length. Each simulation gets the gaps of the data, unless ``missing="simulated"``.

    Parameters
    ----------
    model : Model
        The simulator and the prior.
    data : array-like or dict
        Shaped like the simulator's output.
    n_simulations : int, default=10_000
        A hard limit on the data sets that are simulated, with probes and failures counted. With
        the earlier ones there must be at least 100, and 20 for each parameter and 20 more.
    simulations : SimulationBank, path or (theta, data), optional
        Earlier work to build on, free of charge, also from other data or another prior: the
        ``.simulations`` of an `Estimate` or of an error; the path of a checkpoint or of a saved
        estimate; or ``theta`` of shape (n, p) from any law, with its n data sets.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads or workers.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to simulate.
    checkpoint : str or path, optional
        A file in which to keep the simulations so far. The same call resumes from it, also
        with another ``on_error``, and any other is refused.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimate
        With ``converged``, ``history``, ``n_simulations`` and ``simulations`` set.

    Raises
    ------
    SimulationError
        If a simulation raises, unless the model has ``on_error="skip"``. This and any other
        exception, Ctrl-C included, has in ``.simulations`` all that had finished, or None.
    ValueError
        If the simulator has no noise or seeds itself, and cannot reproduce the data.

    Warns
    -----
    ConvergenceWarning
        If the posterior has not settled, or its likelihood fails on held-out simulations.
    MisfitWarning, MultimodalWarning, SimulationWarning
        If the model does not fit, the posterior has several modes, or simulations failed or have no
        noise.
    """
    call = _Fit(data, simulations, random_state, executor, checkpoint, progress)
    with handing_back(call.finished):
        if not isinstance(model, Model):
            raise TypeError(f"fit needs a fastmeta.Model(simulate, prior), not {model!r}.")
        seed = root_seed(random_state, "fit")
        check_executor(executor)
        if isinstance(simulations, str | os.PathLike):
            call.simulations = read_simulations(simulations)
        n = _checked_budget(n_simulations, len(model.names), count_earlier(call.simulations))
        model._prior.check_range()
        expect_nets()
        with sole_use_of(checkpoint):
            model = as_the_checkpoint_knew_it(model, checkpoint, "fit checkpoint", N_PARTICLES)
            rounds = Attempts.noted(read_notes(checkpoint)).run(partial(call.run, model, n, seed))
        rounds.warn_unless_converged("Call fit again with simulations=estimate.simulations")
        return Estimate(model, rounds.result())._warned()


@dataclass
class _Fit:
    """The arguments of a call, and its campaign once there is one."""

    data: Any
    simulations: Any
    random_state: RandomState
    executor: Any
    checkpoint: FilePath | None
    progress: bool | None
    campaign: Campaign | None = None

    def finished(self) -> SimulationBank | None:
        """Return the simulations that an error must hand back."""
        if self.campaign:
            return self.campaign.finished()
        return self.simulations if isinstance(self.simulations, SimulationBank) else None

    def run(self, model: Model, n: int, seed: SeedSequence, attempts: Attempts) -> Rounds:
        """Make one attempt. There is another if an output turns out to have a random length."""
        # A first simulation shows the shape of the data, and so what a bank must hold.
        left, n_trials, has_groups = n - attempts.n_spent, 0, model._prior.per_group.any()
        if has_groups:
            probed = probe(model, left // 2, attempts.random) if left > 1 else None
            bank, n_trials = bank_for_groups(model, self.data, probed, self.simulations, left // 4)
        else:
            probed = probe_for(model, self.data, left // 2, attempts.random) if left > 1 else None
            bank = first_bank(model, self.data, n, self.simulations, probed, self.checkpoint)
        prior_draws = model._prior.sample(N_PARTICLES, stream(root_seed(0, "identity")))

        identity = partial(identity_of, model, bank, probed, prior_draws, n)
        with resumed(self.checkpoint, identity, self.random_state, seed, bank) as start:
            seed, file = start.seed, start.file
            if isinstance(self.simulations, SimulationBank | version2.Archive):
                seed = child(seed, "after", len(self.simulations))  # They may be of this very seed.
            if file:
                require_same_simulator(file, model, start.bank, seed, self.executor)
                file.begin(start.bank)
            saved: SavedRun = file or Checkpoint(None, "fit", {}, None, seed)
            attempts.keep_in(saved)
            spent = attempts.n_spent + n_trials
            if probed:
                spent += probed.n_calls
                spent += warn_if_noise_is_shared(probed.call, saved, n // 2 - spent)
            spent += start.n_inherited

            parts = _for_groups if has_groups else _for_one_data_set
            learning, budget, record = parts(model, start, prior_draws, n, spent, seed, saved.notes)
            record, stored = (
                replace(record, progress=self.progress),
                file.plans(start.bank) if file else [],
            )
            self.campaign = Campaign(start.bank, learning, budget, seed, record, spent, stored)
            with progress_bar(n, "Simulating", self.progress, n_done=spent) as bar:
                try:
                    return drive(self.campaign, model, self.executor, bar.update, file)
                finally:
                    attempts.n_begun = self.campaign.n_begun - attempts.n_spent


def _for_one_data_set(
    model: Model,
    start: Start,
    prior_draws: Array,
    n: int,
    spent: int,
    seed: SeedSequence,
    notes: dict[str, Any],
) -> tuple[Learner, Total, Rounds]:
    bank, support = start.bank, model._prior.support
    budget = Total.after(bank, prior_draws, support, n, spent, start.n_inherited_rounds)
    learning = Learning(
        model, bank, bank.theta if budget.is_confined else prior_draws, seed, notes=notes
    )
    return learning, budget, Rounds(bank, (), "local", prior_draws, prior_draws.std(axis=0))


def _for_groups(
    model: Model,
    start: Start,
    prior_draws: Array,
    n: int,
    spent: int,
    seed: SeedSequence,
    notes: dict[str, Any],
) -> tuple[Learner, Total, Rounds]:
    bank = start.bank
    assert bank._study
    budget = GroupBudget.after(bank, prior_draws, model._prior.support, n, spent, 0)
    draws = draws_of_study(model._prior, len(bank._study.keys), _PRIOR_DRAWS_OF_A_STUDY)
    return (
        GroupLearning(model, bank, seed),
        budget,
        StudyRounds(bank, (), "local", draws, draws.std(axis=0)),
    )


def _checked_budget(n_simulations: Any, p: int, n_earlier: int) -> int:
    needed = max(2 * least_round(p) - n_earlier, 0)
    if isinstance(n_simulations, numbers.Real) and float(n_simulations) < needed and needed:
        raise ValueError(
            f"Too few simulations: n_simulations is {n_simulations:,}, and "
            f"{f'{p} parameters need' if p > 1 else '1 parameter needs'} at least {needed:,}"
            f"{f' beside the {n_earlier:,} earlier ones' * bool(n_earlier)}."
        )
    return as_count(n_simulations, "n_simulations", needed)
