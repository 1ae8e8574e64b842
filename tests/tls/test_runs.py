"""Executors, threads and checkpoints change no result."""

import contextlib
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

import fastmeta as fm
from fastmeta import tls
from fastmeta._runs import checkpoints
from tests.release.record import Counting
from tests.tls import naive

SAMPLES = naive.density_grid(100)
RUN = {"n_neurons": 5, "target_error": 0.05, "sizes": [2, 5], "n_nets": 160, "random_state": 0}


def everything(executor):
    error = njit(lambda x, omega: np.abs(omega - x[0]).min())
    variants = [{}, {"beta": "pooled"}, {"method": "quenched"}, {"error": error, "n_uniform": 50}]
    results = [
        tls.predict(SAMPLES, **RUN, **options, executor=executor).app for options in variants
    ]
    common = {"random_state": 0, "executor": executor}
    results.append(tls.train_trials(SAMPLES, n_neurons=4, size=9, n_trials=99, **common).error)
    for learner in (fm.CompetitiveNet(3), KMeans(3)):
        results.append(fm.forecast(learner, SAMPLES[:, None], n_repeats=1, **common).test_error)
    return np.concatenate(results)


@pytest.fixture(scope="module")
def alone():
    return everything(None)


def dask_client():
    distributed = pytest.importorskip("dask.distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    return distributed.Client(n_workers=2, **options)


@pytest.mark.parametrize(
    "start",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
        dask_client,
    ],
    ids=["threads", "processes", "dask"],
)
def test_an_executor_gives_the_same_bits(alone, start):
    with start() as executor:
        assert_array_equal(everything(executor), alone)


@pytest.mark.parametrize(("method", "n_tasks"), [("annealed", 8), ("quenched", 16)])
def test_a_broken_run_resumes_to_the_same_bits(tmp_path, monkeypatch, method, n_tasks):
    monkeypatch.setattr(checkpoints, "_MIN_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_SAVE", 0)
    options = {**RUN, "method": method, "checkpoint": tmp_path / "run"}
    with Counting(breaks_at=n_tasks) as broken, contextlib.suppress(KeyboardInterrupt):
        tls.predict(SAMPLES, **options, executor=broken)
    with Counting() as executor:
        resumed = tls.predict(SAMPLES, **options, executor=executor)
    assert 0 < executor.count <= 4
    assert_array_equal(resumed.app, tls.predict(SAMPLES, **RUN, method=method).app)


def test_an_unseeded_run_resumes_with_its_own_seed(tmp_path):
    options = {**RUN, "random_state": None, "prior": "piecewise", "checkpoint": tmp_path / "run"}
    assert_array_equal(tls.predict(SAMPLES, **options).g, tls.predict(SAMPLES, **options).g)


@pytest.mark.parametrize(
    "change",
    [{"random_state": 1}, {"prior": "skewed"}, {"error": "squared"}, {"samples": SAMPLES**2}],
)
def test_another_run_is_refused_and_the_file_is_kept(tmp_path, change):
    path = tmp_path / "run"
    options = {"samples": SAMPLES, **RUN, "checkpoint": path}
    tls.predict(**options)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"another run.*{next(iter(change))}"):
        tls.predict(**options | change)
    assert path.read_bytes() == before


def test_a_half_finished_checkpoint_of_format_1_resumes(tmp_path):
    path = shutil.copy(Path(__file__).with_name("checkpoint-v1.zip"), tmp_path)
    with Counting() as executor:
        resumed = tls.predict(SAMPLES, **RUN, checkpoint=path, executor=executor)
    assert executor.count == 4
    assert_allclose(resumed.g, tls.predict(SAMPLES, **RUN).g, rtol=1e-9)
