"""Training an estimator on a model's own simulations."""

from numpy.random import SeedSequence

from fastmeta._inference.checks import as_count, require_choice
from fastmeta._inference.estimator import Estimator
from fastmeta._inference.fitting import METHODS, fit_posterior, require_enough
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.prior import Prior
from fastmeta._inference.probing import probe
from fastmeta._inference.simulation import Simulations, Simulator
from fastmeta._inference.statistics import Statistics
from fastmeta._runs.seeds import RandomState, child, root_seed, stream


def train(
    model: Model,
    *,
    n_simulations: int = 50_000,
    method: str = "local",
    random_state: RandomState = None,
    progress: bool | None = None,
) -> Estimator:
    """Simulate from the prior, and learn to estimate the parameters. It needs no data.

    Parameters
    ----------
    model : Model
        The simulator and the prior.
    n_simulations : int, default=50_000
        How many data sets to simulate: at least 100, and 3 for each statistic.
    method : {"local", "linear"}, default="local"
        ``"local"`` fits a regression in each cell of a competitive net. ``"linear"`` is the single
        linear map of Zelinka's Algorithm 1.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimator

    Raises
    ------
    SimulationError
        If a simulation raises, unless the model has ``on_error="skip"``.

    Warns
    -----
    SimulationWarning
        If simulations failed and were dropped.
    """
    if not isinstance(model, Model):
        raise TypeError(f"train needs a fastmeta.Model(simulate, prior), not {model!r}.")
    n = as_count(n_simulations, "n_simulations")
    require_choice(method, "method", METHODS)
    seed = root_seed(random_state, "train")
    layout, statistics, call = probe(model, child(seed, "probe"))
    require_enough(n, statistics.width)
    theta = model._prior.sample(n, stream(seed, "theta"))
    simulator = Simulator(model, layout, statistics, call)
    simulations = simulator.run(theta, child(seed, "simulate"), "Simulating", progress)
    return build_estimator(
        simulations, model._prior, layout, statistics, seed, model, method, progress
    )


def build_estimator(
    simulations: Simulations,
    prior: Prior,
    layout: Layout,
    statistics: Statistics,
    seed: SeedSequence,
    model: Model | None = None,
    method: str = "local",
    progress: bool | None = None,
) -> Estimator:
    """Fit to simulations from the whole prior."""
    theta = simulations.theta
    support = prior.support_of(theta, stream(seed, "support"))
    posterior = fit_posterior(
        theta, simulations.statistics, support, method, child(seed, "fit"), progress
    )
    return Estimator(
        names=prior.names,
        model=model,
        method=method,
        n_simulations=len(theta),
        n_failed=simulations.n_failed,
        prior_sd=theta.std(axis=0),
        _layout=layout,
        _statistics=statistics,
        _posterior=posterior,
        _prior_draws=support.anchors,
    )
