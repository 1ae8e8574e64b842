"""Regression by a Gaussian process, whose kernel many targets share."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastmeta._typing import Array

_TARGETS_TO_TUNE_ON, _MAX_STEPS = 48, 40  # These bound the time.
# The kernel has a length along each input, in its sds, and a nugget for noise. The log lengths
# have weak normal priors. The least nugget keeps the kernel's matrix invertible.
_USUAL_LENGTH, _SD_OF_LOG_LENGTH = 3.0, 2.0
_RANGE_OF_LENGTHS, _RANGE_OF_NUGGETS = (0.05, 1e4), (1e-9, 1e2)


class GaussianProcess(NamedTuple):
    """Each target is a constant, a smooth function and noise, at a scale of its own."""

    points: Array  # (n, q), over the lengths
    lengths: Array  # (q,). An input that does not matter has a very long one.
    nugget: float
    root: Array  # (n, n): the inverse of the Cholesky factor of the kernel's matrix
    weights: Array  # (n, m)
    centre: Array  # (m,)

    @classmethod
    def fit(
        cls, points: Array, targets: Array, like: "GaussianProcess | None" = None
    ) -> "GaussianProcess":
        """Fit ``(n, m)`` targets at standardised points. It may start from another's kernel."""
        from scipy import optimize

        q, centre, sd = points.shape[1], targets.mean(axis=0), targets.std(axis=0)
        varying = np.flatnonzero(np.ptp(targets, axis=0) > 0)  # A constant's sd may be rounding.
        some = varying[:: len(varying) // _TARGETS_TO_TUNE_ON + 1]
        logs = np.log(
            np.append(like.lengths, like.nugget) if like else [_USUAL_LENGTH] * q + [0.01]
        )
        if len(some):
            logs = optimize.minimize(
                _cost,
                logs,
                (points, (targets[:, some] - centre[some]) / sd[some]),
                "L-BFGS-B",
                jac=True,
                bounds=np.log([_RANGE_OF_LENGTHS] * q + [_RANGE_OF_NUGGETS]),
                options={"maxfun": _MAX_STEPS, "ftol": 1e-4},
            ).x
        return cls.with_kernel(points, targets, np.exp(logs[:q]), float(np.exp(logs[q])))

    @classmethod
    def with_kernel(
        cls, points: Array, targets: Array, lengths: Array, nugget: float
    ) -> "GaussianProcess":
        """Fit with these lengths and this nugget."""
        scaled, centre = points / lengths, targets.mean(axis=0)
        root = _inverse_root(_smooth(scaled, scaled), nugget)
        return cls(scaled, lengths, nugget, root, root.T @ (root @ (targets - centre)), centre)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return the ``(k, m)`` means, and the ``(k,)`` sds in units of each target's scale."""
        links = _smooth(points / self.lengths, self.points) + 1
        left = 2 - np.square(links @ self.root.T).sum(axis=1)
        return self.centre + links @ self.weights, np.sqrt(left.clip(0) + self.nugget)

    def left_out(self) -> tuple[Array, Array]:
        """Return each point's ``(n, m)`` errors if it had been left out, and their ``(n,)`` sds."""
        precisions = np.square(self.root).sum(axis=0)
        return self.weights / precisions[:, None], precisions**-0.5

    def most_telling(self, candidates: Array, n: int) -> Array:
        """Choose n rows, each in turn where the most is still unknown."""
        scaled = candidates / self.lengths
        known = np.zeros((len(self.points) + n, len(scaled)))
        known[: len(self.points)] = self.root @ (_smooth(self.points, scaled) + 1)
        left, chosen = 2 - np.square(known).sum(axis=0), []
        for row in range(len(self.points), len(known)):
            chosen.append(best := int(left.argmax()))
            links = _smooth(scaled[[best]], scaled)[0] + 1 - known[:row, best] @ known[:row]
            known[row] = links / np.sqrt(max(left[best], 0) + self.nugget)
            left -= np.square(known[row])
            left[best] = -np.inf
        return np.array(chosen)


def _smooth(first: Array, second: Array) -> Array:
    halves = np.square(first).sum(axis=1)[:, None] / 2 + np.square(second).sum(axis=1) / 2
    return np.exp((first @ second.T - halves).clip(-40, 0))


def _inverse_root(smooth: Array, nugget: float) -> Array:
    factor = linalg.cholesky(smooth + 1 + nugget * np.eye(len(smooth)), lower=True)
    return linalg.lapack.dtrtri(factor, lower=True)[0]


def _cost(logs: Array, points: Array, targets: Array) -> tuple[float, Array]:
    """Return minus the mean log evidence, with each target's scale at its best; and its slopes."""
    (n, m), scaled, nugget = targets.shape, points / np.exp(logs[:-1]), np.exp(logs[-1])
    root = _inverse_root(smooth := _smooth(scaled, scaled), nugget)
    white = root @ targets
    squares, gaps = (
        np.square(white).sum(axis=0),
        (logs[:-1] - np.log(_USUAL_LENGTH)) / _SD_OF_LOG_LENGTH,
    )
    cost = n / 2 * np.log(squares).mean() - np.log(root.diagonal()).sum() + gaps @ gaps / 2 / m
    weights = root.T @ white / np.sqrt(squares)
    pull = root.T @ root - n / m * weights @ weights.T
    links = pull * smooth
    slopes = links.sum(axis=0) @ np.square(scaled) - (scaled * (links @ scaled)).sum(axis=0)
    return cost, np.append(slopes + gaps / _SD_OF_LOG_LENGTH / m, nugget * pull.trace() / 2)
