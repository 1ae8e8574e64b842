"""Training an estimator on simulations that were run elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import require_choice
from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.amortised.calibration import fit_posterior
from fastmeta._inference.amortised.choice import PILOT_SIMULATIONS, Choice, choose
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.other_laws.design import TOLERATED_SHORTFALL, thin_to_prior
from fastmeta._inference.amortised.other_laws.filling_in import (
    LEAST_POINTS,
    MOST_POINTS,
    error_when_filled,
    filled_in,
)
from fastmeta._inference.amortised.other_laws.whole_points import (
    holding_out_whole,
    number_points,
    turns_at_points,
)
from fastmeta._inference.amortised.settings import (
    METHODS,
    FitSettings,
    minimum_simulations,
    require_enough,
)
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.data.examples import read_datasets
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.prior import Prior, PriorSpec
from fastmeta._inference.model.statistics_spec import StatisticsSpec, check_statistics
from fastmeta._inference.simulate.first_bank import as_theta
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.fixed.binding import bind_statistics
from fastmeta._inference.summaries.fixed.imputation import with_imputation
from fastmeta._inference.summaries.fixed.kinds import Statistics, as_observed, summarise_simulations
from fastmeta._inference.summaries.fixed.pilot import pilot_statistics
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_POINTS_TO_CALIBRATE = 50  # With 25, the 90% intervals of a decay curve covered 79% to 89%.
_SHORTFALL_OF_A_MIX_UP = 0.3


def from_simulations(
    theta: Any,
    data: Any,
    *,
    prior: PriorSpec,
    statistics: StatisticsSpec = "auto",
    constraint: Callable[[Array], Any] | None = None,
    missing: Literal["simulated"] | float | None = None,
    method: str = "local",
    random_state: RandomState = None,
    progress: bool | None = None,
) -> Estimator:
    """Learn an estimator from simulations that were run elsewhere.

    It has no model, so it can estimate, but not refine or assess.

    Parameters
    ----------
    theta : array-like of shape (n, p)
        Draws from the prior, or any design that covers it, in any order. A point may be run many
        times. A large design is thinned until it follows the prior, and a small one is filled in
        between its points. A table or dict is matched to the prior by name.
    data : array-like, sequence or dict
        The n data sets, whose lengths may differ; or a dict of arrays, each with a leading axis n.
        Those with inf, or with NaN unless it is ``"simulated"``, are dropped and reported.
    prior, statistics, constraint, missing
        As for `Model`.
    method : {"local", "density", "linear"}, default="local"
        As for `train`.
    random_state : int, Generator or None
        The seed.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimator

    Warns
    -----
    SimulationWarning
        If the design leaves part of the prior uncovered, or simulations failed.
    """
    require_choice(method, "method", METHODS)
    checked = Prior(prior, constraint)
    checked.check_range()
    statistics = check_statistics(statistics)
    seed = root_seed(random_state, "from_simulations")
    draws = as_theta(theta, checked.names)
    layout, stack = read_datasets(data, len(draws))
    layout, gap_rng = replace(layout, missing=Missing.of(missing)), stream(seed, "gaps")
    candidates = _bind(statistics, layout, stack)
    needed = minimum_simulations(min(candidate.width for candidate in candidates))
    draws, rows, to_fill_from = _following_prior(draws, checked, needed, seed)
    pilot = rows[: PILOT_SIMULATIONS if len(candidates) > 1 else 1]

    def summarise(kind: Statistics, chosen: Array | None = None) -> Array:
        return stack.summarise(
            lambda batch: summarise_simulations(kind, as_observed(layout, gap_rng, batch)), chosen
        )

    def table_of(statistics: Statistics, chosen: Array) -> tuple[Statistics, Array]:
        return with_imputation(statistics, summarise(statistics)[chosen])

    table = summarise(pilot_statistics(candidates), pilot)
    rng = stream(seed, "choose")
    choice = choose(candidates, draws[pilot], table, checked.support, len(rows), rng)
    kind, summaries = table_of(choice.statistics, rows)
    used = taught = Simulations.of_finite(draws[rows], summaries).reported()
    settings = FitSettings(checked.support, method, kind, (layout.min_rows, layout.max_rows))
    if len(to_fill_from) and method != "linear":
        require_enough(len(used.theta), kind.width, "the number that succeeded")
        tables = [table_of(each, to_fill_from) for each in _finalists(candidates, choice)]
        with one_blas_thread():
            theta = draws[to_fill_from]
            errors = [
                error_when_filled(
                    theta, own, checked, settings._replace(statistics=each), stream(seed, "trial")
                )
                for each, own in tables
            ]
            if min(errors) < np.inf:
                kind, summaries = tables[int(np.argmin(errors))]
                used = Simulations.of_finite(theta, summaries)
                taught = filled_in(theta, summaries, kind, checked, stream(seed, "fill"))
            else:
                _check_distinct_points(theta)
    support = checked.support_of(taught.theta, stream(seed, "support"))
    settings = settings._replace(support=support, statistics=kind)
    calibrated = fit_posterior(taught, settings, child(seed, "fit"), progress)
    fitted = Fitted.of(
        checked, layout, choice._replace(statistics=kind), settings, taught, calibrated
    )
    return Estimator(None, replace(fitted, n_simulations=len(used.theta), n_failed=used.n_failed))


def _check_distinct_points(theta: Array) -> None:
    """Runs at one point tell of its noise, but nothing of what lies between the points."""
    n_points = number_points(theta).max() + 1
    cause = f"theta has only {n_points} distinct points, and the data between them are unknown"
    cure = "Simulate at more points, or use fit(model, data, simulations=(theta, datasets))."
    if n_points < LEAST_POINTS:
        raise ValueError(f"{cause}. At least {LEAST_POINTS} are needed. {cure}")
    if n_points < _POINTS_TO_CALIBRATE:
        warn(f"{cause}, so the intervals may be too narrow. {cure}", SimulationWarning)


def _finalists(candidates: list[Statistics], choice: Choice) -> list[Statistics]:
    """Few points judge the families poorly, so all that were tried get a second chance."""
    again = (x for x in candidates if x.name in choice.errors)
    return [choice.statistics, *(x for x in again if x is not choice.statistics)]


def _following_prior(
    theta: Array, prior: Prior, needed: int, seed: SeedSequence
) -> tuple[Array, Array, Array]:
    """Return θ, rounded into the support, and the rows that follow the prior, in random order.

    If those have few distinct points, also list all the rows from which to fill in between them.
    """
    for name in np.array(prior.names)[np.ptp(theta, axis=0) == 0]:
        raise ValueError(f"{name} is the same in every row of theta, so cannot be learned.")
    inside = prior.support.snap(theta, whole=True)
    outside = ~np.isclose(theta, inside, rtol=1e-6, atol=0)  # float32 may round past a bound.
    # Folds are runs of rows, so a sorted table or a grid must be shuffled.
    rows = stream(seed, "shuffle").permutation(len(theta))
    rows = rows[~outside[rows].any(axis=1)]
    allowed = prior.support.allows(inside[rows])
    if len(rows) and not allowed.any():
        raise ValueError("No row of theta meets the constraint.")
    rows, thinning = rows[allowed], None
    # Whole numbers repeat as often as their prior says. Other values do so only by design.
    is_whole = prior.support.discrete.all()
    points = np.arange(len(rows)) if is_whole else number_points(inside[rows])
    if len(rows):
        distinct = rows[np.unique(points, return_index=True)[1]]
        n_runs = int(np.quantile(np.bincount(points), 0.5, method="higher"))
        with one_blas_thread():
            thinning = thin_to_prior(
                inside[distinct], prior, -(-needed // n_runs), stream(seed, "compare")
            )
    # A design wider than the prior is ordinary. One that also leaves it bare is likely a mix-up.
    if thinning is None or (outside.any() and thinning.shortfall > _SHORTFALL_OF_A_MIX_UP):
        j = int(outside.sum(axis=0).argmax())
        raise ValueError(
            f"{outside[:, j].sum():,} values of {prior.names[j]} in theta lie outside its prior, "
            f"such as {theta[outside[:, j], j][0]}, and the rest do not cover it. The columns must "
            f"be in the order {list(prior.names)}."
        )
    if not allowed.all():
        warn(
            f"{(~allowed).sum():,} rows of theta break the constraint, and were left out.",
            SimulationWarning,
        )
    if thinning.shortfall > TOLERATED_SHORTFALL:
        place = ", ".join(
            f"{n}={x:.3g}" for n, x in zip(prior.names, thinning.example, strict=True)
        )
        warn(
            f"The values in theta do not look like draws from the prior, and are too sparse to "
            f"make up {thinning.shortfall:.0%} of it, as around {place}. Estimates will be pulled "
            "away from there. Simulate there too, or narrow the prior.",
            SimulationWarning,
        )
    # A point that was run more often than most must not weigh more.
    kept = thinning.kept[points] & (turns_at_points(points) < n_runs)
    is_few = thinning.kept.sum() <= MOST_POINTS and thinning.shortfall <= TOLERATED_SHORTFALL
    ordered = rows[kept][holding_out_whole(points[kept])]
    return inside, ordered, rows if is_few and not is_whole else rows[:0]


def _bind(spec: StatisticsSpec, layout: Layout, stack: Stack) -> list[Statistics]:
    rows = np.arange(len(stack))
    if not layout.is_table:  # A user's function may fail on next to no data.
        rows = np.argsort(-stack.lengths, kind="stable")
    for table in map(stack.__getitem__, rows):
        if not layout.missing.failures(table[None]) and (
            bound := bind_statistics(spec, layout, table)
        ):
            return bound
    raise ValueError("All simulations failed: every data set, or its statistics, has NaN or inf.")
