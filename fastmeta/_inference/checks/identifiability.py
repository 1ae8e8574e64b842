"""What held-out simulations showed that data can tell, and which statistics tell it."""

from dataclasses import dataclass

import numpy as np

from fastmeta._base.errors import IdentifiabilityWarning, warn
from fastmeta._typing import Array

N_CARRIERS = 3
_NEXT_TO_NOTHING = 0.02  # A share of the prior's variance.
_MAX_SCORES_FOR_SQUARES = 300
# With fewer held-out simulations, a regression that learns nothing shows only its own weakness.
_LEAST_ROWS, _ROWS_PER_SCORE, _ROWS_PER_PARAMETER = 500, 10, 100
_N_WAVES, _TRACE = 8, 0.1


@dataclass(frozen=True)
class Identifiability:
    """Per parameter. Shares of variance are on the warped scale."""

    explained: Array  # (p,): the share of the prior's variance that the data remove
    unidentified: Array  # (p,)
    confounded: Array  # (p,): it is part of a combination that the data cannot tell
    carriers: Array  # (p, N_CARRIERS): indices of statistics, or -1
    gains: Array  # (p, N_CARRIERS): the share of the estimate's variance that each adds

    @classmethod
    def fit(
        cls, targets: Array, location: Array, log_scale: Array, scores: Array
    ) -> "Identifiability":
        """Study ``(n, p)`` held-out targets, their predictions, and the first rows' scores."""
        errors = targets - location
        explained = np.maximum(1 - (errors**2).mean(axis=0) / (targets.var(axis=0) + 1e-300), 0)
        blind = explained < _NEXT_TO_NOTHING
        n, p = targets.shape
        enough = n >= max(_LEAST_ROWS, _ROWS_PER_SCORE * scores.shape[1], _ROWS_PER_PARAMETER * p)
        rows = slice(len(scores))
        clues = np.hstack([scores, log_scale[rows]])

        def is_hidden(direction: Array) -> bool:
            return enough and not _leaves_a_trace(direction[rows], location[rows, ~blind], clues)

        unidentified, confounded = np.zeros((2, p), bool)
        unidentified[blind] = list(map(is_hidden, targets.T[blind]))
        for direction in _blind_directions(targets[:, ~blind], errors[:, ~blind]).T:
            if is_hidden(targets[:, ~blind] @ direction):
                confounded[~blind] |= np.abs(direction) > 0.3 * np.abs(direction).max()
        told = np.where(blind, log_scale, location)
        carriers, gains = _forward_selection(_with_squares(scores), told[rows])
        carriers[carriers >= 0] %= scores.shape[1]
        carriers[unidentified] = -1
        return cls(explained, unidentified, confounded, carriers, gains)

    def name_carriers(self, labels: list[str]) -> tuple[dict[str, float], ...]:
        """Label each parameter's carriers. A statistic and its square count as one."""
        named: list[dict[str, float]] = [{} for _ in self.carriers]
        for shares, carriers, gains in zip(named, self.carriers, self.gains, strict=True):
            for index, gain in zip(carriers[carriers >= 0], gains.tolist(), strict=False):
                shares[labels[index]] = shares.get(labels[index], 0) + gain
        return tuple(named)

    def warn_if_unidentified(self, names: tuple[str, ...]) -> None:
        """Name the parameters that the data cannot identify."""
        alone = ", ".join(np.array(names)[self.unidentified])
        together = ", ".join(np.array(names)[self.confounded])
        causes = [
            f"they tell almost nothing about {alone}, whose estimate will be the prior"
            * bool(alone),
            f"the mean learns only a combination of {together}" * bool(together),
        ]
        if cause := ", and ".join(filter(None, causes)):
            warn(
                f"The data cannot identify every parameter: {cause}. Other statistics, longer data "
                "or more simulations may help; see Estimator.report().",
                IdentifiabilityWarning,
            )


def _unit(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    return centred / (np.sqrt((centred**2).sum(axis=0)) + 1e-12)


def _blind_directions(targets: Array, errors: Array) -> Array:
    """Find the combinations whose error is as large as their spread under the prior."""
    centred = targets - targets.mean(axis=0)
    spread, axes = np.linalg.eigh(centred.T @ centred)
    free = spread > 0.1 * spread.max(initial=0)  # The prior itself may pin a combination.
    white = axes[:, free] / np.sqrt(spread[free])
    left, directions = np.linalg.eigh(white.T @ errors.T @ errors @ white)
    return white @ directions[:, left > 1 - _NEXT_TO_NOTHING]


def _leaves_a_trace(values: Array, known: Array, clues: Array) -> bool:
    """Tell whether the data tell of ``(n,)`` values, though their mean does not.

    With several modes the mean learns nothing, but some wave of the values' ranks is well told.
    What the ``known`` estimates tell of it is only the prior's shape, and does not count.
    """
    smooth = np.hstack([np.ones((len(values), 1)), *map(_waves, known.T)])
    left, sizes, _ = np.linalg.svd(smooth, full_matrices=False)
    basis = left[:, sizes > 1e-8 * sizes[0]]
    pooled = clues.mean(axis=1), np.square(_unit(clues)).mean(axis=1)
    features = np.column_stack([_with_squares(clues), *pooled])
    features, waves = (each - basis @ (basis.T @ each) for each in (features, _waves(values)))
    return bool(_forward_selection(features, waves)[1].sum(axis=1).max() > _TRACE)


def _with_squares(scores: Array) -> Array:
    return np.hstack([scores, scores**2]) if scores.shape[1] <= _MAX_SCORES_FOR_SQUARES else scores


def _waves(values: Array) -> Array:
    ranks = np.sort(values).searchsorted(values) / len(values)
    return np.cos(np.pi * ranks[:, None] * np.arange(1, _N_WAVES + 1))


def _forward_selection(features: Array, estimates: Array) -> tuple[Array, Array]:
    """Pick, one at a time, the feature that adds most to each estimate."""
    p, features = estimates.shape[1], _unit(features)
    links = features.T @ _unit(estimates)
    carriers, gains = np.full((p, N_CARRIERS), -1), np.zeros((p, N_CARRIERS))
    for j in range(p):
        link, left, basis = links[:, j].copy(), np.ones(len(links)), np.empty((0, len(links)))
        for rank in range(N_CARRIERS):
            gain = np.where(left > 1e-4, link**2 / np.maximum(left, 1e-4), 0)
            best = gain.argmax()
            if gain[best] < 0.01:
                break
            carriers[j, rank], gains[j, rank] = best, gain[best]
            column = (features.T @ features[:, best] - basis.T @ basis[:, best]) / np.sqrt(
                left[best]
            )
            link -= column * link[best] / np.sqrt(left[best])
            left, basis = left - column**2, np.vstack([basis, column])
    return carriers, gains
