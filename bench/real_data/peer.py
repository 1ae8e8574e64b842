"""The CPU time of BayesFlow 2 and of `fit`, on the lynx and hare model.

BayesFlow runs its basic workflow on JAX, with a coupling flow and a time-series network, and
otherwise with its defaults. Neither side is charged for compiling.
"""

import os
import time
from argparse import Namespace

import numpy as np
from scipy import stats

from bench.real_data.case import Array, Case
from bench.real_data.catalogue import load
from bench.real_data.measure import N_DRAWS, Run, measure
from bench.real_data.published import LYNX_HARE_MARGINALS
from bench.report import Report

N_EPOCHS = 30


def _to_normal_scores(theta: Array) -> Array:
    levels = [law.cdf(column) for law, column in zip(LYNX_HARE_MARGINALS, theta.T, strict=True)]
    return stats.norm.ppf(levels).T


def _from_normal_scores(scores: Array) -> Array:
    levels = stats.norm.cdf(scores.astype(float).T).clip(1e-12, 1 - 1e-12)
    return np.array([law.ppf(row) for law, row in zip(LYNX_HARE_MARGINALS, levels, strict=True)]).T


def _training_set(case: Case, n_simulations: int) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    theta = case.model.sample_prior(n_simulations, rng)
    series = np.arcsinh([case.model.simulate(row, rng) for row in theta])
    finite = np.isfinite(series).all(axis=(1, 2))
    return {"scores": _to_normal_scores(theta[finite]), "series": series[finite]}


def run_bayesflow(case: Case, n_simulations: int, n_epochs: int) -> Run:
    os.environ["KERAS_BACKEND"] = "jax"  # Keras reads this on import.
    import bayesflow
    import keras

    keras.utils.set_random_seed(0)
    _training_set(case, 10)  # Compiles the simulator.
    start = time.process_time()
    training_set = _training_set(case, n_simulations)
    simulating = time.process_time() - start

    workflow = bayesflow.BasicWorkflow(
        inference_network="coupling_flow",
        summary_network="time_series_network",
        inference_variables=["scores"],
        summary_variables=["series"],
    )
    clock = [time.process_time()]
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: clock.append(time.process_time())
    )
    workflow.fit_offline(training_set, epochs=n_epochs, callbacks=[timer], verbose=0)
    # Each new workflow compiles in its first epoch, so count a typical epoch in its place.
    epochs = np.diff(clock)
    training = epochs[1:].sum() + np.median(epochs[1:] if n_epochs > 1 else epochs)

    observed = {"series": np.arcsinh(case.data)[None]}
    for _ in range(2):  # The first call compiles.
        start = time.process_time()
        scores = workflow.sample(num_samples=N_DRAWS, conditions=observed)["scores"][0]
        drawing = time.process_time() - start
    return {
        "method": f"BayesFlow {bayesflow.__version__}",
        **case.score(_from_normal_scores(scores)),
        "cpu_seconds": round(simulating + training + drawing, 2),
        "compile_seconds": round(epochs.sum() - training, 2),
    }


def peer(report: Report, options: Namespace) -> list[Run]:
    """Time `fit` first, while JAX has no threads whose time would count against it."""
    case = load("lynx_hare", options.data)
    measure(case, options.simulations, 0)  # Compiles and loads the kernels.
    ours = [
        {"method": "fastmeta"} | measure(case, options.simulations, seed)
        for seed in range(options.seeds or 3)
    ]
    runs = [*ours, run_bayesflow(case, options.simulations, options.epochs)]
    for run in runs:
        figures = [run[key] for key in ("cpu_seconds", "shift", "width")]
        report.show(f"{run['method']}: CPU s, shift, width", figures)
    ratio = runs[-1]["cpu_seconds"] / np.median([run["cpu_seconds"] for run in ours])
    report.check("CPU time of BayesFlow over ours, warm", ratio, 10)
    report.check("our runs that gave no answer", sum(np.isinf(r["shift"]) for r in ours), high=0)
    return runs
