"""What a round learns: the likelihood near the data, and from it where to simulate next.

A likelihood is right whatever law θ was drawn from, so every round's simulations count, and no
round counts the data twice.
"""

from functools import partial
from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.campaign.budgets import Step
from fastmeta._inference.campaign.contest import Contest
from fastmeta._inference.campaign.drawing import N_PARTICLES, draw_posterior
from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.neighbourhood import Neighbourhood, Reach, keeps_many_values
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.campaign.search import Search
from fastmeta._inference.campaign.verdict import LastRound, judge
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior import Region
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.normal_guide import first_guide, has_many_parameters
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array


class Learning:
    """What is carried from round to round.

    The first round draws from the prior, or from its part ``start``, which the ``(n, p)`` draws
    ``cover`` span. ``notes`` outlive a run that has a checkpoint.
    """

    def __init__(
        self,
        model: Model,
        bank: SimulationBank,
        cover: Array,
        seed: SeedSequence,
        *,
        start: Region | None = None,
        notes: dict[str, Any] | None = None,
    ) -> None:
        self._support, rng = model._prior.support, stream(seed, "start")
        self._cover = cover
        self._from_prior = partial(model._prior.sample, region=start)
        with one_blas_thread():
            self._prior = PriorDensity.of(model._prior, rng)
            points = self._support.coordinates(cover, rng)
            has_many = has_many_parameters(self._support, self._prior)
            cloud = (
                first_guide(points, self._support)
                if has_many
                else Cloud.fit(points, self._support, rng)
            )
            self.reach = Reach.of(points, cloud, self._from_prior)
        self.statistics = FixedStatistics(bank._options, {} if notes is None else notes)
        self._search, self._contest = Search(self._prior), Contest(self.statistics, has_many)
        # The search's few particles would collapse among many parameters.
        must_search = start is None and keeps_many_values(bank, points.shape[1]) and not has_many
        self.progress = Progress.SEARCHING if must_search else Progress.STEADY
        self._last: LastRound | None = None

    def learn(self, bank: SimulationBank, step: Step, seed: SeedSequence) -> Round | None:
        """Learn from the whole bank, and set the next `reach`. docs/methods.md has the steps."""
        rng, last = stream(seed, "learn"), self._last

        # 1. Gather the simulations within reach.
        near = Neighbourhood.of(bank, self.reach, self._support, rng)

        # 2. While the prior is still being crossed, follow a rough likelihood, and simulate again.
        if self.progress is Progress.SEARCHING:
            near, further = self._search.advance(near, step.may_search, seed, rng)
            self.progress = self._search.progress
            if further:
                self.reach = further
                return None

        # 3. Learn each candidate likelihood, and weigh them on held-out simulations.
        earlier = last.posterior if last else None
        outcome = self._contest.run(near, earlier, step.final, self.progress.is_steady, seed)

        # 4. Multiply by the chance that a simulation succeeds.
        likelihood = Pooled(outcome.pool.factors + near.success(step.final, seed))

        # 5. Draw the posterior. A tempered one is the next reach.
        posterior, self.reach = draw_posterior(near, self._prior, likelihood, self._from_prior, rng)
        latest = near.spread[near.rows[-N_PARTICLES:]]
        self.progress = self.progress.after(near.reach, self.reach, latest)
        if step.may_be_last:
            posterior = posterior.with_final_draws(rng)

        # 6. Check it against the data, the held-out simulations and the round before.
        self._last = LastRound(posterior, outcome.pool, len(bank))
        return judge(near, outcome, likelihood, posterior, last, self._cover)
