"""Training an estimator on simulations that were run elsewhere."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats, require_finite
from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._base.labels import by_name
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.fitted.record import Fitted
from fastmeta._inference.fitting.auto_statistics import PILOT_SIMULATIONS, choose, pilot_statistics
from fastmeta._inference.fitting.in_memory import fit_posterior
from fastmeta._inference.fitting.settings import FitSettings
from fastmeta._inference.prior.prior import Prior, PriorSpec
from fastmeta._inference.statistics.kinds import Statistics, as_summaries, summarise_finite
from fastmeta._inference.statistics.spec import (
    StatisticsSpec,
    bind_statistics,
    check_statistics,
)
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import RandomState, child, root_seed, stream


def from_simulations(
    theta: Any,
    data: Any,
    *,
    prior: PriorSpec,
    statistics: StatisticsSpec = "auto",
    constraint: Callable[[Array], Any] | None = None,
    random_state: RandomState = None,
) -> Estimator:
    """Learn an estimator from simulations that were run elsewhere.

    It has no model, so it can estimate, but not refine or assess.

    Parameters
    ----------
    theta : array-like of shape (n, p)
        Draws from the prior, in any order. A table or dict is matched to the prior by name.
    data : array-like or sequence
        The n data sets, whose lengths may differ. Those with NaN or inf are dropped and reported.
    prior, statistics, constraint
        As for `Model`.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    Estimator
    """
    checked = Prior(prior, constraint)
    checked.check_range()
    statistics = check_statistics(statistics)
    seed = root_seed(random_state, "from_simulations")
    draws = _checked_theta(theta, checked)
    layout, stack = _checked_data(data, len(draws))
    candidates = _bind(statistics, layout, stack)
    # Folds are runs of rows, so a sorted table or a grid must be shuffled.
    rows = stream(seed, "shuffle").permutation(len(draws))
    allowed = checked.support.allows(draws[rows])
    if not allowed.any():
        raise ValueError("No row of theta meets the constraint.")
    if not allowed.all():
        warn(
            f"{(~allowed).sum():,} rows of theta break the constraint, and were left out.",
            SimulationWarning,
        )
    rows = rows[allowed]
    pilot = rows[: PILOT_SIMULATIONS if len(candidates) > 1 else 1]
    table = stack.summarise(
        functools.partial(summarise_finite, pilot_statistics(candidates)), pilot
    )
    rng = stream(seed, "choose")
    choice = choose(candidates, draws[pilot], table, checked.support, len(rows), rng)
    values = stack.summarise(functools.partial(summarise_finite, choice.statistics))
    summaries = as_summaries(choice.statistics, values)
    used = Simulations.of_finite(draws[rows], summaries[rows]).reported()
    _warn_if_unlike_prior(draws[rows], checked, stream(seed, "compare"))
    support = checked.support_of(used.theta, stream(seed, "support"))
    settings = FitSettings(support, "local", choice.statistics, (layout.min_rows, layout.max_rows))
    calibrated = fit_posterior(used, settings, child(seed, "fit"), None)
    return Estimator(None, Fitted.of(checked.names, layout, choice, settings, used, calibrated))


def as_theta(theta: Any, wanted: tuple[str, ...]) -> Array:
    """Check a table of parameters, and return it as ``(n, p)`` in this order."""
    draws, p = as_floats(by_name(theta, wanted, "theta"), "theta"), len(wanted)
    draws = draws[:, None] if draws.ndim == 1 and p == 1 else draws
    if draws.ndim != 2 or draws.shape[1] != p or len(draws) == 0:
        raise ValueError(f"theta must have shape (n, {p}) with n > 0, but has shape {draws.shape}.")
    require_finite(draws, "theta")
    return draws


def _checked_theta(theta: Any, prior: Prior) -> Array:
    draws = as_theta(theta, prior.names)
    inside = prior.support.snap(draws, whole=True)
    outside = ~np.isclose(draws, inside, rtol=1e-6, atol=0)  # float32 may round past a bound.
    for name, column, strays in zip(prior.names, draws.T, outside.T, strict=True):
        if strays.any():
            raise ValueError(
                f"{strays.sum():,} values of {name} in theta lie outside its prior, such as "
                f"{column[strays][0]}. The columns must be in the order {list(prior.names)}."
            )
        if column.min() == column.max():
            raise ValueError(f"{name} is the same in every row of theta, so cannot be learned.")
    return inside


def _checked_data(data: Any, n: int) -> tuple[Layout, Stack]:
    block = is_block(data)
    datasets = as_floats(data, "data") if block else list(data)
    if len(datasets) != n:
        raise ValueError(f"theta has {n:,} rows, but data has {len(datasets):,} data sets.")
    part = Part.of(data, "data", stacked=True) if block else Part.of(datasets[0], "data[0]")
    any_length = Layout((part,), 1, 2**62, "(n,)" if part.ndim == 1 else f"(n, {part.width})")
    stack = any_length.stack(datasets, "data")
    return Layout((part,), int(stack.lengths.min()), int(stack.lengths.max())), stack


def _bind(spec: StatisticsSpec, layout: Layout, stack: Stack) -> list[Statistics]:
    for table in map(stack.__getitem__, range(len(stack))):
        if np.isfinite(table).all() and (bound := bind_statistics(spec, layout, table)):
            return bound
    raise ValueError("All simulations failed: every data set, or its statistics, has NaN or inf.")


def _warn_if_unlike_prior(draws: Array, prior: Prior, rng: np.random.Generator) -> None:
    """Compare distribution functions, since the draws are the prior that estimates really use."""
    reference = np.sort(prior.sample(2000, rng).T)
    for name, given, wanted in zip(prior.names, np.sort(draws.T), reference, strict=True):
        gap = (
            given.searchsorted(wanted, "right") / len(given)
            - wanted.searchsorted(wanted, "right") / 2000
        )
        if np.abs(gap).max() > 0.1 + 2 / np.sqrt(len(given)):
            warn(
                f"The values of {name} in theta do not look like draws from its prior. Estimates "
                "are calibrated for the values given, not for the prior.",
                SimulationWarning,
            )
