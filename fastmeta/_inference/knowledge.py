"""What held-out simulations showed that data can tell, and which statistics tell it."""

from dataclasses import dataclass

import numpy as np

from fastmeta._kernels.compile import Array

N_CARRIERS = 3
_NEXT_TO_NOTHING = 0.02  # A share of the prior's variance.
_MAX_SCORES_FOR_SQUARES = 300
_N_SIZES = 33


@dataclass(frozen=True)
class Knowledge:
    """Per parameter. Shares of variance are on the warped scale."""

    explained: Array  # (p,): the share of the prior's variance that the data remove
    unidentified: Array  # (p,)
    confounded: Array  # (p,): it is part of a combination that the data cannot tell
    carriers: Array  # (p, N_CARRIERS): indices of statistics, or -1
    gains: Array  # (p, N_CARRIERS): the share of the estimate's variance that each adds

    @classmethod
    def fit(cls, targets: Array, location: Array, log_scale: Array, scores: Array) -> "Knowledge":
        """Study ``(n, p)`` held-out targets, their predictions, and the first rows' scores."""
        errors = targets - location
        explained = np.maximum(1 - (errors**2).mean(axis=0) / (targets.var(axis=0) + 1e-300), 0)
        blind = explained < _NEXT_TO_NOTHING
        # Where only a sign is lost, the mean learns nothing but the scale does.
        scale_tells = (_unit(np.abs(errors)) * _unit(log_scale)).sum(
            axis=0
        ) ** 2 > 5 * _NEXT_TO_NOTHING
        confounded = np.zeros(len(blind), bool)
        confounded[~blind] = _in_blind_direction(targets[:, ~blind], errors[:, ~blind])
        told = np.where(blind, log_scale, location)
        carriers, gains = _forward_selection(scores, told[: len(scores)])
        carriers[blind & ~scale_tells] = -1
        return cls(explained, blind & ~scale_tells, confounded, carriers, gains)


def _unit(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    return centred / (np.sqrt((centred**2).sum(axis=0)) + 1e-12)


def _in_blind_direction(targets: Array, errors: Array) -> Array:
    """Find the combinations whose error is as large as their spread under the prior."""
    centred = targets - targets.mean(axis=0)
    spread, axes = np.linalg.eigh(centred.T @ centred)
    free = spread > 0.1 * spread.max(initial=0)  # The prior itself may pin a combination.
    white = axes[:, free] / np.sqrt(spread[free])
    left, directions = np.linalg.eigh(white.T @ errors.T @ errors @ white)
    loadings = np.abs(white @ directions[:, left > 1 - _NEXT_TO_NOTHING])
    return (loadings > 0.3 * loadings.max(axis=0, initial=0)).any(axis=1)


def _forward_selection(scores: Array, estimates: Array) -> tuple[Array, Array]:
    """Pick, one at a time, the statistic whose score or its square adds most to each estimate."""
    d, p = scores.shape[1], estimates.shape[1]
    features = _unit(np.hstack([scores, scores**2]) if d <= _MAX_SCORES_FOR_SQUARES else scores)
    links = features.T @ _unit(estimates)
    carriers, gains = np.full((p, N_CARRIERS), -1), np.zeros((p, N_CARRIERS))
    for j in range(p):
        link, left, basis = links[:, j].copy(), np.ones(len(links)), np.empty((0, len(links)))
        for rank in range(N_CARRIERS):
            gain = np.where(left > 1e-4, link**2 / np.maximum(left, 1e-4), 0)
            best = gain.argmax()
            if gain[best] < 0.01:
                break
            carriers[j, rank], gains[j, rank] = best % d, gain[best]
            column = (features.T @ features[:, best] - basis.T @ basis[:, best]) / np.sqrt(
                left[best]
            )
            link -= column * link[best] / np.sqrt(left[best])
            left, basis = left - column**2, np.vstack([basis, column])
    return carriers, gains


@dataclass(frozen=True)
class ErrorCurve:
    """Each parameter's RMSE against the length of the data."""

    sizes: Array  # (m,), rising
    rmse: Array  # (m, p), never rising

    @classmethod
    def fit(cls, log_lengths: Array | None, errors: Array, low: int, high: int) -> "ErrorCurve":
        """Smooth ``(n, p)`` errors at ``(n,)`` lengths. RMSE is near a power law, so use logs."""
        if log_lengths is None:
            return cls(np.array([float(low)]), np.sqrt(np.mean(errors**2, axis=0, keepdims=True)))
        groups = np.array_split(
            log_lengths.argsort(kind="stable"), min(24, max(2, len(errors) // 50))
        )
        centres = np.array([log_lengths[group].mean() for group in groups])
        log_rmse = np.log([np.mean(errors[group] ** 2, axis=0) + 1e-300 for group in groups]) / 2
        degree = min(int(np.log(high / low)), 3, len(set(centres.round(6))) - 2)
        grid = np.geomspace(low, high, _N_SIZES)
        design = (
            np.vander(x - centres.mean(), max(degree, 1) + 1) for x in (centres, np.log(grid))
        )
        coef = np.linalg.lstsq(next(design), log_rmse)[0]
        return cls(grid, np.maximum.accumulate(np.exp(next(design) @ coef)[::-1])[::-1].copy())
