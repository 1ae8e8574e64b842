"""The likelihood that few simulations give."""

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.few_rows import ProcessLikelihood, ResidualLaw
from fastmeta._runs.parts import Stored, fields, kind

_NAMES = (
    "features",
    "pairs",
    "coef",
    "points",
    "residuals",
    "kernels",
    "scales",
    "whitener",
    "trust",
)


@kind(
    "likelihood of few rows",
    lambda own: fields(*_NAMES)(own) | own.law._asdict(),
    ProcessLikelihood,
)
def _likelihood(stored: Stored, q: int) -> ProcessLikelihood:
    features, points = stored.part("features", Features, q), stored.array("points", None, q)
    d = len(scales := stored.array("scales", None))
    pairs = stored.array("pairs", None, 2, dtype=np.int64, empty=True)
    n_columns = features(points[:0])[0].shape[1]
    stored.require(((pairs >= 0) & (pairs < n_columns)).all(), "has terms that do not exist")
    centres = stored.array("centres", None, d, empty=True)
    dof, scale, reach, trust = (float(stored.array(x)) for x in ("dof", "scale", "reach", "trust"))
    return ProcessLikelihood(
        features,
        pairs,
        stored.array("coef", len(pairs), d),
        points,
        stored.array("residuals", len(points), d),
        stored.array("kernels", d, q + 1),
        scales,
        stored.array("whitener", d, d),
        ResidualLaw(dof, scale, reach, centres, stored.array("widths", len(centres))),
        trust,
    )
