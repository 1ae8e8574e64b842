"""Spending the budget of `compare`: on the whole priors, or near the data if those are vague."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.random import Generator, SeedSequence

from fastmeta._base.checks import require_finite
from fastmeta._base.errors import ShapeError
from fastmeta._base.memory import require_memory
from fastmeta._inference.checks.shared_noise import warn_if_noise_is_shared
from fastmeta._inference.comparison.narrowing import can_narrow, narrow
from fastmeta._inference.comparison.prior_share import share_near
from fastmeta._inference.comparison.shared_statistics import Shared
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.blocks import simulate_rest
from fastmeta._inference.simulate.first_bank import probe_for
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.simulate.random_lengths import Attempts
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.fixed.observed import layout_like, read_with_gaps
from fastmeta._runs.blocks import Runner
from fastmeta._runs.checkpoints import Checkpoint
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_SHARE_FOR_THE_PILOT, _LEAST_PILOT = 0.1, 400
_SHARE_FOR_THE_FIT = 0.4  # Of what the pilot leaves.
_VAGUE = 0.15  # A prior with a smaller share near the data is narrowed.
_LEAST_TO_REGRESS, _LEAST_NEAR = 40, 10  # Simulations.
_MAX_RAW_VALUES = 20_000_000  # Of all the models.
Fit = Callable[[Model, int, Generator], Result]  # It fits a model to the data, within a budget.


@dataclass(frozen=True, eq=False)
class Run:
    """Simulations of one model, from its prior or from a narrower law."""

    name: str
    model: Model
    bank: SimulationBank
    first_error: str = ""
    log_gain: float = 0.0  # Of the evidence under that law, over that under the prior.

    def successes(self) -> Simulations:
        """Drop the failures, and raise if that is nearly all."""
        try:
            return Simulations.of_finite(self.bank.theta, self.bank.statistics, self.first_error)
        except ValueError as error:
            raise ValueError(f"In the model {self.name!r}: {error}") from None

    @property
    def values(self) -> Array:
        """The ``(n, d)`` statistics of the successes."""
        return self.bank.statistics[self.bank._succeeded]

    @property
    def warped(self) -> Array:
        """Their ``(n, p)`` parameters, on the scale of a regression."""
        theta = self.bank.theta[self.bank._succeeded]
        return Warp.fit(theta, self.model._prior.support.bounds)(theta)


class Rivals(NamedTuple):
    """The simulations of all the models. Both lists are the same unless a prior was narrowed."""

    shared: Shared
    observed: Array  # (d,)
    from_priors: list[Run]
    near_data: list[Run]
    unreached: list[str]  # The models whose simulations are still too thin near the data.
    n_spent: int


@dataclass
class _Spender:
    """It runs simulations, and counts them."""

    attempts: Attempts
    runner: Runner
    progress: bool | None
    n_spent: int

    def count(self, n: int) -> None:
        self.n_spent += n
        self.attempts.n_begun = self.n_spent - self.attempts.n_spent

    def extend(self, run: Run, theta: Array, seed: SeedSequence) -> Run:
        if not len(theta):
            return run
        self.count(len(theta))
        results = run.bank._blank_results(theta)
        with progress_bar(len(theta), "Simulating", self.progress) as bar:
            simulate_rest(run.model, run.bank, results, seed, self.runner, bar.update)
        error = run.first_error or results.first_error
        return replace(run, bank=run.bank._extended(results), first_error=error)


def simulate_rivals(
    models: Mapping[str, Model],
    data: Any,
    fit: Fit,
    n: int,
    attempts: Attempts,
    seed: SeedSequence,
    executor: Any,
    progress: bool | None,
) -> Rivals:
    """Give each model an equal share of n, and a pilot that tells how to spend the rest."""
    most = (n - attempts.n_spent) // (4 * len(models))
    spender = _Spender(attempts, Runner(executor), progress, attempts.n_spent)
    probes = {name: probe_for(model, data, most, attempts.random) for name, model in models.items()}
    for probed in probes.values():
        unsaved = Checkpoint(None, "compare", {}, None, seed)
        spender.n_spent += probed.n_calls + warn_if_noise_is_shared(probed.call, unsaved, most)
    layout, table = _shared_layout(probes, data)
    shared = Shared.of([model.statistics for model in models.values()], layout, table)
    observed = shared.every(Batch.of(table))[0]
    require_finite(observed, "The statistics of the data")
    require_memory(8 * n * len(observed), "These simulations", "Lower n_simulations.")
    each = (n - spender.n_spent) // len(models)
    n_pilot = min(max(int(_SHARE_FOR_THE_PILOT * each), _LEAST_PILOT), each)
    n_left, n_to_fit = each - n_pilot, int(_SHARE_FOR_THE_FIT * (each - n_pilot))

    def blank(name: str, raw: RawValues | None = None) -> Run:
        bank = SimulationBank._empty(models[name].names, layout, [shared.every], table, raw=raw)
        return Run(name, models[name], bank)

    def from_prior(run: Run, count: int, seed: SeedSequence) -> Run:
        return spender.extend(run, run.model._prior.sample(count, stream(seed, "theta")), seed)

    pilots = [from_prior(blank(x), n_pilot, child(seed, i, "pilot")) for i, x in enumerate(models)]
    shares = [_share_near(run, shared, observed, seed) for run in pilots]
    to_narrow = [
        share < _VAGUE and can_narrow(run.model, n_to_fit, stream(seed))
        for run, share in zip(pilots, shares, strict=True)
    ]
    raw = _raw_values(models, layout, table, n_left)
    runs, unreached = [], []
    for i, (name, model) in enumerate(models.items()):
        # Once any model is narrowed, a pilot is kept apart, to show what the whole prior does.
        start = blank(name, raw) if any(to_narrow) else pilots[i]
        if to_narrow[i]:
            pilots[i].successes().reported()
            rng = stream(child(seed, i), "narrow")
            found = narrow(model, fit(model, n_to_fit, rng), n_left, rng)
            spender.count(found.n_spent)
            run = spender.extend(
                replace(start, log_gain=found.log_gain), found.theta, child(seed, i)
            )
            n_good = len(run.successes().theta)
            share = 1.0 if found.converged else _share_near(run, shared, observed, seed)
        else:
            run = from_prior(start, n_left, child(seed, i))
            n_good, share = len(run.successes().reported().theta), shares[i]
        runs.append(run)
        if share < _VAGUE and share * n_good < _LEAST_NEAR:
            unreached.append(name)
    from_priors = pilots if any(to_narrow) else runs
    return Rivals(shared, observed, from_priors, runs, unreached, spender.n_spent)


def _share_near(run: Run, shared: Shared, observed: Array, seed: SeedSequence) -> float:
    """Estimate the share of a run that lies near the data, by the statistics that tell most."""
    if len(values := run.values) < _LEAST_TO_REGRESS:
        return 1.0
    with one_blas_thread():
        return min(
            share_near(run.warped, values[:, columns], observed[columns], seed)
            for columns in map(shared.columns, shared.options)
        )


def _raw_values(
    models: Mapping[str, Model], layout: Layout, table: Array, n_each: int
) -> RawValues | None:
    """Plan to keep raw values, if any model may see them and all of them have positions."""
    for model in models.values():
        raw = RawValues.wanted_for(model.statistics, layout, table)
        if raw and raw.positions.is_whole:
            n_values = len(models) * n_each * raw.positions.width
            return replace(raw, stride=n_values // _MAX_RAW_VALUES + 1)
    return None


def _shared_layout(probes: Mapping[str, Probe], data: Any) -> tuple[Layout, Array]:
    """Check that every model makes data like these, and take the loosest of their layouts."""
    options = []
    for name, probed in probes.items():
        try:
            options.append(
                (probed.layout, read_with_gaps(data, probed.layout, probed.candidates[0]))
            )
        except ShapeError as error:
            raise ShapeError(f"The model {name!r} cannot have made these data: {error}") from None
    layout, table = max(options, key=lambda pair: sum(x.length == "random" for x in pair[0].arrays))
    simulated = {option.missing.simulated for option, _ in options}
    if len(simulated) > 1:
        raise ValueError('All the models or none must have missing="simulated".')
    return layout_like(replace(layout, missing=Missing(simulated.pop())), table), table
