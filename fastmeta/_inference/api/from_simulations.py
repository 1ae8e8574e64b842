"""Training an estimator on simulations that were run elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats, require_finite
from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.data.layout import Batch, Layout, Part
from fastmeta._inference.data.simulations import Simulations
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
        Draws from the prior, in any order. A DataFrame or dict is matched to the prior by name.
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
    statistics = check_statistics(statistics)
    seed = root_seed(random_state, "from_simulations")
    draws = _checked_theta(theta, checked)
    layout, batch = _checked_data(data, len(draws))
    candidates = _bind(statistics, layout, batch)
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
    pilot = rows[: PILOT_SIMULATIONS if len(candidates) > 1 else 0]
    table = summarise_finite(
        pilot_statistics(candidates), Batch(batch.values[pilot], batch.lengths[pilot])
    )
    rng = stream(seed, "choose")
    choice = choose(candidates, draws[pilot], table, checked.support, len(rows), rng)
    summaries = as_summaries(choice.statistics, summarise_finite(choice.statistics, batch))
    used = Simulations.of_finite(draws[rows], summaries[rows]).reported()
    _warn_if_unlike_prior(draws[rows], checked, stream(seed, "compare"))
    support = checked.support_of(used.theta, stream(seed, "support"))
    settings = FitSettings(support, "local", choice.statistics, (layout.min_rows, layout.max_rows))
    calibrated = fit_posterior(used, settings, child(seed, "fit"), None)
    return Estimator(None, Fitted.of(checked.names, layout, choice, settings, used, calibrated))


def as_theta(theta: Any, wanted: tuple[str, ...]) -> Array:
    """Check a table of parameters, and return it as ``(n, p)`` in this order."""
    names = list(theta) if isinstance(theta, Mapping) or hasattr(theta, "columns") else []
    if set(wanted) <= set(names):
        theta = np.column_stack([as_floats(theta[name], "theta") for name in wanted])
    elif isinstance(theta, Mapping) or set(wanted) & set(names):
        raise ValueError(f"theta has the columns {names}, but the prior names {list(wanted)}.")
    draws, p = as_floats(theta, "theta"), len(wanted)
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


def _checked_data(data: Any, n: int) -> tuple[Layout, Batch]:
    datasets = np.asarray(data) if hasattr(data, "shape") else list(data)
    if len(datasets) != n:
        raise ValueError(f"theta has {n:,} rows, but data has {len(datasets):,} data sets.")
    if isinstance(datasets, np.ndarray) and datasets.dtype == object and datasets.ndim == 1:
        datasets = list(datasets)
    lengths = {
        len(np.atleast_1d(one))
        for one in (datasets if isinstance(datasets, list) else datasets[:1])
    }
    table = hasattr(data, "columns")  # A DataFrame has a data set in each row.
    part = Part.of(data.iloc[0] if table else datasets[0], "data[0]")
    layout = Layout((part,), max(min(lengths), 1), max(lengths))
    return layout, layout.batch(datasets, "data")


def _bind(spec: StatisticsSpec, layout: Layout, batch: Batch) -> list[Statistics]:
    for table, length in zip(*batch, strict=True):
        if np.isfinite(table).all() and (bound := bind_statistics(spec, layout, table[:length])):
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
