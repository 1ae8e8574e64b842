"""What Numba, the disk and the operating system really do."""

import errno
import os
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile

import fastmeta as fm
from fastmeta._kernels.machinery.compile import kernel
from fastmeta._runs.in_flight import Pool, results_of
from tests import models


def run(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_with_the_jit_disabled_the_import_says_how_to_debug():
    assert "pass simulate.py_func" in run("import fastmeta", NUMBA_DISABLE_JIT="1").stderr


@pytest.mark.parametrize("compiled", ["", "@numba.njit"])
def test_a_parallel_helper_does_not_abort_the_workqueue(compiled):
    script = f"""
import numba, numpy as np, fastmeta as fm
from concurrent.futures import ThreadPoolExecutor

@numba.njit(parallel=True, nogil=True)
def helper(a):
    return np.sin(np.full(20_000, a)).sum()

{compiled}
def simulate(theta, rng):
    return helper(theta[0]) + rng.normal()

with ThreadPoolExecutor(4) as pool:
    for executor in pool, None:
        fm.train(fm.Model(simulate, dict(a=(0, 1))), n_simulations=500, executor=executor)
"""
    result = run(script, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr


@pytest.fixture
def fresh(tmp_path):
    """Make a new kernel at each call, as a new process would, with its cache in one folder."""
    path = tmp_path / "module.py"
    path.write_text("def half(x): return x / 2")

    def make():
        exec(compile(path.read_text(), path, "exec"), scope := {"__name__": "builtins"})
        return kernel(scope["half"])

    return make


@pytest.mark.parametrize("step", ["_open_for_write", "_load_index"])
def test_a_failing_cache_is_done_without(fresh, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, step, fail)
    assert fresh()(3) == 1.5


def test_code_that_another_process_put_under_the_same_name_is_not_run(fresh):
    first = fresh()
    first(3), first(3j)
    for_int, for_complex = sorted(Path(first.stats.cache_path).glob("*half*.nbc"))
    for_complex.write_bytes(for_int.read_bytes())
    second = fresh()
    assert (second(3j), second(3), len(second.stats.cache_hits)) == (1.5j, 1.5, 1)


def test_a_damaged_index_is_replaced(fresh):
    (first := fresh())(3)
    next(Path(first.stats.cache_path).glob("*half*.nbi")).write_bytes(b"")
    assert fresh()(3) == (third := fresh())(3) == 1.5
    assert third.stats.cache_hits


def test_a_checkpoint_that_cannot_be_replaced_does_not_end_the_run(tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(draft, target):
        if target.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.warns(UserWarning, match="could not be updated"):
        estimator = fm.train(models.normal(), n_simulations=500, checkpoint=tmp_path / "run")
    assert (estimator.n_simulations, os.listdir(tmp_path)) == (500, ["run"])


def test_no_wait_is_endless_and_a_tasks_own_time_out_is_raised():
    class Slow(Future):
        def result(self, timeout=None):
            assert timeout or self.done()
            try:
                return super().result(timeout)
            finally:
                if not self.done():
                    self.set_exception(TimeoutError("its own"))

    with pytest.raises(TimeoutError, match="its own"):
        list(results_of(Pool(lambda _: Slow(), 1), [0]))
