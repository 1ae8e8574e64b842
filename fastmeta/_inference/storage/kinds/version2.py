"""The kinds of posterior that only files of versions 1 and 2 began with."""

import numpy as np

from fastmeta._inference.amortised.quantiles import PosteriorMap
from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.storage.kinds.posterior import read_map, read_nets
from fastmeta._inference.storage.version2.copula import Copula
from fastmeta._inference.storage.version2.copula_draws import CopulaJoint, KalmanRidges
from fastmeta._runs.parts import Stored, fields, kind


@kind("mixture posterior", fields())
def _mixture(stored: Stored, p: int, d: int) -> PosteriorMap:
    return read_map(stored, p, d, read_nets(stored, p, d), has_marginals=False)


@kind("quantile copula", fields())
def _quantile_copula(stored: Stored, p: int, d: int) -> PosteriorMap:
    memory, ridges = stored.part("joint", tuple, p, d) if "joint" in stored.entry else (None, None)
    joint = CopulaJoint(stored.part("copula", Copula, p), memory, ridges)
    return read_map(stored, p, d, joint, has_marginals=True)


@kind("copula draws", fields("copula", "memory", "ridges"), CopulaJoint)
def _saved_again(stored: Stored, p: int, d: int) -> CopulaJoint:
    return CopulaJoint(stored.part("copula", Copula, p), *_memory_and_ridges(stored, p, d))


@kind("joint", fields())
def _memory_and_ridges(stored: Stored, p: int, d: int) -> tuple[float | None, KalmanRidges | None]:
    memory = stored.optional("memory")
    stored.require(memory is None or 0 <= memory < 1, "has a memory out of range")
    ridges = stored.part("ridges", KalmanRidges, p, d) if stored["ridges"] else None
    return None if memory is None else float(memory), ridges


@kind("ridges", fields("across", "coef", "back", "variances"), KalmanRidges)
def _ridges(stored: Stored, p: int, d: int) -> KalmanRidges:
    variances = stored.array("variances", None)
    stored.require(variances.min() > 1, "has variances out of range")
    across, coef = (
        stored.array("across", p, len(variances)),
        stored.array("coef", 1 + d, len(variances)),
    )
    return KalmanRidges(across, coef, stored.array("back", len(variances), p), variances)


@kind("copula", fields("gate", "ranks", "starts", "view"), Copula)
def _copula(stored: Stored, p: int) -> Copula:
    view = stored.optional("view", 2 * p, None)
    gate = stored.part("gate", Gate, 2 * p if view is None else view.shape[1])
    ranks = stored.array("ranks", None, p, dtype=np.int32)
    starts = stored.array("starts", len(gate.units) + 1, dtype=np.int64)
    counts = np.diff(starts)
    spans = starts[0] == 0 and starts[-1] == len(ranks)
    stored.require(spans and 0 < counts.min() <= counts.max() <= len(ranks), "is out of order")
    inside = (ranks >= 0) & (ranks < np.repeat(counts, counts)[:, None])
    stored.require(inside.all(), "has ranks out of range")
    return Copula(gate, ranks, starts, view)
