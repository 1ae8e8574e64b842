"""The CPU time of ``method="density"`` against sbi's NPE, on one core: training, then drawing.

Both learn from the same 10,000 simulations, and then give 1,000 draws for each of 10,000 data sets.
With ``--sbi`` it times sbi again, which needs sbi and PyTorch and takes about ten minutes.
Otherwise it keeps sbi's stored figures, which must be from the same kind of processor.
"""

import functools
import time
import warnings
from collections.abc import Callable

import numpy as np

import fastmeta as fm
from bench.accuracy.sbibm_tasks import MODELS, c2st, observation
from bench.report import PROCESSOR, Report, write
from bench.tasks import simulate
from bench.timing import sbi_rival

TASKS = "two_moons", "slcp"
N_DATASETS, N_DRAWS = 10_000, 1_000
# sbi is timed on a part, and scaled up. The quickest of these sizes of batch counts.
SBI_DATASETS, SBI_BATCHES = 200, (1, 10, 100)
Draw = Callable[[np.ndarray, int], np.ndarray]


def train_sbi(model: fm.Model, theta: np.ndarray, data: np.ndarray, seed: int) -> list[Draw]:
    import torch
    from sbi.inference import NPE

    prior = sbi_rival.box_prior(model)
    with sbi_rival.quiet_session(seed):
        inference = NPE(prior, density_estimator="nsf", show_progress_bars=False)
        inference.append_simulations(*(torch.tensor(x, dtype=torch.float32) for x in (theta, data)))
        posterior = inference.build_posterior(inference.train())

    def draw(batch: int, datasets: np.ndarray, n: int) -> np.ndarray:
        batches = torch.tensor(datasets, dtype=torch.float32).split(batch)
        parts = [posterior.sample_batched((n,), x, show_progress_bars=False) for x in batches]
        return torch.cat(parts, dim=1).numpy().swapaxes(0, 1)

    return [functools.partial(draw, batch) for batch in SBI_BATCHES]


def train_ours(model: fm.Model, theta: np.ndarray, data: np.ndarray, seed: int) -> list[Draw]:
    estimator = fm.from_simulations(
        theta, data, prior=model.prior, method="density", random_state=seed, progress=False
    )
    return [lambda datasets, n: estimator.estimate_many(datasets).sample(n, seed)]


def measure(task: str, train: Callable, n_datasets: int, seed: int) -> dict[str, float]:
    model, cases = MODELS[task], [observation(task, number) for number in (1, 2, 3)]
    simulations, datasets = simulate(model, 10_000, 0), simulate(model, n_datasets, 1)[1]
    times = [time.process_time()]
    ways = train(model, *simulations, seed)
    times.append(time.process_time())
    for draw in ways:
        assert draw(datasets, N_DRAWS).shape[:2] == (n_datasets, N_DRAWS)
        times.append(time.process_time())
    training, *drawing = np.diff(times)
    scores = [c2st(reference, ways[0](data[None], 10_000)[0]) for data, reference in cases]
    drawing = min(drawing) * N_DATASETS / n_datasets
    return {"training": training, "drawing": drawing, "c2st": float(np.mean(scores))}


def main() -> None:
    time_sbi = sbi_rival.is_asked_for(__doc__)
    sbi_rival.keep_to_one_core()
    warnings.simplefilter("ignore", UserWarning)
    report = Report()
    if time_sbi:
        figures = {task: measure(task, train_sbi, SBI_DATASETS, 0) for task in TASKS}
        write("density-speed", {"processor": PROCESSOR, "sbi": figures})
    results = sbi_rival.stored_figures("density-speed")
    results["fastmeta"] = {}
    for task, theirs in results["sbi"].items():
        theta, data = simulate(MODELS[task], 10_000, 0)
        train_ours(MODELS[task], theta, data, 0)[0](data, 100)  # Compiles.
        runs = [measure(task, train_ours, N_DATASETS, seed) for seed in range(2)]
        ours = results["fastmeta"][task] = {key: np.mean([r[key] for r in runs]) for key in theirs}
        for stage, least in ("training", 50), ("drawing", 20):
            report.check(f"{task}: sbi's {stage} over ours", theirs[stage] / ours[stage], least)
        report.check(f"{task}: our C2ST", ours["c2st"], high=theirs["c2st"] + 0.02)
    write("density-speed", results)
    report.finish()


if __name__ == "__main__":
    main()
