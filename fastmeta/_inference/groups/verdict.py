"""Whether a fit of groups can be trusted. A likelihood's error counts once for each group."""

import numpy as np

from fastmeta._inference.checks.convergence import Doubt
from fastmeta._inference.checks.misfit import MISFIT_LEVEL, chance_of_as_many
from fastmeta._inference.groups.likelihood import GroupLikelihood
from fastmeta._typing import Array

_MAX_SHIFT, _MAX_STRETCH = 0.5, 1.4  # Between two rounds, of which the first is rough.
_MAX_ERROR = 0.4  # In posterior sds of a shared parameter.
_BEYOND_CHANCE = 3.0  # Standard errors.
_MAX_SHARE_OUTSIDE = 0.02
LEAST_EFFECTIVE_DRAWS = 200  # They put a mean within 0.07 sd.


def p_value_of_study(p_values: Array, are_far: Array, n_null: int) -> float:
    """Join the groups' tests of misfit: by the worst of them, and by how many fail."""
    n, n_misfits = len(p_values), int(np.sum(p_values < MISFIT_LEVEL))
    if are_far.any():
        return 1 / (1 + n_null)
    worst = 1 - (1 - p_values.min()) ** n
    return float(
        min(2 * min(worst, max(chance_of_as_many(n_misfits, n, n_null), 1 / (1 + n_null))), 1)
    )


def doubt_of_study(
    states: Array,
    earlier: Array | None,
    likelihood: GroupLikelihood,
    slopes: Array,
    n_effective: float,
    n_learned_from: int,
    names: tuple[str, ...],
    own: Array,
) -> Doubt | None:
    """Judge ``(m, G, p)`` states, given the round before's and the held-out ``slopes`` in θ."""
    if earlier is None:
        return Doubt("there was no earlier round to compare with")
    density, n_groups = likelihood.density, states.shape[1]
    warped = density.warp(states[..., likelihood.columns])
    low, high = density.box[:, : warped.shape[2]]
    if np.mean(((warped < low) | (warped > high)).any(axis=2)) > _MAX_SHARE_OUTSIDE:
        return Doubt("the posterior lies at the edge of the simulations")
    if n_effective < LEAST_EFFECTIVE_DRAWS:
        return Doubt(
            f"the sampler's draws are worth only {n_effective:.0f} independent ones",
            "Look for modes or ridges with plot_pairs, and narrow or simplify the prior",
        )
    # With no shared parameter, the groups' means stand in for them.
    judged = ~own if not own.all() else own
    shared, before = (each[..., judged].mean(axis=1) for each in (states, earlier))
    labels = np.array(names)[judged]
    sd = shared.std(axis=0) + 1e-300

    # A right likelihood's slope has mean 0. Any other tilts every group alike.
    replies = (shared - shared.mean(axis=0)).T @ warped.sum(axis=1) / len(states) / sd[:, None]
    shifts = slopes @ replies.T
    biases = np.abs(shifts.mean(axis=0)) - _BEYOND_CHANCE * shifts.std(axis=0) / np.sqrt(
        len(shifts)
    )
    noise = np.sqrt(n_groups / n_learned_from)  # That of the best likelihood that so many allow.
    if biases.max() > _MAX_ERROR or noise > _MAX_ERROR:
        name, error = labels[biases.argmax()], max(biases.max(), noise)
        return Doubt(
            f"the likelihood's error, over {n_groups:,} groups, may move {name} by {error:.2g} sd"
        )

    moves = np.abs(shared.mean(axis=0) - before.mean(axis=0)) / sd
    ratios = (before.std(axis=0) + 1e-300) / sd
    if moves.max() > _MAX_SHIFT + 2 * noise:
        return Doubt(
            f"in the last round the mean of {labels[moves.argmax()]} changed by "
            f"{moves.max():.2g} sd"
        )
    if (stretches := np.maximum(ratios, 1 / ratios)).max() > _MAX_STRETCH:
        return Doubt(
            f"in the last round the sd of {labels[stretches.argmax()]} changed "
            f"{stretches.max():.2g}-fold"
        )
    return None
