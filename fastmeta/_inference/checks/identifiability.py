"""What held-out simulations showed that data can tell, and which statistics tell it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from fastmeta._base.errors import IdentifiabilityWarning, warn
from fastmeta._inference.density.columns import (
    ForwardSelection,
    residuals_from,
    standardised,
    whitener,
)
from fastmeta._typing import Array

N_CARRIERS = 3
_NEXT_TO_NOTHING = 0.02  # A share of the prior's variance, which narrows it by 1%.
_LEAST_GAIN = 0.01  # The share of a variance that a statistic must explain to be listed.
_LEAST_LOADING = 0.3  # Of the largest in a combination, for a parameter to be named as part of it.
_MAX_SCORES_FOR_SQUARES = 300  # A limit on time.
# With fewer held-out simulations, a regression that learns nothing shows only its own weakness.
_LEAST_ROWS, _ROWS_PER_SCORE, _ROWS_PER_PARAMETER = 500, 10, 100
# Cosines of a parameter's ranks, and the share of one's variance that shows a dependence.
_N_COSINES, _LEAST_DEPENDENCE = 8, 0.1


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
        learned = explained >= _NEXT_TO_NOTHING
        n, p = targets.shape
        enough = n >= max(_LEAST_ROWS, _ROWS_PER_SCORE * scores.shape[1], _ROWS_PER_PARAMETER * p)
        rows = slice(len(scores))
        features, estimates = np.hstack([scores, log_scale[rows]]), location[rows, learned]

        def is_unidentified(combination: Array) -> bool:
            return enough and not _depends_on(combination[rows], features, estimates)

        unidentified, confounded = np.zeros((2, p), bool)
        unidentified[~learned] = list(map(is_unidentified, targets.T[~learned]))
        for direction in _unlearned_directions(targets[:, learned], errors[:, learned]).T:
            if is_unidentified(targets[:, learned] @ direction):
                confounded[learned] |= np.abs(direction) > _LEAST_LOADING * np.abs(direction).max()
        # Where the mean learns nothing, the scale may still follow some statistics.
        predictions = np.where(learned, location, log_scale)
        carriers, gains = _best_features(_with_squares(scores), predictions[rows])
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
        causes = []
        if alone:
            causes.append(
                f"they tell almost nothing about {alone}, whose estimate will be the prior"
            )
        if together:
            causes.append(f"the mean learns only a combination of {together}")
        if cause := ", and ".join(causes):
            warn(
                f"The data cannot identify every parameter: {cause}. Other statistics, longer data "
                "or more simulations may help; see Estimator.report().",
                IdentifiabilityWarning,
            )


def _unlearned_directions(targets: Array, errors: Array) -> Array:
    """Find the combinations whose error is as large as their spread under the prior."""
    white = whitener(targets - targets.mean(axis=0), 0.1)  # The prior itself may pin a combination.
    unexplained, directions = np.linalg.eigh(white.T @ errors.T @ errors @ white / len(errors))
    return white @ directions[:, unexplained > 1 - _NEXT_TO_NOTHING]


def _depends_on(values: Array, features: Array, estimates: Array) -> bool:
    """Tell whether ``(n,)`` values depend on the features, though their mean does not.

    With several modes the mean learns nothing, but some cosine of the ranks is well predicted. What
    the ``estimates`` of other parameters predict of it is the prior's shape, and does not count.
    """
    smooth = np.hstack([np.ones((len(values), 1)), *map(_cosines, estimates.T)])
    basis = orth(smooth, rcond=1e-8)
    pooled = features.mean(axis=1), np.square(standardised(features)).mean(axis=1)
    features = residuals_from(basis, np.column_stack([_with_squares(features), *pooled]))
    gains = _best_features(features, residuals_from(basis, _cosines(values)))[1]
    return bool(gains.sum(axis=1).max() > _LEAST_DEPENDENCE)


def _with_squares(scores: Array) -> Array:
    return np.hstack([scores, scores**2]) if scores.shape[1] <= _MAX_SCORES_FOR_SQUARES else scores


def _cosines(values: Array) -> Array:
    ranks = np.sort(values).searchsorted(values) / len(values)
    return np.cos(np.pi * ranks[:, None] * np.arange(1, _N_COSINES + 1))


def _best_features(features: Array, targets: Array) -> tuple[Array, Array]:
    """Select a few features for each target. Return their indices, or -1, and what each adds."""
    n, features = len(features), standardised(features)
    best = np.full((targets.shape[1], N_CARRIERS), -1)
    added = np.zeros(best.shape)
    for j, links in enumerate(standardised(targets).T @ features / n):
        selection = ForwardSelection(
            lambda i: features.T @ features[:, i] / n, np.ones(len(links)), links, resolution=1e-4
        )
        for rank in range(N_CARRIERS):
            gains = selection.gains()
            if gains.max() < _LEAST_GAIN:
                break
            best[j, rank], added[j, rank] = gains.argmax(), gains.max()
            selection.add(best[j, rank])
    return best, added
