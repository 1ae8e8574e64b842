"""A campaign's file under kills and two writers at once, and the cost of `tell` as it fills."""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import fastmeta as fm
from bench.report import Report

MODEL = fm.Model(None, {"a": (0, 1)})


def opened(path: Path) -> fm.Campaign:
    return fm.Campaign(path, MODEL, np.zeros(20), n_simulations=100_000, random_state=0)


def result_of(key: int) -> np.ndarray:
    return np.arange(20.0) + key


def tell_in_turn(path: Path, ids: list[int], told: Any) -> None:
    """Tell one result at a time, and mark each once `tell` has returned."""
    campaign = opened(path)
    for key in ids:
        campaign.tell([key], [result_of(key)])
        told[key] = 1


def count_lost(path: Path, n_kills: int, n_runs: int) -> tuple[int, int]:
    """Kill pairs of writers at random moments. Return how many were told, and of those are lost."""
    context, rng = multiprocessing.get_context("fork"), np.random.default_rng(0)
    opened(path).ask(n_runs)
    told = context.RawArray("b", n_runs)
    for _ in range(n_kills // 2):
        pending = opened(path).pending.ids
        # They overlap, so each also tells what the other has told.
        shares = pending[::2].tolist(), pending[::3].tolist()
        writers = [context.Process(target=tell_in_turn, args=(path, ids, told)) for ids in shares]
        n_before = sum(told)
        for writer in writers:
            writer.start()
        while sum(told) == n_before and any(writer.is_alive() for writer in writers):
            time.sleep(0.001)
        for writer in writers:
            time.sleep(rng.uniform(0, 0.02))
            writer.kill()
            writer.join()
            assert writer.exitcode <= 0, "A writer raised."
    ids = np.flatnonzero(told)
    n_lost = int(np.isin(ids, opened(path).pending.ids).sum())
    opened(path).tell(ids, list(map(result_of, ids)))  # It raises if any is not what was told.
    return len(ids), n_lost


def seconds_to_tell(path: Path, ids: np.ndarray) -> float:
    """Time reopening the file and telling one result."""
    seconds = []
    for key in ids:
        start = time.perf_counter()
        opened(path).tell([key], [result_of(key)])
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        n_told, n_lost = count_lost(Path(folder, "killed"), 200, 20_000)
        report.show("results told between 200 kills", n_told)
        report.check("results lost", n_lost, high=0)
        ids = opened(path := Path(folder, "growing")).ask(10_200).ids
        first = seconds_to_tell(path, ids[:100])
        opened(path).tell(ids[100:-100], list(map(result_of, ids[100:-100])))
        last = seconds_to_tell(path, ids[-100:])
        report.show("ms to reopen and tell, with 0 and 10,000 stored", [1e3 * first, 1e3 * last])
        report.check("their ratio", last / first, high=1.25)
    report.finish()


if __name__ == "__main__":
    main()
