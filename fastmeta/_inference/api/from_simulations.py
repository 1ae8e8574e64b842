"""Training an estimator on simulations that were run elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fastmeta._base.checks import require_choice
from fastmeta._inference.amortised.calibration import fit_posterior
from fastmeta._inference.amortised.choice import Pilot
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.other_laws.filling_in import (
    best_filling,
)
from fastmeta._inference.amortised.other_laws.table import (
    check_distinct_points,
    rows_following_prior,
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
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._typing import Array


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
    checked.refuse_groups("from_simulations")
    checked.check_range()
    statistics = check_statistics(statistics)
    seed = root_seed(random_state, "from_simulations")
    draws = as_theta(theta, checked.names)
    layout, stack = read_datasets(data, len(draws))
    layout, gap_rng = replace(layout, missing=Missing.of(missing)), stream(seed, "gaps")
    candidates = _bind(statistics, layout, stack)
    needed = minimum_simulations(min(candidate.width for candidate in candidates))
    draws, rows, to_fill_from = rows_following_prior(draws, checked, needed, seed)

    def summarise(kind: Statistics, chosen: Array | None = None) -> Array:
        return stack.summarise(
            lambda batch: summarise_simulations(kind, as_observed(layout, gap_rng, batch)), chosen
        )

    def table_of(kind: Statistics, chosen: Array) -> tuple[Statistics, Array]:
        return with_imputation(kind, summarise(kind)[chosen])

    pilot = Pilot.of(candidates, layout, stack[rows[0]], statistics, method)
    pilot = (
        replace(pilot, whole=None) if len(to_fill_from) else pilot
    )  # Few points have none to spare.
    some = rows[: pilot.size if len(candidates) > 1 or pilot.whole else 1]
    table, rng = summarise(pilot.statistics, some), stream(seed, "choose")
    choice = pilot.choose(draws[some], table, checked.support, len(rows), rng)
    kind, table = table_of(choice.statistics, rows[choice.n_spent :])
    used = taught = Simulations.of_finite(draws[rows[choice.n_spent :]], table).reported()
    settings = FitSettings(checked.support, method, kind, (layout.min_rows, layout.max_rows))

    if len(to_fill_from) and method != "linear":
        require_enough(len(used.theta), kind.width, "the number that succeeded")
        # Few points judge the families poorly, so all that were tried get a second chance.
        others = [x for x in candidates if x.name in choice.errors and x is not choice.statistics]
        options = [table_of(each, to_fill_from) for each in (choice.statistics, *others)]
        if filled := best_filling(draws[to_fill_from], options, checked, settings, seed):
            kind, used, taught = filled
        else:
            check_distinct_points(draws[to_fill_from])

    support = checked.support_of(taught.theta, stream(seed, "support"))
    settings = settings._replace(support=support, statistics=kind)
    calibrated = fit_posterior(taught, settings, child(seed, "fit"), progress)
    fitted = Fitted.of(checked, layout, choice.errors, settings, taught, calibrated)
    n_used = len(used.theta) + choice.n_spent
    return Estimator(None, replace(fitted, n_simulations=n_used, n_failed=used.n_failed))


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
