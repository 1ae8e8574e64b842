"""What a case must reach: a ratio to its fastest peer, a share of a limit, or either."""

from typing import Any

LIMITS = {"bytes_read": "reads", "bytes_written": "writes", "multiply_adds": "arithmetic"}
# Without AVX-512 or on all cores, every case needs one of these.
LEAST_RATIO, LEAST_SHARE = 1.25, 0.85

Facts = dict[str, Any]


def ratio(case: Facts) -> float:
    return min(case["peers"].values()) / case["ours"]


def share(case: Facts, machine: Facts) -> tuple[float, str]:
    """Return the share of the tightest limit that the necessary work reaches, and its name."""
    return max((case[key] / machine[key] / case["ours"], name) for key, name in LIMITS.items())


def progress(case: Facts, machine: Facts) -> tuple[float, str]:
    """Return the result over its target, so that 1 is enough, and the target in words."""
    reached, alone = share(case, machine)[0], machine["cores"] == 1
    if alone and case["share"]:
        return reached / case["share"], f"{case['share']:.0%}"
    if alone and "512-bit" in machine["processor"]:
        return ratio(case) / case["target"], f"{case['target']:g}"
    if alone and case["avx2_target"]:
        return ratio(case) / case["avx2_target"], f"{case['avx2_target']:g}"
    either = max(ratio(case) / LEAST_RATIO, reached / LEAST_SHARE)
    return either, f"{LEAST_RATIO:g} or {LEAST_SHARE:.0%}"
