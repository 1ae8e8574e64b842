"""The warnings that come with an estimate."""

import numpy as np
from scipy.special import betaln

from fastmeta._base.errors import (
    ConvergenceWarning,
    MisfitWarning,
    MultimodalWarning,
    SimulationWarning,
    warn,
)
from fastmeta._inference.amortised.fitted import Direct, Fitted
from fastmeta._inference.amortised.quantile_copula import QuantileCopula
from fastmeta._inference.campaign.new_prior import UNREACHED
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.posterior.posterior import Conditional
from fastmeta._inference.posterior.reweighted import Reweighted
from fastmeta._typing import Array

_TOLERATED_BLUR = 0.62  # Exact draws have a half.
_TOLERATED_SHARE_BEYOND = 1 / 3


def warn_unless_converged(rounds: Rounds, advice: str) -> None:
    """Pass on the last round's doubt. ``advice`` says how to simulate more."""
    if (last := rounds.results[-1]).doubt:
        remedy = last.remedy or f"{advice}, and check that the model fits the data"
        warn(
            f"The posterior has not converged after {last.cost}: {last.doubt}. {remedy}.",
            ConvergenceWarning,
        )


def warn_if_blurred(record: object) -> None:
    """Warn of a regression whose joint draws failed on held-out simulations."""
    posterior = record.fitted.posterior if isinstance(record, Direct) else None
    if isinstance(posterior, QuantileCopula) and (blur := posterior.joint().blur) > _TOLERATED_BLUR:
        warn(
            f"These joint draws are blurred: in at least {blur:.0%} of held-out simulations the "
            "true parameters explained the data better than a draw did, where 50% is right. Each "
            'interval still has its coverage. For joint draws, train with method="density", or '
            "use fit.",
            UserWarning,
        )


def warn_if_beyond(share: float) -> None:
    """Warn of a new prior with so large a share outside the old one's support."""
    if share > _TOLERATED_SHARE_BEYOND:
        warn(
            f"{share:.0%} of the new prior lies where the old one had no mass. No simulation "
            "reaches there, so it is left out, with any mode that it holds.",
            SimulationWarning,
        )


def warn_about(
    record: Direct | Rounds, conditional: Conditional, p_values: Array, names: tuple[str, ...]
) -> None:
    """Warn once each of misfit, a new prior that goes too far, modes and a misleading mean."""
    misfits, many = p_values < MISFIT_LEVEL, isinstance(record, Direct) and record.many

    def count(marks: Array) -> str:
        return f" for {marks.sum():,} of {len(marks):,} data sets" * many

    def which(marks: Array, trait: str) -> str:
        datasets = count(np.asarray(marks.any(axis=1)))
        return f"{', '.join(np.array(names)[marks.any(axis=0)])} {trait}{datasets}"

    any_misfit = np.count_nonzero(misfits)  # Here and below, it is much quicker than any().
    if any_misfit and isinstance(record, Direct) and record.many:
        _warn_of_many(record, misfits)
    elif any_misfit:
        warn(
            f"The data are unlike the model's simulations (fit_p_value = "
            f"{p_values[0]:.2g}), so the estimate may mean nothing. Check the model, the "
            "prior's range and the data's units.",
            MisfitWarning,
        )
    unreached = np.array([isinstance(record, Rounds) and record.results[-1].doubt == UNREACHED])
    if isinstance(conditional, Reweighted):
        unreached = conditional.unreached
    if np.count_nonzero(unreached):
        warn(
            f"The estimate cannot be trusted{count(unreached)}: {UNREACHED}, or past it. Simulate "
            "from the new prior; fit(model, data, simulations=...) can build on an earlier fit.",
            SimulationWarning,
        )
    split = conditional.multimodal
    if np.count_nonzero(split) and (split := split & ~misfits[:, None]).any():
        warn(
            f"The posterior of {which(split, 'has several modes')}, so the mean may lie "
            "between them. Look at sample() or plot(), or cut the prior to one mode.",
            MultimodalWarning,
        )
    if (
        isinstance(record, Direct)
        and np.count_nonzero(record.fitted.posterior.warp.bent)
        and (wide := _lopsided(conditional, record.fitted) & ~misfits[:, None]).any()
    ):
        warn(
            f"The posterior of {which(wide, 'spans many decades')}, so its mean and sd "
            "rest on a far tail and cannot be trusted. Use interval(), or put the prior on the "
            "logarithm.",
            UserWarning,
        )


def _lopsided(conditional: Conditional, fitted: Fitted) -> Array:
    """Mark, as ``(n, p)``, the means that a long tail pulls out of their 90% interval."""
    warp, mean = fitted.posterior.warp, conditional.mean
    wide = warp.bent & ~fitted.support.discrete & (conditional.sd > np.abs(mean - warp.centre))
    if wide.any():
        low, high = np.moveaxis(conditional.quantile((0.05, 0.95)), 2, 0)
        wide &= (mean < low) | (mean > high)
    return wide


def _warn_of_many(record: Direct, misfits: Array) -> None:
    """Warn of more misfits than chance gives, or of any that lies far beyond every simulation."""
    fitted, rows, n = record.fitted, np.flatnonzero(misfits), len(misfits)
    summaries = record.statistics[rows]
    distances = fitted.posterior.condition(summaries, fitted.support)[1]
    chances = n * fitted.posterior.tail_chances(summaries, fitted.n_simulations)
    far = rows[fitted.null.far_beyond(distances, n) | (chances < MISFIT_LEVEL / 2)]
    causes = []
    if _chance_of_as_many(len(rows), n, fitted.null.distances.size) < 1.1 * MISFIT_LEVEL:
        causes.append(
            f"{len(rows):,} of {n:,} data sets are unlike the model's simulations (fit_p_value < "
            f"{MISFIT_LEVEL}); about {MISFIT_LEVEL * n:,.0f} would be by chance."
        )
    if len(far):
        first = record.keys[far[0]] if record.keys else far[0]
        causes.append(
            f"{len(far):,} of {n:,} data sets lie far beyond every simulation; the first is "
            f"[{first}]."
        )
    if causes:
        warn(f"{' '.join(causes)} Their estimates may mean nothing.", MisfitWarning)


def _chance_of_as_many(count: int, n: int, n_null: int) -> float:
    """Return a beta-binomial tail, since the threshold itself comes from ``n_null`` simulations."""
    a, b, k = MISFIT_LEVEL * n_null, (1 - MISFIT_LEVEL) * n_null, np.arange(count)
    ways = -np.log(n + 1) - betaln(k + 1, n - k + 1)
    return float(1 - np.exp(ways + betaln(k + a, n - k + b) - betaln(a, b)).sum())
