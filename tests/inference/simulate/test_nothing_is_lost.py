"""Whatever ends a fit, its finished simulations can be had, and serve the next."""

import contextlib
import errno
import itertools
import os
import pickle
import signal
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit, objmode
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmeta as fm
from fastmeta._inference.campaign import budgets, families
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.simulate import blocks
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.storage.fit_checkpoint import read_simulations
from fastmeta._runs import checkpoints
from fastmeta._runs.turns import InTurns
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
N, PRIOR = 150, {"a": (0, 2)}


def noisy(theta, rng):
    return rng.normal(theta, 0.1)


class Logged:
    """Keep each θ that finished, and raise once after ``limit`` of them."""

    def __init__(self, simulate=noisy, limit=None, error=KeyboardInterrupt):
        self.simulate, self.limit, self.error, self.theta = simulate, limit, error, []

    def __call__(self, theta, rng):
        if self.limit is not None and len(self.theta) > self.limit:
            self.limit = None
            raise self.error
        output = self.simulate(theta, rng)
        self.theta += np.atleast_2d(theta).tolist()
        return output


def fit(simulate=noisy, data=(1.4,), prior=PRIOR, n=N, model=(), **options):
    model = fm.Model(simulate, prior, **dict(model))
    return fm.fit(model, data, n_simulations=n, **{"random_state": 0, **options})


def cut_short(*arguments, error=KeyboardInterrupt, **options):
    with pytest.raises(error) as caught:
        fit(*arguments, **options)
    return caught.value


@pytest.fixture(scope="module")
def unbroken():
    return fit()


@pytest.mark.parametrize(
    ("raised", "caught"), [(KeyboardInterrupt, KeyboardInterrupt), (KeyError, fm.SimulationError)]
)
def test_an_error_holds_every_finished_simulation_and_says_how_to_go_on(raised, caught):
    with pytest.raises(caught, match=r"137 finished.*simulations=error\.simulations") as info:
        fit(logged := Logged(limit=137, error=raised))
    bank = pickle.loads(pickle.dumps(info.value)).simulations
    assert bank.theta.tolist() == logged.theta[1:]  # The first is the probe.
    assert_array_equal(bank._values(slice(None)), bank.statistics)
    estimate = fit(n=100, simulations=bank)
    assert len(estimate.simulations) == 137 + 99
    assert_allclose([estimate.mean[0], estimate.sd[0]], [1.4, 0.1], atol=0.03)


def test_going_on_with_the_same_seed_simulates_nothing_twice():
    bank = cut_short(
        Logged(limit=40), simulations=cut_short(Logged(limit=20)).simulations
    ).simulations
    assert len(np.unique(bank.statistics)) == len(bank)


def test_compiled_simulators_statistics_and_learning_lose_nothing_either(
    unbroken, set_threads, monkeypatch
):
    set_threads(1)  # Only then have all blocks before the error finished.

    @njit
    def compiled(theta, rng):
        if theta[0] == fatal:
            raise ValueError
        return theta + rng.normal(0, 0.1)

    def statistics(data):
        return data / int(data[0] != unbroken.simulations.statistics[20, 0])

    fatal = unbroken.simulations.theta[20, 0]
    assert len(cut_short(compiled, error=fm.SimulationError).simulations) >= 20
    with np.errstate(all="raise"):
        error = cut_short(model={"statistics": statistics}, error=fm.SimulationError)
    assert len(error.simulations) == 20
    monkeypatch.setattr(Learning, "learn", lambda *_: [][0])
    assert len(cut_short(error=IndexError).simulations) == 30
    bank = unbroken.simulations
    assert cut_short(data=[1, 2], simulations=bank, error=ValueError).simulations is bank


def test_an_error_gives_up_only_the_block_of_another_thread(unbroken, set_threads, monkeypatch):
    set_threads(2)
    monkeypatch.setattr(InTurns, "needs_turns", False)
    first, *between, fatal = unbroken.simulations.theta[:21, 0]
    has_ended = threading.Event()

    def hang():
        has_ended.wait(60)

    @njit
    def simulate(theta, rng):
        if theta[0] == first:
            with objmode():
                hang()
        if theta[0] == fatal:
            raise ValueError
        return theta + rng.normal(0, 0.1)

    kept = cut_short(simulate, error=fm.SimulationError).simulations.theta[:, 0]
    has_ended.set()
    assert kept[:19].tolist() == between


def named(theta, rng):
    return {"times": rng.exponential(theta[0], 50), "count": rng.poisson(theta[0])}


def test_a_fit_goes_on_to_choose_the_statistics_that_were_left_open(tmp_path):
    data = named([1.4], np.random.default_rng(0))
    first = cut_short(Logged(named, 120), data, n=700, checkpoint=tmp_path / "run").simulations
    stored = read_simulations(tmp_path / "run")
    assert_array_equal(stored.statistics, first.statistics)
    bank = fit(named, data, n=0, simulations=stored).simulations
    assert_array_equal(bank._values(slice(None)), first._values(slice(None)))
    assert bank.statistics.shape[1] < first.statistics.shape[1]


def test_the_path_of_a_checkpoint_or_an_estimate_serves_as_simulations(unbroken, tmp_path):
    unbroken.save(tmp_path / "estimate")
    options = {"simulations": str(tmp_path / "estimate"), "checkpoint": tmp_path / "run"}
    bank = cut_short(Logged(limit=30), **options).simulations
    found = fit(data=[1.3], n=0, simulations=tmp_path / "run")
    assert len(bank) == len(unbroken.simulations) + 30
    assert_array_equal(found.simulations.statistics, bank.statistics)
    assert found.mean[0] == pytest.approx(1.3, abs=0.03)
    fm.train(fm.Model(noisy, PRIOR), n_simulations=200).estimate([1]).save(tmp_path / "other")
    with pytest.raises(ValueError, match="holds no simulations"):
        fit(simulations=tmp_path / "other")


@pytest.mark.filterwarnings("ignore:.*simulations gave NaN", "ignore:.*has several modes")
@pytest.mark.parametrize(("data", "batched"), [([[1.4]], False), ([[1.4]], True), ([], False)])
def test_a_checkpoint_resumes_with_errors_skipped(data, batched, tmp_path):
    def fragile(theta, rng):
        if np.any(abs(theta - 1.5) < 0.02):
            raise ArithmeticError
        return noisy(theta, rng)

    def run(on_error, path):
        model = fm.Model(fragile, PRIOR, on_error=on_error, batched=batched)
        call = fm.fit if data else fm.train
        found = call(model, *data, n_simulations=N, random_state=0, checkpoint=path)
        return models.bits(found if data else found.estimate([1.4]))

    with pytest.raises(fm.SimulationError, match='on_error="skip"'):
        run("raise", tmp_path / "run")
    assert run("skip", tmp_path / "run") == run("skip", None)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("low", "high"), [(1.45, 1.7), (1.3, 1.45)])
def test_a_simulator_that_is_edited_near_the_data_is_noticed(low, high, batched, tmp_path):
    def edited(theta, rng):
        return noisy(theta, rng) + 0.25 * ((low < theta) & (theta < high))

    options = {"model": {"batched": batched}, "checkpoint": tmp_path / "run"}
    cut_short(Logged(limit=100 if batched else 120), **options)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match="now gives another result"):
        fit(edited, **options)
    assert (tmp_path / "run").read_bytes() == before


def test_a_failure_that_does_not_recur_is_not_taken_for_an_edit(unbroken, tmp_path):
    options = {"model": {"on_error": "skip"}, "checkpoint": tmp_path / "run"}
    cut_short(Logged(limit=120), **options)
    assert models.bits(fit(Logged(limit=2, error=OSError), **options)) == models.bits(unbroken)


def test_another_processors_last_bits_do_not_refuse_a_checkpoint(tmp_path, monkeypatch):
    prior, propose = {("a", "b"): stats.multivariate_normal([1, 1])}, Prior.propose
    options = {"data": [1.4, 1], "prior": prior, "checkpoint": tmp_path / "run"}
    cut_short(Logged(limit=120), **options)
    # Of 8,000 draws, some then cross an edge of any rounding to float32.
    monkeypatch.setattr(Prior, "propose", lambda *given: propose(*given) * (1 + 1e-10))
    assert len(cut_short(Logged(limit=20), **options).simulations) == 120 + 20 - blocks.N_REPEATED
    monkeypatch.setattr(Prior, "propose", lambda *given: propose(*given) * (1 + 1e-5))
    with pytest.raises(ValueError, match="differs in prior"):
        fit(**options)


def test_a_resumed_run_keeps_to_the_stored_last_round(unbroken, tmp_path, monkeypatch):
    def never_last(*arguments, plan=budgets.Total.next):
        return (step := plan(*arguments)) and step._replace(final=False)

    cut_short(Logged(limit=N - 20), checkpoint=tmp_path / "run")
    monkeypatch.setattr(budgets.Total, "next", never_last)
    assert models.bits(fit(checkpoint=tmp_path / "run")) == models.bits(unbroken)


@pytest.mark.parametrize(("first", "then"), [(1, 3), (3, 1)])
def test_a_resumed_run_may_choose_its_statistics_in_another_round(first, then, tmp_path):
    def sample(theta, rng):
        return rng.uniform(0, theta[0], 42)

    def run(n_contests, limit):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(families, "_MAX_CONTESTS", n_contests)
            patch.setattr(families, "_MAX_WIDTH_FOR_A_REMATCH", np.inf)
            patch.setattr(RawValues, "wanted_for", lambda *_: None)  # So no round only searches.
            data = sample([1.4], np.random.default_rng(0))
            return cut_short(Logged(sample, limit), data, checkpoint=tmp_path / "run").simulations

    before, after = run(first, 70), run(then, blocks.N_REPEATED + 5)
    assert (len(before), len(after)) == (70, 75)
    assert_array_equal(after.theta[:70], before.theta)


def test_a_full_disk_does_not_end_a_fit(unbroken, tmp_path, monkeypatch):
    def small_disk(*arguments, connect=sqlite3.connect, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 4")
        return connection

    monkeypatch.setattr(sqlite3, "connect", small_disk)
    with pytest.warns(UserWarning, match="disk is full.*goes on"):
        assert models.bits(fit(checkpoint=tmp_path / "run")) == models.bits(unbroken)
    monkeypatch.undo()
    stored = read_simulations(tmp_path / "run").statistics
    assert 0 < len(stored) < N - 1
    assert_array_equal(stored, unbroken.simulations.statistics[: len(stored)])


def test_a_full_disk_does_not_end_a_training(tmp_path, monkeypatch):
    def write(path, *content, whole=checkpoints.write_archive):
        if path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        whole(path, *content)

    monkeypatch.setattr(checkpoints, "write_archive", write)
    with pytest.warns(UserWarning, match="No space left.*goes on"):
        estimator = fm.train(fm.Model(noisy, PRIOR), n_simulations=N, checkpoint=tmp_path / "run")
    assert estimator.n_simulations == N


@pytest.mark.parametrize("data", [[[1.4]], []], ids=["fit", "train"])
def test_a_second_run_on_one_checkpoint_is_refused(data, tmp_path):
    def run(simulate):
        call, model = fm.fit if data else fm.train, fm.Model(simulate, PRIOR)
        call(model, *data, n_simulations=N, random_state=0, checkpoint=tmp_path / "run")

    def meanwhile(theta, rng):
        if len(logged.theta) in (30, 31):
            with ThreadPoolExecutor(1) as other:
                errors.append(other.submit(run, noisy).exception())
        return noisy(theta, rng)

    errors, logged = [], Logged(meanwhile, 40)
    with contextlib.suppress(KeyboardInterrupt):
        run(logged)
    assert ["in use by another run" in str(error) for error in errors] == [True, True]
    with pytest.raises(KeyboardInterrupt):
        run(Logged(limit=20))
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, unbroken, tmp_path):
    unbroken.save(path := tmp_path / "estimate")
    path.chmod(mode)
    unbroken.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_ctrl_c_gives_up_only_the_last_moments_of_a_compiled_simulator(
    hears_ctrl_c, set_threads, monkeypatch
):
    set_threads(1)  # Each thread gives up a block.
    monkeypatch.setattr(blocks, "_SECONDS_PER_BLOCK", 0.02)
    calls = itertools.count(1)

    def wait():
        if next(calls) == 60:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)

    @njit
    def simulate(theta, rng):
        with objmode():
            wait()
        return rng.normal(theta[0], 1.0, 1)

    assert len(cut_short(simulate, n=10_000).simulations.theta) >= 30
