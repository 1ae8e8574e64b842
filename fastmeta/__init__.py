"""Calibrated parameter estimates from a simulator and a prior, in seconds."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmeta._base.errors import (
    ConvergenceWarning,
    IdentifiabilityWarning,
    MisfitWarning,
    MissingDataWarning,
    MultimodalWarning,
    SimulationError,
    SimulationWarning,
)
from fastmeta._inference.api.assessment import Assessment
from fastmeta._inference.api.batch import Batch
from fastmeta._inference.api.campaign import Campaign
from fastmeta._inference.api.compare import compare
from fastmeta._inference.api.comparison import Comparison
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.api.fit import fit
from fastmeta._inference.api.from_simulations import from_simulations
from fastmeta._inference.api.load import load
from fastmeta._inference.api.report import Report
from fastmeta._inference.api.train import train
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.per_group import PerGroup
from fastmeta._inference.model.vector import Vector
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._linear.moments import Moments

if TYPE_CHECKING:
    from fastmeta import examples, tls
    from fastmeta._forecast.forecast import forecast
    from fastmeta._learners.apriori import AprioriClassifier
    from fastmeta._learners.competitive import CompetitiveNet
    from fastmeta._learners.fusion import PosteriorFusion
    from fastmeta._learners.quadratic import QuadraticFeatures

__version__ = "0.1.0"

__all__ = [
    "AprioriClassifier",
    "Assessment",
    "Batch",
    "Campaign",
    "Comparison",
    "CompetitiveNet",
    "ConvergenceWarning",
    "Estimate",
    "Estimator",
    "IdentifiabilityWarning",
    "MisfitWarning",
    "MissingDataWarning",
    "Model",
    "Moments",
    "MultimodalWarning",
    "PerGroup",
    "PosteriorFusion",
    "QuadraticFeatures",
    "Report",
    "SimulationBank",
    "SimulationError",
    "SimulationWarning",
    "Vector",
    "compare",
    "examples",
    "fit",
    "forecast",
    "from_simulations",
    "load",
    "tls",
    "train",
]

# These need scipy.stats or scikit-learn, which take longer to import than all the rest.
_LAZY = {
    "AprioriClassifier": "fastmeta._learners.apriori",
    "CompetitiveNet": "fastmeta._learners.competitive",
    "PosteriorFusion": "fastmeta._learners.fusion",
    "QuadraticFeatures": "fastmeta._learners.quadratic",
    "examples": "fastmeta.examples",
    "forecast": "fastmeta._forecast.forecast",
    "tls": "fastmeta.tls",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fastmeta' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    return module if module.__name__ == f"fastmeta.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
