import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import fastmeta as fm
from fastmeta._inference.simulate.blocks import N_REPEATED
from fastmeta._inference.storage.bank_file import BankFile
from fastmeta._runs import database
from tests import models
from tests.release.cases import Counter

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
N, BOX = 600, {"a": (0, 1), "b": (0.2, 1)}
DATA = np.random.default_rng(0).normal(0.5, 0.5, 30)
KILLED_RUN = f"""
import os, signal, sys
import fastmeta as fm

calls = []

def simulate(theta, rng):
    calls.append(0)
    if len(calls) > 300:
        os.kill(os.getpid(), signal.SIGKILL)
    return rng.normal(*theta, 30)

model = fm.Model(simulate, {BOX})
fm.fit(model, {DATA.tolist()}, n_simulations={N}, random_state=0, checkpoint=sys.argv[1])
"""


def sample(theta, rng):
    return rng.normal(*theta, 30)


def fit(path, simulate=sample, **options):
    options = {"n_simulations": N, "random_state": 0, "progress": False, **options}
    return fm.fit(fm.Model(simulate, BOX), DATA, checkpoint=path, **options)


def records(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT * FROM records").fetchall()


def n_saved(path):
    with contextlib.closing(database.Database(path, "fit checkpoint")) as file:
        return sum(len(x.arrays[0]) for i in range(20) for x in file.read(f"round {i} block"))


def assert_same(found, expected):
    assert models.bits(found) == models.bits(expected)
    rows = np.arange(N - 1)
    assert_array_equal(found.simulations._values(rows), expected.simulations._values(rows))


@pytest.fixture(scope="module")
def unbroken():
    return fit(None)


@pytest.fixture
def half_done(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", Counter(sample, 200))
    return tmp_path / "run"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_run_repeats_no_finished_block(tmp_path, unbroken):
    path, root = tmp_path / "run", Path(__file__).parents[3]
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, path], cwd=root, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    before, n_done = records(path), n_saved(path)
    assert n_done >= 300 - 2  # The probe, and half a block of two.
    assert_same(fit(path, counter := Counter(sample)), unbroken)
    assert counter.n_rows == N - n_done + N_REPEATED
    assert records(path)[: len(before)] == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_run_resumes_on_dask(half_done, unbroken):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        found = fit(half_done, lambda theta, rng: rng.normal(*theta, 30), executor=client)
    assert_same(found, unbroken)
    assert n_saved(half_done) == N - 1


def test_blocks_are_saved_while_an_earlier_one_hangs(tmp_path, unbroken, monkeypatch):
    first, add_block, enough = unbroken.simulations.theta[0], BankFile.add_block, threading.Event()

    def add_and_tell(self, number, block):
        add_block(self, number, block)
        if block.start >= 40:
            enough.set()

    class Hanging(ThreadPoolExecutor):
        def submit(self, run, payload, order):
            def hang():
                enough.wait(60)
                raise KeyboardInterrupt

            is_first = np.array_equal(order.task.theta[0], first)
            return super().submit(hang) if is_first else super().submit(run, payload, order)

    monkeypatch.setattr(BankFile, "add_block", add_and_tell)
    with Hanging(2) as pool, pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", executor=pool)
    assert (n_done := n_saved(tmp_path / "run")) >= 40
    assert_same(fit(tmp_path / "run", counter := Counter(sample)), unbroken)
    assert counter.n_rows == N - n_done + N_REPEATED


def test_a_run_with_no_seed_resumes_with_the_stored_one(tmp_path):
    first = fit(tmp_path / "run", random_state=None)
    assert_same(fit(tmp_path / "run", counter := Counter(sample), random_state=None), first)
    assert counter.n_rows == 1 + N_REPEATED


def test_damaged_foreign_and_newer_files_are_refused_and_left_alone(half_done, monkeypatch):
    whole, other = half_done.read_bytes(), half_done.with_name("other")
    with contextlib.closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE records (x)")
    foreign, at = other.read_bytes(), whole.index(records(half_done)[5][-1][:16])
    with monkeypatch.context() as patch:
        patch.setattr(database, "FORMAT_VERSION", 99)
        database.create_database(other, "fit checkpoint", {})
    for content, message in [
        (whole[: len(whole) // 2], "truncated or damaged"),
        (whole[:at] + bytes(8) + whole[at + 8 :], "fails its checksum"),
        (foreign, "not written by fastmeta"),
        (other.read_bytes(), "needs a newer fastmeta"),
        (b"notes", "of another format"),
    ]:
        half_done.write_bytes(content)
        with pytest.raises(ValueError, match=f"Cannot read .* fit checkpoint: .*{message}"):
            fit(half_done)
        assert half_done.read_bytes() == content
    half_done.write_bytes(whole)
    with pytest.raises(ValueError, match="differs in random_state"):
        fit(half_done, random_state=1)
    with pytest.raises(ValueError, match="holds a fit checkpoint"):
        fm.load(half_done)
    assert half_done.read_bytes() == whole
    with pytest.raises(FileNotFoundError, match="no folder"):
        fit(half_done.with_name("absent") / "run")


def test_a_reader_only_delays_the_blocks(half_done, unbroken, monkeypatch):
    def simulate(theta, rng):
        if counter.n_rows == 10:
            reader.execute("BEGIN").execute("SELECT * FROM records").fetchall()
        if counter.n_rows == 20:
            reader.close()
        return sample(theta, rng)

    monkeypatch.setattr(database, "_SECONDS_TO_WAIT_FOR_A_LOCK", 0)
    reader = sqlite3.connect(half_done)
    with pytest.warns(UserWarning, match="could not be updated"):
        assert_same(fit(half_done, counter := Counter(simulate)), unbroken)
    assert n_saved(half_done) == N - 1


def test_a_length_that_proves_random_is_remembered(tmp_path):
    def seldom_short(theta, rng):
        return sample(theta, rng)[: 30 - (rng.random() < 0.03)]

    with pytest.warns(fm.SimulationWarning) as caught:
        first = fit(tmp_path / "run", seldom_short)
    assert any("run-fixed-length" in str(each.message) for each in caught)
    again = fit(tmp_path / "run", counter := Counter(seldom_short))
    assert (models.bits(again), again.n_simulations) == (models.bits(first), N)
    assert counter.n_rows < 20 + N_REPEATED


def test_shared_noise_is_remembered(tmp_path):
    def run():
        counter = Counter(lambda theta, rng: theta + rng.normal(0, 0.1, 2))
        model = fm.Model(counter, BOX, batched=True)
        with pytest.warns(UserWarning) as caught:
            fm.fit(model, [0.5, 0.5], n_simulations=N, random_state=0, checkpoint=tmp_path / "run")
        assert "share their noise" in str(caught[0].message)
        return counter.n_rows

    assert (run(), run()) == (N, 1 + N_REPEATED)
