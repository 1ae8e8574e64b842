"""What was compiled earlier, by another release or by the user, changes no result."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import pytest
from packaging.requirements import Requirement

import fastmeta as fm


def run(script, folder, cache):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), "NUMBA_NUM_THREADS": "2"}
    command = [sys.executable, "-Bc", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


@pytest.fixture
def package(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fm.__file__).parent, tmp_path / "fastmeta", ignore=skipped)


def test_an_upgrade_of_a_callee_reaches_its_callers(package, tmp_path):
    header = "from fastmeta._kernels.machinery.compile import kernel\n"
    (package / "_kernels/caller.py").write_text(
        header + "from fastmeta._kernels.callee import value\n@kernel\ndef call(): return value()"
    )
    script = "from fastmeta._kernels.caller import call; print(call(), len(call.stats.cache_hits))"
    found = []
    for version in 1, 1, 22:
        callee = f"{header}@kernel\ndef value(): return {version}"
        (package / "_kernels/callee.py").write_text(callee)
        found.append(run(script, tmp_path, tmp_path / "cache"))
    assert found == [["1", "0"], ["1", "1"], ["22", "0"]]


def test_a_power_in_the_users_code_leaves_the_kernels_rounding_alone(tmp_path):
    script = """
from fastmeta._kernels.simulation.summaries import standardise
values = np.random.default_rng(0).normal(size=(50, 100))
print(standardise(values, np.full(50, 100))[1].tobytes().hex())
"""
    alone, after = (
        run(f"import numba, numpy as np\n{first}{script}", None, tmp_path / str(len(first)))
        for first in ("", "numba.njit(lambda x: x**2)(np.ones(2))")
    )
    assert alone == after


def test_a_kernel_rounds_alike_when_it_is_compiled_and_when_it_is_loaded(tmp_path):
    script = """
import hashlib, numpy as np
from fastmeta._kernels.density.values import examples_of
from tests.kernels.density.test_values import FORMS, problem
data, sites, base, _ = problem(*FORMS[2], n=9)
found = examples_of(data, sites, base, np.tile(np.arange(FORMS[2][0]), (9, 1)))
print(hashlib.sha256(found).hexdigest())
"""
    first, second = (run(script, Path(__file__).parents[2], tmp_path) for _ in range(2))
    assert first == second


def test_a_long_compile_is_announced_once_and_never_again(package, tmp_path):
    (package / "_kernels/slow.py").write_text("""
import time
from numba import extending, types
from fastmeta._kernels.machinery.compile import kernel

@extending.intrinsic
def pause(_typing):
    return types.void(), lambda *_: time.sleep(2.2)

@kernel
def slow(x): pause()
""")
    script = "import sys; sys.stderr = sys.stdout; from fastmeta._kernels.slow import slow; "
    script += "slow(1); slow(1.5)"
    first, second = (" ".join(run(script, tmp_path, tmp_path / "cache")) for _ in range(2))
    assert (first.count("This happens only once"), second) == (1, "")


@pytest.mark.parametrize(("action", "n_hits"), [("double(1)", 1), ("1 / 0", 0)])
def test_a_second_process_compiles_ahead_and_may_fail(package, tmp_path, action, n_hits):
    (package / "_kernels/early.py").write_text(
        "from fastmeta._kernels.machinery.compile import kernel\n"
        f"@kernel\ndef double(x): return 2 * x\ndef run_kernels(): {action}"
    )
    script = """
from fastmeta._kernels import early
from fastmeta._kernels.machinery import ahead, cache
print(cache.is_missing(early.double))
ahead.compile_ahead(early.run_kernels)
print(early.double(4), len(early.double.stats.cache_hits), cache.is_missing(early.double))
"""
    assert run(script, tmp_path, tmp_path / "cache") == ["True", "8", str(n_hits), "False"]


def test_compiling_ahead_takes_paths_where_python_expects_strings(package, tmp_path):
    (package / "_kernels/early.py").write_text(
        "from fastmeta._kernels.machinery.compile import kernel\n"
        "@kernel\ndef double(x): return 2 * x\ndef run_kernels(): double(1)"
    )
    script = """
import pathlib, sys, numba
sys.path.insert(0, pathlib.Path("elsewhere"))
from fastmeta._kernels import early
from fastmeta._kernels.machinery import ahead
numba.config.CACHE_DIR = pathlib.Path(numba.config.CACHE_DIR)
ahead.compile_ahead(early.run_kernels)
print(early.double(4), len(early.double.stats.cache_hits))
"""
    assert run(script, tmp_path, tmp_path / "cache") == ["8", "1"]


def test_no_numba_is_admitted_that_is_newer_than_the_tested_one():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (own,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "numba")
    major, minor = numba.version_info.short
    assert numba.__version__ in own.specifier
    assert f"{major}.{minor + 1}" not in own.specifier
