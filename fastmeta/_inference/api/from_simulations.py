"""Training an estimator on simulations that were run elsewhere."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_floats, require_choice, require_finite
from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._base.labels import by_name
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.fitted.record import Fitted
from fastmeta._inference.fitting.auto_statistics import PILOT_SIMULATIONS, choose, pilot_statistics
from fastmeta._inference.fitting.in_memory import fit_posterior
from fastmeta._inference.fitting.settings import METHODS, FitSettings, minimum_simulations
from fastmeta._inference.prior.design import TOLERATED_SHORTFALL, thin_to_prior
from fastmeta._inference.prior.prior import Prior, PriorSpec
from fastmeta._inference.statistics.kinds import Statistics, as_summaries, summarise_finite
from fastmeta._inference.statistics.spec import (
    StatisticsSpec,
    bind_statistics,
    check_statistics,
)
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread

_SHORTFALL_OF_A_MIX_UP = 0.3


def from_simulations(
    theta: Any,
    data: Any,
    *,
    prior: PriorSpec,
    statistics: StatisticsSpec = "auto",
    constraint: Callable[[Array], Any] | None = None,
    method: str = "local",
    random_state: RandomState = None,
    progress: bool | None = None,
) -> Estimator:
    """Learn an estimator from simulations that were run elsewhere.

    It has no model, so it can estimate, but not refine or assess.

    Parameters
    ----------
    theta : array-like of shape (n, p)
        Draws from the prior, or any design that covers it, in any order. A design is thinned until
        it follows the prior. A table or dict is matched to the prior by name.
    data : array-like or sequence
        The n data sets, whose lengths may differ. Those with NaN or inf are dropped and reported.
    prior, statistics, constraint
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
    layout, stack = _checked_data(data, len(draws))
    candidates = _bind(statistics, layout, stack)
    needed = minimum_simulations(min(candidate.width for candidate in candidates))
    draws, rows = _following_prior(draws, checked, needed, seed)
    pilot = rows[: PILOT_SIMULATIONS if len(candidates) > 1 else 1]
    table = stack.summarise(
        functools.partial(summarise_finite, pilot_statistics(candidates)), pilot
    )
    rng = stream(seed, "choose")
    choice = choose(candidates, draws[pilot], table, checked.support, len(rows), rng)
    values = stack.summarise(functools.partial(summarise_finite, choice.statistics))
    summaries = as_summaries(choice.statistics, values)
    used = Simulations.of_finite(draws[rows], summaries[rows]).reported()
    support = checked.support_of(used.theta, stream(seed, "support"))
    settings = FitSettings(support, method, choice.statistics, (layout.min_rows, layout.max_rows))
    calibrated = fit_posterior(used, settings, child(seed, "fit"), progress)
    return Estimator(None, Fitted.of(checked, layout, choice, settings, used, calibrated))


def as_theta(theta: Any, wanted: tuple[str, ...]) -> Array:
    """Check a table of parameters, and return it as ``(n, p)`` in this order."""
    draws, p = as_floats(by_name(theta, wanted, "theta"), "theta"), len(wanted)
    draws = draws[:, None] if draws.ndim == 1 and p == 1 else draws
    if draws.ndim != 2 or draws.shape[1] != p or len(draws) == 0:
        raise ValueError(f"theta must have shape (n, {p}) with n > 0, but has shape {draws.shape}.")
    require_finite(draws, "theta")
    return draws


def _following_prior(
    theta: Array, prior: Prior, needed: int, seed: SeedSequence
) -> tuple[Array, Array]:
    """Return θ, rounded into the support, and the rows to learn from, in random order."""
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
    if len(rows):
        with one_blas_thread():
            thinning = thin_to_prior(inside[rows], prior, needed, stream(seed, "compare"))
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
    return inside, rows[thinning.kept]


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
