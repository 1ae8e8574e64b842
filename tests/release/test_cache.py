"""What was compiled earlier, by another release or by the user, changes no result."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fastmeta as fm


def run(script, folder, cache):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-Bc", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_an_upgrade_of_a_callee_reaches_its_callers(tmp_path):
    package = tmp_path / "fastmeta"
    shutil.copytree(Path(fm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    header = "from fastmeta._kernels.compile import kernel\n"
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
from fastmeta._kernels.summaries import standardise
values = np.random.default_rng(0).normal(size=(50, 100))
print(standardise(values, np.full(50, 100))[1].tobytes().hex())
"""
    alone, after = (
        run(f"import numba, numpy as np\n{first}{script}", None, tmp_path / str(len(first)))
        for first in ("", "numba.njit(lambda x: x**2)(np.ones(2))")
    )
    assert alone == after
