import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit, objmode
from threadpoolctl import threadpool_info, threadpool_limits

import fastmeta as fm
from fastmeta._runs.threads import one_blas_thread
from tests import models

SCRIPT = """
import hashlib, multiprocessing, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import fastmeta as fm
from tests.models import bits

def digest(_=None):
    warnings.simplefilter("ignore")
    estimator = fm.train(fm.examples.influenza(), n_simulations=20_000, random_state=3)
    counts = fm.examples.INFLUENZA_COUNTS
    refined = estimator.refine(counts, n_rounds=1, n_simulations=3_000, random_state=3)
    series = np.cos(np.arange(100) ** 2)
    fitted = fm.fit(fm.examples.ma2("auto"), series, n_simulations=500, random_state=3)
    rows = np.random.default_rng(0).normal(size=(50_000, 200))
    solution = fm.Moments(199, 1).update(rows[:, 1:], rows[:, 0]).solve()[0]
    return hashlib.sha256(bits(refined) + bits(fitted) + solution.tobytes()).hexdigest()

print(digest())
if sys.argv[1] == "everywhere":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(digest).get(120))
    print(*ThreadPoolExecutor(2).map(digest, range(2)))
"""


def digests(n_threads, layer, where):
    names = "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"
    environment = {
        **os.environ,
        **dict.fromkeys(names, str(n_threads)),
        "NUMBA_THREADING_LAYER": layer,
    }
    command = [sys.executable, "-c", SCRIPT, where]
    return subprocess.check_output(command, env=environment, text=True, timeout=300).split()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_one_seed_gives_the_same_bits_everywhere():
    found = (
        digests(1, "default", "once")
        + digests(2, "default", "everywhere")
        + digests(5, "workqueue", "everywhere")
    )
    assert len(found) == 9
    assert len(set(found)) == 1


def test_seeds_differ_and_generators_repeat():
    def bits(random_state):
        estimator = fm.train(models.normal(), n_simulations=500, random_state=random_state)
        return models.bits(estimator.estimate(np.arange(50) % 5))

    assert bits(np.random.default_rng(1)) == bits(np.random.default_rng(1))
    assert len({bits(0), bits(1), bits(None), bits(None)}) == 4


def test_the_blas_limit_lasts_until_its_last_user_leaves():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with threadpool_limits(2):
        first = one_blas_thread()
        first.__enter__()
        with one_blas_thread():
            ThreadPoolExecutor(1).submit(first.__exit__, None, None, None).result()
            assert max(counts()) == 1
        assert set(counts()) == {2}


def test_the_blas_limit_holds_while_another_thread_has_its_own():
    def limited():
        with one_blas_thread():
            return max(
                pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
            )

    with threadpool_limits(2):
        assert ThreadPoolExecutor(1).submit(limited).result() == 1


def test_ctrl_c_stops_compiled_simulations_in_mid_block(hears_ctrl_c):
    calls = []

    def note_call():
        calls.append(1)
        if len(calls) == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.02)

    @njit
    def simulate(theta, rng):
        with objmode():
            note_call()
        return rng.normal(theta[0], 1.0, 2)

    with pytest.raises(KeyboardInterrupt):
        fm.train(fm.Model(simulate, {"a": (0, 1)}, statistics="raw"), n_simulations=50_000)
    for thread in threading.enumerate():
        if thread.name.startswith("fastmeta"):
            thread.join()
    assert len(calls) < 500  # One block has 782.
