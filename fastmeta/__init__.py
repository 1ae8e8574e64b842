"""Calibrated parameter estimates from a simulator and a prior, in seconds."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmeta._inference.assessment import Assessment
from fastmeta._inference.errors import (
    ConvergenceWarning,
    MisfitWarning,
    MultimodalWarning,
    SimulationError,
    SimulationWarning,
)
from fastmeta._inference.estimate import Estimate
from fastmeta._inference.estimator import Estimator
from fastmeta._inference.external import from_simulations
from fastmeta._inference.model import Model
from fastmeta._inference.moments import Moments
from fastmeta._inference.training import train

if TYPE_CHECKING:
    from fastmeta import examples, tls
    from fastmeta._learners.competitive import CompetitiveNet
    from fastmeta.tls._forecast import forecast

__version__ = "0.1.0"

__all__ = [
    "Assessment",
    "CompetitiveNet",
    "ConvergenceWarning",
    "Estimate",
    "Estimator",
    "MisfitWarning",
    "Model",
    "Moments",
    "MultimodalWarning",
    "SimulationError",
    "SimulationWarning",
    "examples",
    "forecast",
    "from_simulations",
    "tls",
    "train",
]

# These need scipy.stats or scikit-learn, which take longer to import than all the rest.
_LAZY = {
    "CompetitiveNet": "fastmeta._learners.competitive",
    "examples": "fastmeta.examples",
    "forecast": "fastmeta.tls._forecast",
    "tls": "fastmeta.tls",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fastmeta' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    return module if module.__name__ == f"fastmeta.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
