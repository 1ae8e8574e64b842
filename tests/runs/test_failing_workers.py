"""Workers that hang or die, and executors that cannot serve."""

import _thread
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor

import dask
import numba
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import fastmeta as fm
from fastmeta._inference.simulate.results import Results
from fastmeta._runs.in_flight import Pool, results_of

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
forks = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely")


def noisy(theta, rng):
    return rng.normal(theta, 0.1)


def fit(simulate, executor=None, **options):
    model = fm.Model(simulate, {"a": (0, 1)}, **options)
    return fm.fit(model, [0.5], n_simulations=100, random_state=0, executor=executor)


@pytest.fixture(scope="module")
def first_round():
    return fit(noisy).simulations.theta[:25, 0]


def crashing_at(fatal):
    return lambda theta, rng: os._exit(1) if theta[0] == fatal else rng.normal(theta, 0.1)


def test_ctrl_c_keeps_all_but_the_task_that_hangs(first_round, tmp_path):
    def simulate(theta, rng):
        deadline = time.time() + 60
        while theta[0] == first_round[0] and not (tmp_path / "end").exists():
            if len(os.listdir(tmp_path)) == 25 or time.time() > deadline:  # With the probe.
                time.sleep(1)
                (tmp_path / "end").touch()
                _thread.interrupt_main()
                time.sleep(1)
            time.sleep(0.02)
        (tmp_path / str(theta[0])).touch()
        return rng.normal(theta, 0.1)

    with (
        LocalCluster(
            n_workers=1, processes=False, protocol="tcp", **LOCAL | {"threads_per_worker": 2}
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(KeyboardInterrupt) as caught,
    ):
        fit(simulate, client)
    assert caught.value.simulations.theta[:, 0].tolist() == first_round[1:].tolist()


def test_results_that_had_arrived_survive_another_tasks_error():
    def submit(task):
        future = Future()
        future.set_result(task) if task else future.set_exception(KeyError())
        return future

    rescued = []
    with pytest.raises(KeyError):
        list(results_of(Pool(submit, 1), range(3), rescue=rescued.append))
    assert rescued == [1, 2]


def test_the_theta_that_kills_dask_workers_is_named_or_skipped(first_round, tmp_path, monkeypatch):
    def marked(state):
        return {float(path.stem) for path in tmp_path.glob(f"*.{state}")}

    # A result dies with the worker that holds it, so the crash waits until each has been fetched.
    def simulate(theta, rng):
        if theta[0] == first_round[20]:
            deadline = time.time() + 60
            while marked("ran") - marked("fetched") and time.time() < deadline:
                time.sleep(0.02)
            os._exit(1)
        if theta[0] in first_round:
            (tmp_path / f"{theta[0]}.ran").touch()
        return rng.normal(theta, 0.1)

    def put_and_tell(results, block, put=Results.put):
        put(results, block)
        for theta in results.theta[results.is_done]:
            (tmp_path / f"{theta[0]}.fetched").touch()

    monkeypatch.setattr(Results, "put", put_and_tell)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, **LOCAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # The client is not the default one, which distributed.wait would look for.
        with pytest.raises(fm.SimulationError, match="A worker died") as caught:
            fit(simulate, client)
        with pytest.warns(fm.SimulationWarning, match="1 of 99"):
            bank = fit(crashing_at(first_round[20]), client, on_error="skip").simulations
    assert caught.value.theta.tolist() == [first_round[20]]
    # Dask may start its tasks in another order than ours, so which of them ran is not fixed.
    assert marked("ran") == set(caught.value.simulations.theta[:, 0])
    assert np.flatnonzero(np.isnan(bank.statistics)).tolist() == [20]


@forks
def test_a_broken_process_pool_names_the_tasks_that_were_running(first_round):
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork) as pool, pytest.raises(fm.SimulationError) as caught:
        fit(crashing_at(first_round[20]), pool)
    assert (caught.value.theta.tolist(), len(caught.value.simulations)) == ([first_round[20]], 20)
    model = fm.Model(lambda t, rng: os._exit(1) if t[0] > 0.998 else noisy(t, rng), {"a": (0, 1)})
    with ProcessPoolExecutor(1, fork) as pool, pytest.raises(fm.SimulationError) as caught:
        fm.train(model, n_simulations=3_000, random_state=0, executor=pool)
    assert caught.value.theta.max() > 0.998


@forks
def test_a_parallel_simulator_is_refused_forked_workers_with_the_cure():
    helper = numba.njit(parallel=True)(lambda theta: np.sin(theta))
    helper(np.zeros(1))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        if numba.threading_layer() != "omp":
            pytest.skip("Only OpenMP kills a forked process")
        with pytest.raises(ValueError, match=r'get_context\("spawn"\)'):
            fit(lambda theta, rng: rng.normal(helper(theta), 0.1), pool)
        assert (
            fm.train(fm.Model(noisy, {"a": (0, 1)}), n_simulations=100, executor=pool).n_failed == 0
        )


def test_an_executor_whose_jobs_are_not_futures_is_refused_with_the_cure():
    class Queue:
        def submit(self, *call):
            submitted.append(call)
            return threading.Event()

    submitted, slurm = [], type("AutoExecutor", (Queue,), {"__module__": "submitit.auto.auto"})
    for executor, n_submitted in (slurm(), 0), (Queue(), 1):
        with pytest.raises(TypeError, match="dask-jobqueue"):
            fit(noisy, executor)
        assert len(submitted) == n_submitted
