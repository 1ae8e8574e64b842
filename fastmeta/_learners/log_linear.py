"""A softmax on the views' log probabilities, which picks its own regularisation.

Its weights are a blend of two fits. Maximum likelihood, shrunk towards a weighted product rule, is
right with many rows. Linear discriminant analysis is steadier with few, when the logarithms are
near normal. Held-out rows choose the penalty and the blend.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from fastmeta._typing import Array

_FLOOR = 1e-6  # Keeps one zero, or one overconfident view, from outvoting all else.
_PENALTIES = np.logspace(4, -1, 11)
_SHARES = np.linspace(0, 0.75, 4)
_COVARIANCE_SHRINKAGE = 0.05
_N_FOLDS = 5
_HELD_OUT_WANTED = 4_000
_MAX_SEARCH_ROWS = 20_000
_MIN_ROWS_TO_SEARCH = 10
_ROWS_PER_CHUNK = 2048


@dataclass(frozen=True, eq=False)
class LogLinear:
    """Class scores that are linear in the log probabilities."""

    coef: Array  # (k, v k)
    intercept: Array  # (k,)
    penalty: float

    @classmethod
    def fit(cls, views: Array, labels: Array, rng: np.random.Generator) -> "LogLinear":
        """Fit ``(n, v, k)`` views to ``(n,)`` column numbers, with a cross-validated penalty."""
        logs = _logs(views)
        penalty, share = _cross_validate(logs, labels, rng)
        return _blend(_Objective(logs, labels).solve(penalty), logs, labels, share)

    def __call__(self, views: Array) -> Array:
        """Return ``(n, k)`` scores, whose softmax is the fused posterior."""
        return _logs(views).reshape(len(views), -1) @ self.coef.T + self.intercept


def _logs(views: Array) -> Array:
    logs = np.log(views + _FLOOR)
    logs -= logs.mean(axis=2, keepdims=True)
    return logs


class _Objective:
    """The penalised log loss of Σᵥ aᵥ log pᵥ + W log p + b.

    The penalty draws W and b to 0, and barely holds a, so little data give a product rule. Classes
    with no label stay out of the loss, and so keep that rule instead of being ruled out.
    """

    def __init__(self, logs: Array, labels: Array) -> None:
        n, self.n_views, self.n_classes = logs.shape
        self.seen, self.labels = np.unique(labels, return_inverse=True)
        flat = logs.reshape(n, -1)
        self.mean = flat.mean(axis=0)
        self.flat = flat
        centred = flat[:_MAX_SEARCH_ROWS] - self.mean
        variances, self.axes = np.linalg.eigh(centred.T @ centred / len(centred))
        self.scale = np.sqrt(max(variances.mean(), 1e-3))
        self.variances = np.maximum(variances, 0) / self.scale**2
        # a, then a row [W, b] for each class that was seen, with W on the principal axes.
        self.weights = np.zeros(self.n_views + len(self.seen) * (flat.shape[1] + 1))

    def solve(self, penalty: float) -> LogLinear:
        """Minimise, from the last solution."""
        n, k = len(self.labels), len(self.seen)
        shrinkage = np.full(len(self.weights), penalty / n)
        shrinkage[: self.n_views] = 1 / n
        # L-BFGS needs several times fewer steps on variables of about equal curvature.
        curvature = np.tile(np.append(self.variances, 1) / (2 * k), k)
        curvature = np.append(np.full(self.n_views, self.scale**2 / 2), curvature)
        unit = 1 / np.sqrt(curvature + shrinkage)

        def penalised(scaled: Array) -> tuple[float, Array]:
            weights = unit * scaled
            loss, gradient = self._loss(weights)
            return loss + shrinkage @ weights**2 / 2, unit * (gradient + shrinkage * weights)

        options = {"maxiter": 500, "ftol": 1e-7, "gtol": 1e-6}
        result = minimize(
            penalised, self.weights / unit, jac=True, method="L-BFGS-B", options=options
        )
        self.weights = unit * result.x
        return LogLinear(*self._affine(self.weights), float(penalty))

    def _affine(self, weights: Array) -> tuple[Array, Array]:
        powers = 1 / self.n_views + weights[: self.n_views]
        rows = weights[self.n_views :].reshape(len(self.seen), -1)
        mixing = rows[:, :-1] @ self.axes.T / self.scale
        coef, intercept = np.kron(powers, np.eye(self.n_classes)), np.zeros(self.n_classes)
        coef[self.seen] += mixing
        intercept[self.seen] = rows[:, -1] - mixing @ self.mean
        return coef, intercept

    def _loss(self, weights: Array) -> tuple[float, Array]:
        coef, intercept = (part[self.seen] for part in self._affine(weights))
        loss, by_coef, by_intercept = 0.0, np.zeros_like(coef), np.zeros_like(intercept)
        for start in range(0, len(self.flat), _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            x = self.flat[rows]
            part, errors = _log_loss(coef @ x.T + intercept[:, None], self.labels[rows])
            loss += part
            by_coef += errors @ x
            by_intercept += errors.sum(axis=1)
        own = by_coef.reshape(len(coef), self.n_views, -1)[np.arange(len(coef)), :, self.seen]
        by_mixing = (by_coef - np.outer(by_intercept, self.mean)) @ self.axes / self.scale
        gradient = np.append(own.sum(axis=0), np.column_stack([by_mixing, by_intercept]))
        return loss / len(self.flat), gradient / len(self.flat)


def _log_loss(scores: Array, labels: Array) -> tuple[float, Array]:
    """Return the summed loss of ``(k, n)`` scores, and its gradient."""
    truth = labels, np.arange(len(labels))
    scores = scores - scores.max(axis=0)
    errors = np.exp(scores)
    sums = errors.sum(axis=0)
    errors /= sums
    errors[truth] -= 1
    return float(np.log(sums).sum() - scores[truth].sum()), errors


def _blend(fit: LogLinear, logs: Array, labels: Array, share: float) -> LogLinear:
    """Move a share of the way to the discriminant, in the differences between seen classes."""
    if share == 0:
        return fit
    flat = logs.reshape(len(logs), -1)
    seen, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.array([flat[index == i].mean(axis=0) for i in range(len(seen))])
    within = flat - means[index]
    covariance = within.T @ within / max(len(flat) - len(seen), 1)
    floor = _COVARIANCE_SHRINKAGE * max(covariance.diagonal().mean(), 1e-3)
    slopes = np.linalg.solve(covariance + floor * np.eye(len(covariance)), means.T).T
    levels = np.log(counts) - (slopes * means).sum(axis=1) / 2
    coef, intercept = fit.coef.copy(), fit.intercept.copy()
    for ours, theirs in ((coef, slopes), (intercept, levels)):
        gap = theirs - ours[seen]
        ours[seen] += share * (gap - gap.mean(axis=0))
    return LogLinear(coef, intercept, fit.penalty)


def _cross_validate(logs: Array, labels: Array, rng: np.random.Generator) -> tuple[float, float]:
    """Lower the penalty until the held-out loss rises, then choose the discriminant's share.

    The penalty is a prior's precision, the same for any number of rows, so a sample serves.
    """
    if len(labels) < _MIN_ROWS_TO_SEARCH:
        return float(_PENALTIES[0]), 0.0
    order = rng.permutation(len(labels))[:_MAX_SEARCH_ROWS]
    order = order[np.argsort(labels[order], kind="stable")]  # Dealing these out stratifies.
    n_folds = min(_N_FOLDS, -(-_HELD_OUT_WANTED * _N_FOLDS // len(order)))
    held_out = [order[fold::_N_FOLDS] for fold in range(n_folds)]
    rests = [np.delete(order, np.s_[fold::_N_FOLDS]) for fold in range(n_folds)]
    objectives = [_Objective(logs[rows], labels[rows]) for rows in rests]

    def held_out_loss(fits: list[LogLinear]) -> float:
        loss = 0.0
        for fit, rows in zip(fits, held_out, strict=True):
            scores = fit.coef @ logs[rows].reshape(len(rows), -1).T + fit.intercept[:, None]
            loss += _log_loss(scores, labels[rows])[0]
        return loss

    path, losses = [], []
    for penalty in _PENALTIES:
        path.append([objective.solve(penalty) for objective in objectives])
        losses.append(held_out_loss(path[-1]))
        if np.argmin(losses) < len(losses) - 2:
            break
    best = path[np.argmin(losses)]

    def blended(share: float) -> list[LogLinear]:
        pairs = zip(best, rests, strict=True)
        return [_blend(fit, logs[rows], labels[rows], share) for fit, rows in pairs]

    return best[0].penalty, float(min(_SHARES, key=lambda share: held_out_loss(blended(share))))
