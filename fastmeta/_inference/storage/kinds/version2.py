"""The kinds of posterior that only files of versions 1 and 2 began with."""

from fastmeta._inference.amortised.joint.copula import Copula
from fastmeta._inference.amortised.joint.copula_posterior import CopulaJoint
from fastmeta._inference.amortised.quantiles import PosteriorMap
from fastmeta._inference.storage.kinds.posterior import read_map, read_memory, read_nets
from fastmeta._inference.storage.version2.kalman_ridges import CopulaWithRidges, KalmanRidges
from fastmeta._runs.parts import Stored, fields, kind


@kind("mixture posterior", fields())
def _mixture(stored: Stored, p: int, d: int) -> PosteriorMap:
    return read_map(stored, p, d, read_nets(stored, p, d), has_marginals=False)


@kind("quantile copula", fields())
def _quantile_copula(stored: Stored, p: int, d: int) -> PosteriorMap:
    memory, ridges = stored.part("joint", tuple, p, d) if "joint" in stored.entry else (None, None)
    copula = stored.part("copula", Copula, p)
    joint = CopulaWithRidges(copula, memory, ridges) if ridges else CopulaJoint(copula, memory)
    return read_map(stored, p, d, joint, has_marginals=True)


@kind("copula with ridges", fields("copula", "memory", "ridges"), CopulaWithRidges)
def _saved_again(stored: Stored, p: int, d: int) -> CopulaWithRidges:
    memory, ridges = _memory_and_ridges(stored, p, d)
    stored.require(ridges, "has no ridges")
    return CopulaWithRidges(stored.part("copula", Copula, p), memory, ridges)


@kind("joint", fields())
def _memory_and_ridges(stored: Stored, p: int, d: int) -> tuple[float | None, KalmanRidges | None]:
    ridges = stored.part("ridges", KalmanRidges, p, d) if stored["ridges"] else None
    return read_memory(stored), ridges


@kind("ridges", fields("across", "coef", "back", "variances"), KalmanRidges)
def _ridges(stored: Stored, p: int, d: int) -> KalmanRidges:
    variances = stored.array("variances", None)
    stored.require(variances.min() > 1, "has variances out of range")
    across, coef = (
        stored.array("across", p, len(variances)),
        stored.array("coef", 1 + d, len(variances)),
    )
    return KalmanRidges(across, coef, stored.array("back", len(variances), p), variances)
