"""The warnings that come with an estimate."""

import numpy as np
from scipy.special import betaln

from fastmeta._base.errors import ConvergenceWarning, MisfitWarning, MultimodalWarning, warn
from fastmeta._inference.api.estimate import MISFIT_LEVEL, Estimate
from fastmeta._inference.fitted.record import Direct
from fastmeta._inference.fitted.rounds import Rounds
from fastmeta._inference.posterior.quantile_copula import Located
from fastmeta._kernels.compile import Array


def warn_unless_converged(estimate: Estimate, advice: str) -> None:
    """Pass on the last round's doubt."""
    if isinstance(estimate._record, Rounds) and (doubt := estimate._record.results[-1].doubt):
        warn(
            f"The posterior has not converged after {estimate.n_simulations:,} simulations: "
            f"{doubt}. {advice}, and check that the model fits the data.",
            ConvergenceWarning,
        )


def warn_about(estimate: Estimate) -> Estimate:
    """Warn once each of misfit, several modes and a misleading mean. Pass the estimate on."""
    misfits, record = estimate._p_values < MISFIT_LEVEL, estimate._record
    if misfits.any() and isinstance(record, Direct) and record.many:
        _warn_of_many(record, misfits)
    elif misfits.any():
        warn(
            f"The data are unlike the model's simulations (fit_p_value = "
            f"{estimate.fit_p_value:.2g}), so the estimate may mean nothing. Check the model, the "
            "prior's range and the data's units.",
            MisfitWarning,
        )
    conditional, fits = estimate._conditional, ~misfits[:, None]
    if (split := conditional.multimodal & fits).any():
        warn(
            f"The posterior of {_which(estimate, split, 'has several modes')}, so the mean may lie "
            "between them. Look at sample() or plot(), or cut the prior to one mode.",
            MultimodalWarning,
        )
    if isinstance(conditional, Located) and (wide := conditional.lopsided() & fits).any():
        warn(
            f"The posterior of {_which(estimate, wide, 'spans many decades')}, so its mean and sd "
            "rest on a far tail and cannot be trusted. Use interval(), or put the prior on the "
            "logarithm.",
            UserWarning,
        )
    return estimate


def _which(estimate: Estimate, marks: Array, trait: str) -> str:
    names = ", ".join(np.array(estimate.names)[marks.any(axis=0)])
    count = f" for {marks.any(axis=1).sum():,} of {len(marks):,} data sets" * estimate._many
    return f"{names} {trait}{count}"


def _warn_of_many(record: Direct, misfits: Array) -> None:
    """Warn of more misfits than chance gives, or of any that lies far beyond every simulation."""
    fitted, rows, n = record.fitted, np.flatnonzero(misfits), len(misfits)
    summaries = record.summaries[rows]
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
