"""Writing an estimator. docs/file-format.md describes the result."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmeta._inference.boundary import Boundary
from fastmeta._inference.errors import warn
from fastmeta._inference.location import LocalLocation
from fastmeta._inference.probing import signature
from fastmeta._inference.statistics import members_of
from fastmeta._inference.support import Support
from fastmeta._inference.user_statistics import UserStatistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath, write_archive

if TYPE_CHECKING:
    from fastmeta._inference.estimator import Estimator

_N_PROBES = 20_000


def save_estimator(estimator: "Estimator", path: FilePath) -> None:
    """Name each array by its path through the estimator's parts."""
    posterior, members = estimator._posterior, members_of(estimator._statistics)
    location = posterior.regression.location
    layers = location.layers if isinstance(location, LocalLocation) else ()
    support = dataclasses.replace(posterior.support, constraint=_as_arrays(posterior.support))
    parts = {
        "prior_sd": estimator.prior_sd,
        "prior_draws": estimator._prior_draws,
        "model_signature": estimator.model and signature(estimator.model),
        "region": estimator._region,
        **{field.name: getattr(posterior, field.name) for field in dataclasses.fields(posterior)},
        "support": support,
    }
    for i, member in enumerate(members):
        if isinstance(member, UserStatistics):
            parts |= {
                f"statistics/{i}/example": member.example,
                f"statistics/{i}/values": member.values,
            }
    header = {
        "names": estimator.names,
        "method": estimator.method,
        "n_simulations": estimator.n_simulations,
        "n_failed": estimator.n_failed,
        "parts": [dataclasses.asdict(part) for part in estimator._layout.parts],
        "rows": [estimator._layout.min_rows, estimator._layout.max_rows],
        "statistics": [
            {"name": m.name, "built_in": not isinstance(m, UserStatistics)} for m in members
        ],
        "comparison": estimator._comparison,
        "products": [layer.design.products for layer in layers],
        "sized": posterior.regression.sized,
    }
    arrays = {name: array for key, part in parts.items() for name, array in _arrays_of(key, part)}
    write_archive(path, "estimator", header, arrays)


def _arrays_of(name: str, part: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(part, np.ndarray | float):
        yield name, np.asarray(part)
    elif isinstance(part, tuple):
        for i, item in enumerate(part):
            yield from _arrays_of(f"{name}/{i}", item)
    elif dataclasses.is_dataclass(part):
        for field in dataclasses.fields(part):
            yield from _arrays_of(f"{name}/{field.name}", getattr(part, field.name))


def _as_arrays(support: Support) -> Boundary | None:
    if support.constraint is None or isinstance(support.constraint, Boundary):
        return support.constraint
    rng = np.random.default_rng(0)
    learn, check = (_probes(support, rng) for _ in range(2))
    boundary = Boundary.fit(
        support.constraint, np.vstack([support.anchors, learn]), support.free, rng
    )
    if n_wrong := np.count_nonzero(boundary(check) != support.constraint(check)):
        warn(
            f"A file cannot hold the constraint's code, and its stand-in misjudges {n_wrong:,} of "
            f"{len(check):,} points. Use load(path, model) to keep to the constraint exactly.",
            UserWarning,
        )
    return boundary


def _probes(support: Support, rng: np.random.Generator) -> Array:
    """Scatter points over the accepted draws and past them, where estimates may overshoot."""
    start, one, other = rng.choice(support.anchors, (3, _N_PROBES))
    reach = rng.choice([0.1, 0.5, 1.0], (_N_PROBES, 1)) * rng.uniform(0, 1, start.shape)
    return support.snap(support.reflect(start + reach * (one - other)), whole=False)
