"""How far to trust a likelihood: the power of it that best tells held-out simulations' own θ.

A density of the wrong shape, as for statistics that repeat one another, finds information that is
not there. Its posteriors are then too narrow on simulations too, where that can be seen.
"""

import numpy as np

from fastmeta._inference.density.net import MixtureNet
from fastmeta._kernels.compile import Array

_POWERS = 0.9 ** np.arange(14)
_MIN_ROWS = 100  # With fewer, chance picks the power, and blunts a likelihood that was right.
_MAX_ROWS, _MAX_RIVALS = 500, 48
_SHARE_OF_OUTLIERS = 0.01
_LEAST_MISTAKES = 5  # Among many parameters rivals lie far off, and one fluke would pick the power.


def earned_trust(nets: list[MixtureNet], inputs: Array, residuals: Array, centres: Array) -> float:
    """Match each of n held-out simulations against the θ of others. Keep 1 unless less does better.

    ``residuals`` are theirs at their own θ, and ``centres`` are those of the observed data there.
    """
    n, d = min(len(inputs), _MAX_ROWS), residuals.shape[1]
    if n < _MIN_ROWS or d == 0:
        return 1.0
    rivals = (np.arange(n)[:, None] + np.arange(min(n, _MAX_RIVALS))) % n  # Its own θ is first.
    moved = ((residuals - centres)[:n, None] + centres[rivals]).reshape(-1, d)
    logs = [net(inputs[rivals.ravel()], moved) for net in nets] or [-np.square(moved).sum(1) / 2]
    table = np.nan_to_num(np.mean(logs, axis=0), nan=-1e30, neginf=-1e30).reshape(rivals.shape)
    if np.count_nonzero(table.argmax(axis=1)) < _LEAST_MISTAKES:
        return 1.0
    lags = np.maximum(table - table.max(axis=1, keepdims=True), -300)  # Underflow is slow.
    own = np.array([p * lags[:, 0] - np.log(np.exp(p * lags).sum(axis=1)) for p in _POWERS])
    scores = np.logaddexp(own, np.log(_SHARE_OF_OUTLIERS / rivals.shape[1]))
    best = scores.mean(axis=1).argmax()
    gain = scores[best] - scores[0]
    return float(_POWERS[best]) if gain.mean() > 0.5 * gain.std() / np.sqrt(n) else 1.0
