"""Every case by its name."""

import functools
import os
from collections.abc import Callable

import numpy as np

from bench.real_data import hard, published, regressions, structured, unseen
from bench.real_data.case import Case


def _by_name(*makers: Callable[..., Case]) -> dict[str, Callable[..., Case]]:
    return {maker.__name__: maker for maker in makers}


_PUBLISHED = _by_name(
    published.kidiq,
    published.nes,
    published.blr,
    published.arma,
    published.garch,
    published.hmm,
    published.mixture,
    published.lynx_hare,
    published.absorption,
    published.gp_counts,
    published.schools,
)
_STRUCTURED = _by_name(
    structured.decisions, structured.field, structured.volatility, structured.coal, structured.panel
)
_HARD = _by_name(
    hard.cauchy,
    hard.table,
    hard.signed_times,
    hard.sales,
    hard.changing_rate,
    structured.conditions,
)
_UNSEEN = _by_name(
    unseen.labour,
    unseen.claims,
    unseen.lynx_cycle,
    unseen.pines,
    unseen.hill_races,
    unseen.nile,
    unseen.warming,
    unseen.students,
)


def _wider_decisions() -> Case:
    wide = structured.decisions(wide=True)
    return Case(wide.model, wide.data, structured.decisions().draw_exact)


def _sleep() -> Case:
    from bench.accuracy import group_cases  # It imports this package.

    return group_cases.sleep()


# A wider case keeps the exact draws of the original, since its posterior should be the same.
_NEED_ARCHIVE = _PUBLISHED | {
    "wider_garch": functools.partial(published.garch, widen=100),
    "wider_blr": functools.partial(published.blr, widen=100),
}
_SELF_CONTAINED = {
    **_STRUCTURED,
    **_HARD,
    **_UNSEEN,
    "wider_decisions": _wider_decisions,
    "sleep": _sleep,
    "regression_100": functools.partial(regressions.regression, 100),
    "regression_300": functools.partial(regressions.regression, 300),
    "noisy_regression_100": functools.partial(regressions.noisy_regression, 100),
    "logistic_50": functools.partial(regressions.logistic, 50),
}

CASES, HARD, UNSEEN = (*_PUBLISHED, *_STRUCTURED), tuple(_HARD), tuple(_UNSEEN)
WIDER = "wider_garch", "wider_blr", "wider_decisions"


def needs_archive(name: str) -> bool:
    return name in _NEED_ARCHIVE


@functools.cache
def load(name: str, path: str | os.PathLike[str] | None = None) -> Case:
    """Return a case. Those of posteriordb need the ``path`` of its archive."""
    if not needs_archive(name):
        return _SELF_CONTAINED[name]()
    if path is None:
        raise ValueError(f"{name} needs the path of the archive of posteriordb's data.")
    with np.load(path) as archive:
        return _NEED_ARCHIVE[name](archive)
