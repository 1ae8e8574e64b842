"""A mixture of logistic laws for one value, from a net's outputs, for a batch in the lanes.

A value stands for an interval, which has no width unless it is a count or an atom. Its density is
the mixture's mass there over that width, so one formula serves both. The tails are exponential,
so that a value far from all simulations still points the way.

Even components live on the scale of the Gaussian base's residual, and follow it as θ changes. Odd
ones live on the data's own scale, where atoms and bounds stand still. Each has a logit, a centre
and a log precision.
"""

import numpy as np

from fastmeta._kernels.compile import Array, helper
from fastmeta._kernels.dense import BATCH, HEAD_TILE, feature, larger, put
from fastmeta._kernels.simd import splat, where_less
from fastmeta._kernels.simd_math import exp, log

N_COMPONENTS = 8
N_OUTPUTS = 3 * N_COMPONENTS
# On each of the two scales: the value, its interval's width, and the log of the scale's unit.
N_TARGETS = 6
N_NOTES = 1 + 5 * N_COMPONENTS
MAX_LOG_PRECISION = 10.0


@helper
def score(outputs: Array, targets: Array, notes: Array, differentiate: bool) -> None:
    """Leave the log densities in the first row of ``notes``.

    With ``differentiate``, the outputs become the gradient of minus the batch's mean log density.
    """
    zero = splat(0, feature(outputs, 0, 0))
    one, half, most = splat(1, zero), splat(0.5, zero), splat(MAX_LOG_PRECISION, zero)
    for lane in range(0, BATCH, HEAD_TILE):
        top = top_logit = splat(-np.inf, zero)
        for k in range(N_COMPONENTS):
            scale, kept = 3 * (k % 2), 1 + 5 * k
            logit, log_precision = feature(outputs, 3 * k, lane), feature(outputs, 3 * k + 2, lane)
            log_precision = larger(
                zero - most, where_less(log_precision, most, log_precision, most)
            )
            precision = exp(log_precision)
            z = precision * (feature(targets, scale, lane) - feature(outputs, 3 * k + 1, lane))
            width, distance = precision * feature(targets, scale + 1, lane), larger(z, zero - z)
            # By symmetry, the mass is σ(-near) σ(far) (1 - exp(-width)) for the interval's ends.
            near, far = distance - half * width, distance + half * width
            near_tail, far_tail = exp(zero - larger(near, zero - near)), exp(zero - far)
            near_share, far_share = one / (one + near_tail), one / (one + far_tail)
            decay = exp(zero - width)
            series = one - width * (half - width * splat(1 / 6, zero))
            mean_decay = where_less(width, splat(0.03, zero), series, (one - decay) / width)
            exponent = logit + log_precision - larger(near, zero)
            exponent = exponent - feature(targets, scale + 2, lane)
            top, top_logit = larger(top, exponent), larger(top_logit, logit)
            put(notes, kept, lane, exponent)
            put(notes, kept + 1, lane, mean_decay * near_share * far_share)
            if differentiate:
                inner = where_less(near, zero, near_tail * near_share, near_share)
                outer = far_tail * far_share
                pull = precision * (inner - outer)
                put(notes, kept + 2, lane, where_less(z, zero, zero - pull, pull))
                put(notes, kept + 3, lane, outer * far - inner * near + decay / mean_decay)
        mass = weight = zero
        for k in range(N_COMPONENTS):
            kept = 1 + 5 * k
            lag, prior = feature(notes, kept, lane) - top, feature(outputs, 3 * k, lane) - top_logit
            # The floor of exp would let a far component's huge slopes into the gradient.
            share = where_less(lag, splat(-19, zero), zero, exp(lag))
            share, prior = share * feature(notes, kept + 1, lane), exp(prior)
            put(notes, kept + 1, lane, share)
            put(notes, kept + 4, lane, prior)
            mass, weight = mass + share, weight + prior
        put(notes, 0, lane, top - top_logit + log(mass / weight))
        per_mass, per_weight = splat(1 / BATCH, zero) / mass, splat(1 / BATCH, zero) / weight
        for k in range(N_COMPONENTS * differentiate):
            kept = 1 + 5 * k
            share = per_mass * feature(notes, kept + 1, lane)
            put(outputs, 3 * k, lane, per_weight * feature(notes, kept + 4, lane) - share)
            put(outputs, 3 * k + 1, lane, zero - share * feature(notes, kept + 2, lane))
            put(outputs, 3 * k + 2, lane, zero - share * feature(notes, kept + 3, lane))
