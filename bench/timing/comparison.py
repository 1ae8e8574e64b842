"""fastmeta beside sbi's NPE, an MLP and local-linear ABC, on the same simulations and test sets.

With ``--sbi`` it times sbi again, which needs sbi and PyTorch and takes about five minutes.
Otherwise it keeps sbi's stored figures, which must be from the same kind of processor.
"""

import importlib.metadata
import time
import warnings
from collections.abc import Callable

import numba
import numpy as np
from scipy.spatial import KDTree
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import fastmeta as fm
from bench.report import PROCESSOR, Report, write
from bench.tasks import TASKS, simulate_statistics
from bench.timing import sbi_rival

Array = np.ndarray
Predict = Callable[[Array], tuple[Array, Array | None]]  # Means, and (n, p, 2) intervals.

MAX_FITS, ENOUGH_SECONDS = 9, 10  # A short fit is repeated, since one timing of it is noisy.


def normal_scores() -> QuantileTransformer:
    """Every peer gets this, since heavy-tailed statistics would otherwise ruin it."""
    return QuantileTransformer(output_distribution="normal", random_state=0)


def summarise(draws: Array) -> tuple[Array, Array]:
    return draws.mean(axis=1), np.moveaxis(np.quantile(draws, [0.05, 0.95], axis=1), 0, -1)


def fit_fastmeta(model: fm.Model, theta: Array, statistics: Array) -> Predict:
    estimator = fm.from_simulations(
        theta,
        statistics,
        prior=model.prior,
        statistics="raw",
        constraint=model.constraint,
        random_state=0,
    )
    return lambda observed: (
        (estimate := estimator.estimate_many(observed)).mean,
        estimate.interval(),
    )


def fit_mlp(model: fm.Model, theta: Array, statistics: Array) -> Predict:
    network = MLPRegressor(
        hidden_layer_sizes=(64, 64), early_stopping=True, max_iter=500, random_state=0
    )
    regressor = TransformedTargetRegressor(
        make_pipeline(normal_scores(), network), transformer=StandardScaler()
    )
    regressor.fit(statistics, theta)
    return lambda observed: (regressor.predict(observed), None)


def fit_abc(model: fm.Model, theta: Array, statistics: Array) -> Predict:
    to_scores = normal_scores().fit(statistics)
    scores = to_scores.transform(statistics)
    tree = KDTree(scores)

    def predict(observed: Array) -> tuple[Array, Array]:
        points = to_scores.transform(observed)
        near = tree.query(points, 500)[1]
        gaps = scores[near] - points[:, None]
        design = np.concatenate([gaps, np.ones((*near.shape, 1))], axis=2)
        slopes = (np.linalg.pinv(design) @ theta[near])[:, :-1]
        return summarise((theta[near] - gaps @ slopes).clip(theta.min(axis=0), theta.max(axis=0)))

    return predict


def fit_sbi(model: fm.Model, theta: Array, statistics: Array) -> Predict:
    import torch
    from sbi.inference import NPE

    to_scores = normal_scores().fit(statistics)
    with sbi_rival.quiet_session(0):
        tensors = (
            torch.tensor(x, dtype=torch.float32) for x in (theta, to_scores.transform(statistics))
        )
        flow = NPE(show_progress_bars=False).append_simulations(*tensors).train()

    def predict(observed: Array) -> tuple[Array, Array]:
        with torch.no_grad():
            draws = flow.sample(
                (600,), torch.tensor(to_scores.transform(observed), dtype=torch.float32)
            )
        draws = draws.numpy().astype(float).swapaxes(0, 1)
        # Like sbi's own posterior, reject what leaves the prior.
        flat, support = draws.reshape(-1, theta.shape[1]), model._prior.support
        inside = (support.clip(flat, whole=False) == flat).all(axis=1) & support.allows(flat)
        kept = [
            d[keep] if keep.any() else d
            for d, keep in zip(draws, inside.reshape(len(draws), -1), strict=True)
        ]
        means, intervals = zip(*(summarise(d[None]) for d in kept), strict=True)
        return np.vstack(means), np.vstack(intervals)

    return predict


def measure(fit: Callable[..., Predict], model: fm.Model, train: tuple, test: tuple) -> dict:
    seconds: list[float] = []
    while len(seconds) < MAX_FITS and sum(seconds) < ENOUGH_SECONDS:
        start = time.process_time()
        predict = fit(model, *train)
        fitted = time.process_time()
        seconds.append(fitted - start)
    (theta, observed), (mean, interval) = test, predict(test[1])
    covered = (
        None
        if interval is None
        else np.mean((interval[..., 0] <= theta) & (theta <= interval[..., 1]))
    )
    return {
        "fit_seconds": np.median(seconds),
        "predict_seconds": (time.process_time() - fitted) / len(observed),
        "error": np.mean(np.sqrt(np.mean((mean - theta) ** 2, axis=0)) / train[0].std(axis=0)),
        "coverage": covered,
    }


def main() -> None:
    time_sbi = sbi_rival.is_asked_for(__doc__)
    methods = {"fastmeta": fit_fastmeta, "MLP": fit_mlp, "local-linear ABC": fit_abc}
    results: dict[str, dict] = {task: {} for task in TASKS}
    if time_sbi:
        importlib.import_module("sbi.inference")  # Importing is no part of the fit.
        methods[f"sbi {importlib.metadata.version('sbi')} NPE"] = fit_sbi
    else:
        results = sbi_rival.stored_figures("comparison")["tasks"]
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    numba.set_num_threads(1)
    report = Report()
    for task, build in TASKS.items():
        model = build()
        train, test = simulate_statistics(model, 10_000, 0), simulate_statistics(model, 2_000, 1)
        measure(fit_fastmeta, model, train, test)  # Compiles.
        results[task] |= {name: measure(fit, model, train, test) for name, fit in methods.items()}
        ours = results[task]["fastmeta"]
        for name, peer in results[task].items():
            if factor := {"MLP": 10, "sbi": 500}.get(name[:3]):
                report.check(
                    f"{task}: times faster than {name}",
                    peer["fit_seconds"] / ours["fit_seconds"],
                    factor,
                )
                report.check(
                    f"{task}: error above that of {name}", ours["error"] - peer["error"], high=0.01
                )
    write("comparison", {"processor": PROCESSOR, "tasks": results})
    report.finish()


if __name__ == "__main__":
    main()
