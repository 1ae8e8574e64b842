"""The warnings that come with an estimate."""

import numpy as np

from fastmeta._inference.errors import MisfitWarning, MultimodalWarning, warn
from fastmeta._inference.estimate import MISFIT_LEVEL, Estimate


def warn_about(estimate: Estimate) -> Estimate:
    """Warn once about misfit and once about several modes, and pass the estimate on."""
    summary = estimate._summary
    misfits = summary.fit_p_value < MISFIT_LEVEL
    n, n_misfits = len(misfits), np.count_nonzero(misfits)
    if n_misfits and estimate._many:
        warn(
            f"{n_misfits:,} of {n:,} data sets are unlike the model's simulations (fit_p_value < "
            f"{MISFIT_LEVEL}); about {MISFIT_LEVEL * n:,.0f} would be by chance. Their estimates "
            "may mean nothing.",
            MisfitWarning,
        )
    elif n_misfits:
        warn(
            f"The data are unlike the model's simulations (fit_p_value = "
            f"{estimate.fit_p_value:.2g}), so the estimate may mean nothing. Check the model, the "
            "prior's range and the data's units.",
            MisfitWarning,
        )
    split = summary.multimodal & ~misfits[:, None]
    if split.any():
        names = ", ".join(np.array(estimate.names)[split.any(axis=0)])
        count = f" for {split.any(axis=1).sum():,} of {n:,} data sets" if estimate._many else ""
        warn(
            f"The posterior of {names} has several modes{count}, so the mean may lie between them. "
            "Look at sample() or plot(), or cut the prior to one mode.",
            MultimodalWarning,
        )
    return estimate
