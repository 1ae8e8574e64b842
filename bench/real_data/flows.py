"""BayesFlow 2's basic workflow on JAX: a coupling flow and a summary network, with their defaults.

Parameters are turned into normal scores, and data are tamed by asinh and standardised. It is not
charged for compiling. Its default 100 epochs can take hours. Then it trains for fewer, with its
schedule of learning rates fitted to them, and the time of the rest is that of a typical one.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

from bench.real_data.case import Array, Case, miss
from bench.real_data.measure import N_DRAWS, Run
from bench.real_data.published import kidiq_design

# These are read on import. With one thread, JAX spends no time on waiting for another.
os.environ.update(KERAS_BACKEND="jax", PJRT_NPROC="1")

import bayesflow
import keras

N_EPOCHS = 100  # BayesFlow's default.
_DRAWS_FOR_SCORES = 200_000
_ROWS_FOR_THE_PILOT = 320


def _problem(name: str, case: Case, archive: Path) -> tuple[Callable, Array, str]:
    """Return a simulator of tables, the observed table, and the summary network that suits them."""
    simulate = case.model.simulate
    if name == "kidiq":  # Rows of inputs and a score, as a set.
        with np.load(archive) as fields:
            x = kidiq_design(fields)[:, 1:]
        return lambda *at: np.c_[x, simulate(*at)], np.c_[x, case.data], "deep_set"
    if name == "sleep":  # A set of subjects. Only the shared parameters are inferred.
        times = np.array([table["Reaction"] for _, table in case.data])

        def study(theta: Array, rng: np.random.Generator) -> Array:
            own = rng.normal(theta[[0, 2]], theta[[1, 3]], (len(times), 2))
            return rng.normal(own[:, :1] + own[:, 1:] * np.arange(times.shape[1]), theta[4])

        return study, times, "deep_set"
    table = case.data.reshape(len(case.data), -1)
    return lambda *at: simulate(*at).reshape(table.shape), table, "time_series_network"


def _train(
    network: str, scores: Array, tables: Array, n_epochs: int
) -> tuple[bayesflow.BasicWorkflow, float]:
    """Return a trained workflow, and the CPU time of an epoch after the first, which compiles."""
    keras.utils.set_random_seed(0)
    workflow = bayesflow.BasicWorkflow(
        summary_network=network,
        inference_variables=["scores"],
        summary_variables=["table"],
        standardize="all",
    )
    clock = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: clock.append(time.process_time())
    )
    training_set = {"scores": scores, "table": tables}
    workflow.fit_offline(training_set, epochs=n_epochs, callbacks=[timer], verbose=0)
    return workflow, float(np.median(np.diff(clock)))


def run_bayesflow(
    name: str,
    case: Case,
    archive: Path,
    n_simulations: int,
    *,
    most_seconds: float,
    shortened_seconds: float,
) -> Run:
    """Train in full if that takes under ``most_seconds``, and else for ``shortened_seconds``."""
    simulate, observed, network = _problem(name, case, archive)
    rng, is_shared = np.random.default_rng(0), ~case.model._prior.per_group
    knots = np.sort(case.model.sample_prior(_DRAWS_FOR_SCORES, rng)[:, is_shared].T)
    levels = stats.norm.ppf((np.arange(_DRAWS_FOR_SCORES) + 0.5) / _DRAWS_FOR_SCORES)

    start, theta = time.process_time(), case.model.sample_prior(n_simulations, rng)
    tables = np.arcsinh([simulate(row, rng) for row in theta])
    finite = np.isfinite(tables).all(axis=(1, 2))
    columns = zip(theta[finite][:, is_shared].T, knots, strict=True)
    scores = np.column_stack([np.interp(*each, levels) for each in columns])
    tables, simulating = tables[finite], time.process_time() - start

    few = slice(_ROWS_FOR_THE_PILOT)
    expected = _train(network, scores[few], tables[few], 4)[1] * len(scores) / _ROWS_FOR_THE_PILOT
    n_epochs = N_EPOCHS
    if N_EPOCHS * expected > most_seconds:
        n_epochs = int(np.clip(np.ceil(shortened_seconds / expected), 2, N_EPOCHS))
    workflow, per_epoch = _train(network, scores, tables, n_epochs)

    for _ in range(2):  # The first call compiles.
        start, given = time.process_time(), {"table": np.arcsinh(observed)[None]}
        drawn = workflow.sample(num_samples=N_DRAWS, conditions=given)["scores"][0]
        drawing = time.process_time() - start
    draws = [np.interp(own, levels, at) for own, at in zip(drawn.T, knots, strict=True)]
    shift, width = miss(np.column_stack(draws), case.exact[:, : len(knots)])
    return {
        "method": f"BayesFlow {bayesflow.__version__}",
        "shift": shift,
        "width": width,
        "n_epochs": n_epochs,
        "cpu_seconds": round(simulating + n_epochs * per_epoch + drawing, 2),
        "in_full": round(simulating + N_EPOCHS * per_epoch + drawing, 2),
    }
