"""The learning theory of Tishby, Levin and Solla, as Bilbro and Van den Bout apply it to densities.

Equation numbers are those of "Learning Theory and Experiments with Competitive Networks" (1990).
To plan a sample size from real data, use ``fastmeta.forecast``.
"""

from fastmeta._base.errors import SmallSampleWarning, UnreachedTargetWarning
from fastmeta._forecast.result import Forecast
from fastmeta.tls._gaussian import gaussian_app
from fastmeta.tls._predict import predict
from fastmeta.tls._prediction import Prediction, Saturation
from fastmeta.tls._tables import error_table, solve_beta
from fastmeta.tls._trials import Trials, train_trials

__all__ = [
    "Forecast",
    "Prediction",
    "Saturation",
    "SmallSampleWarning",
    "Trials",
    "UnreachedTargetWarning",
    "error_table",
    "gaussian_app",
    "predict",
    "solve_beta",
    "train_trials",
]
