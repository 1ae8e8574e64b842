import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from dask.distributed import Client, LocalCluster, get_worker
from numba import njit
from threadpoolctl import threadpool_info

import fastmeta as fm
from fastmeta._runs.executors import map_tasks
from tests import models

UNIT = {"a": (0, 1)}


def closure_model(noise=0.1):
    return fm.Model(
        njit(lambda theta, rng: rng.normal(theta[0], noise, 2)),
        UNIT,
        statistics=njit(lambda y: y.mean()),
        constraint=njit(lambda theta: theta[0] > 0.1),
    )


def everything(model, executor):
    options = {"random_state": 0, "executor": executor, "progress": False}
    estimator = fm.train(model, n_simulations=300_000, **options)  # Long enough to stream.
    refined = estimator.refine([0.5, 0.6], n_simulations=1_000, **options)
    result = estimator.assess(n_simulations=500, **options)
    return (
        models.bits(estimator.estimate([0.5, 0.6])),
        models.bits(refined),
        result.interval.tobytes(),
    )


def test_every_executor_gives_the_same_bits(client):
    model = closure_model()
    expected = everything(model, None)
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(3) as threads,
    ):
        for executor in processes, threads, client:
            assert everything(model, executor) == expected
    client.cluster.scale(1)
    client.cluster.sync(client.cluster._correct_state)
    assert len(client.nthreads()) == 1
    assert everything(model, client) == expected
    client.cluster.scale(2)
    client.wait_for_workers(2)


def test_fit_on_dask_gives_the_same_bits(client):
    model = fm.Model(lambda theta, rng: rng.normal(theta, 0.1), UNIT)
    here, there = (
        fm.fit(model, [0.5], n_simulations=500, random_state=0, executor=executor)
        for executor in (None, client)
    )
    assert models.bits(here) == models.bits(there)


def test_a_killed_worker_changes_nothing(client, tmp_path):
    driver, marker = os.getpid(), tmp_path / "killed"

    def simulate(theta, rng):
        if 0.5 < theta[0] < 0.51 and os.getpid() != driver and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rng.normal(theta, 0.1)

    here, there = (
        fm.train(fm.Model(simulate, UNIT), n_simulations=2_000, random_state=0, executor=executor)
        for executor in (None, client)
    )
    assert marker.exists()
    assert models.bits(there.estimate([0.5])) == models.bits(here.estimate([0.5]))
    client.wait_for_workers(2)


def test_a_small_run_reaches_every_worker_on_one_thread(client, tmp_path):
    driver, deadline = os.getpid(), time.time() + 120

    def simulate(theta, rng):
        time.sleep(0.002)
        with open(tmp_path / str(os.getpid()), "a") as log:
            log.write(".")
        # A worker that has just started is slow, and the other would take all its tasks.
        while os.getpid() != driver and len(os.listdir(tmp_path)) < 3 and time.time() < deadline:
            time.sleep(0.05)
        return rng.normal(theta, 0.1)

    def blas_threads(_shared, _task):
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    assert set(map_tasks(blas_threads, None, range(8), client)) == {1}
    fm.train(
        fm.Model(simulate, UNIT),
        n_simulations=1_000,
        random_state=0,
        executor=client,
        progress=False,
    )
    assert sum(log.stat().st_size > 200 for log in tmp_path.iterdir()) == 2


def test_an_error_on_a_worker_replays_here(client):
    model = fm.Model(lambda theta, rng: [rng.normal() / int(theta[0] < 0.99)], UNIT)
    with pytest.raises(fm.SimulationError) as caught:
        fm.train(model, n_simulations=1_000, random_state=0, executor=client)
    assert caught.value.theta[0] > 0.99
    with pytest.raises(ZeroDivisionError):
        caught.value.replay()


def test_work_in_flight_is_bounded():
    drawn = []
    with ThreadPoolExecutor(2) as pool:
        for result in map_tasks(
            lambda _, task: task, None, (drawn.append(i) or i for i in range(100)), pool
        ):
            assert len(drawn) - result <= 6
    with pytest.raises(TypeError, match="executor must be"):
        fm.train(models.normal(), executor=2)


@pytest.mark.parametrize("method", ["local", "linear"])
def test_streaming_is_calibrated_and_counts_failures(method):
    model = fm.Model(
        njit(
            lambda theta, rng: np.array(
                [rng.normal(theta[0], 0.1) if rng.random() < 0.9 else np.nan]
            )
        ),
        UNIT,
    )
    with pytest.warns(fm.SimulationWarning, match="of 400,000"):
        estimator = fm.train(
            model, n_simulations=400_000, method=method, random_state=0, progress=False
        )
    with pytest.warns(fm.SimulationWarning):
        result = estimator.assess(n_simulations=20_000, random_state=0)
    assert estimator.n_failed == pytest.approx(40_000, rel=0.03)
    assert result.rmse[0] < 0.095
    assert result.coverage[0] == pytest.approx(0.9, abs=0.012)


def test_hierarchies_named_data_and_gaps_travel_to_workers(client):
    def simulate(theta, rng):
        return {"y": rng.normal(theta[1:], 1), "events": rng.random(rng.poisson(3))}

    prior = {
        "mu": np.random.default_rng(0).normal(size=500),
        "effect": fm.Vector(lambda mu: (mu - 1, mu + 1), 2),
    }
    model = fm.Model(simulate, prior, statistics={"events": len}, missing=0.3)
    here, there = (
        fm.train(model, n_simulations=400, random_state=0, executor=executor).estimate(
            {"y": [np.nan, 1], "events": []}
        )
        for executor in (None, client)
    )
    assert np.array_equal(here.interval(), there.interval())


def test_a_model_with_large_data_reaches_each_worker_once(client, monkeypatch):
    handlers, table, sizes = client.cluster.scheduler.handlers, np.ones(2_000_000), []

    async def counted(send=handlers["variable_get"], **message):
        record = await send(**message)
        sizes.append(len(record["value"]))
        return record

    monkeypatch.setitem(handlers, "variable_get", counted)
    model = fm.Model(lambda theta, rng: rng.normal(theta, table[0] / 10), UNIT)
    fm.fit(model, [0.5], n_simulations=500, random_state=0, executor=client)  # Dask must not warn.
    assert 1 <= sum(sizes) / table.nbytes < 2.1


@pytest.mark.parametrize("wrap", [lambda client: client, Client.get_executor])
def test_workers_that_join_late_get_work(wrap, tmp_path):
    def meet(folder, task):
        (folder / str(get_worker().name)).touch()
        while len(os.listdir(folder)) < 8 and time.time() < deadline:
            time.sleep(0.02)
        return task

    deadline, places = time.time() + 60, {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **places
        ) as cluster,
        Client(cluster) as client,
    ):
        threading.Timer(0.3, cluster.scale, [8]).start()
        assert list(map_tasks(meet, tmp_path, range(100), wrap(client))) == list(range(100))
    assert len(os.listdir(tmp_path)) == 8


@pytest.mark.parametrize(("n_bytes", "is_bundled"), [(0, True), (1 << 23, False)])
def test_quick_tasks_share_a_dask_task_unless_their_results_are_large(client, n_bytes, is_bundled):
    def work(_shared, task):
        return task, get_worker().get_current_task(), bytes(n_bytes)

    results = [each[:2] for each in map_tasks(work, None, range(40 if n_bytes else 400), client)]
    tasks, keys = zip(*results, strict=True)
    assert tasks == tuple(range(len(tasks)))
    assert (len(set(keys)) < len(tasks)) == is_bundled


def test_a_slow_task_leaves_no_worker_idle():
    done = []

    def work(_shared, task):
        deadline = time.time() + 60
        while task == 0 and len(done) < 20 and time.time() < deadline:
            time.sleep(0.01)
        return len(done) if task == 0 else done.append(task)

    with ThreadPoolExecutor(2) as pool:
        assert next(map_tasks(work, None, lambda count_workers: range(100), pool)) >= 20


def spare_bits(theta, rng):
    return rng.normal(theta[0], 0.1, 2) + rng.random(1, np.float32)[0] / 100


def test_the_rounds_of_fit_give_the_same_bits_however_they_are_cut():
    def simulations(simulate, executor):
        options = {"n_simulations": 400, "random_state": 0, "executor": executor}
        bank = fm.fit(fm.Model(simulate, UNIT), [0.5, 0.5], **options).simulations
        return np.column_stack([bank.theta, bank.statistics])

    expected, compiled = simulations(spare_bits, None), njit(spare_bits)
    assert len(np.unique(expected[:, 1] - expected[:, 0])) == len(expected)
    with ThreadPoolExecutor(7) as pool:
        assert np.array_equal(simulations(spare_bits, pool), expected)
        assert np.array_equal(simulations(compiled, pool), simulations(compiled, None))
