"""Run the speed suite and store its results, or compare one core's ratios with their record."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.report import RESULTS, Report, read, write
from bench.speed.targets import progress
from fastmeta._kernels.machinery.simd import REGISTER_BYTES

ALLOWED_LOSS = 0.3

_ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
SETTINGS = {
    "one": _ONE_THREAD,
    "all": {},
    "avx2": {
        **_ONE_THREAD,
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "FAISS_OPT_LEVEL": "avx2",
        "FAISS_SIMD_LEVEL": "AVX2",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    },
}


def _launcher(setting: str) -> tuple[list[str], dict[str, str]]:
    """Return the start of a command that runs a module, and its environment."""
    slowing = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
    environment = {key: value for key, value in os.environ.items() if key not in slowing}
    # JAX has no setting for its threads, so one core is enforced by affinity.
    python = [*["taskset", "-c", "0"] * (setting != "all"), sys.executable, "-m"]
    return python, environment | SETTINGS[setting]


def run(setting: str) -> dict[str, Any]:
    """Time every case in a new process, from an empty Numba cache."""
    python, environment = _launcher(setting)
    machine = json.loads(subprocess.check_output([*python, "bench.speed.machine"], env=environment))
    # The OpenBLAS inside faiss is too old to know newer processors by itself.
    environment.setdefault("OPENBLAS_CORETYPE", machine["blas_kernel"])
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "times.json"
        command = [
            *python,
            "pytest",
            "-q",
            "bench/speed",
            "--benchmark-quiet",
            f"--benchmark-json={output}",
        ]
        subprocess.run(command, env=environment | {"NUMBA_CACHE_DIR": folder}, check=True)
        cases = json.loads(output.read_text())["benchmarks"]
    return {
        "machine": machine,
        "cases": {case["params"]["name"]: case["extra_info"] for case in cases},
    }


def with_compiling(result: dict[str, Any]) -> dict[str, Any]:
    """Add the first run's compiling to the cases."""
    python, environment = _launcher("one")
    with tempfile.TemporaryDirectory() as cache:
        environment["NUMBA_CACHE_DIR"] = cache
        output = subprocess.check_output([*python, "bench.speed.compiling"], env=environment)
    return result | {"cases": result["cases"] | {"Compiling for the README": json.loads(output)}}


def judge(report: Report, setting: str, result: dict[str, Any]) -> None:
    for name, case in result["cases"].items():
        reached, target = progress(case, result["machine"])
        report.check(f"{setting}: {name}, over {target}", reached, 1)


def baseline_ratios(result: dict[str, Any]) -> dict[str, float]:
    """Divide NumPy's time by ours. Where a case has no NumPy peer, its first one stands in."""
    return {
        name: round(
            case["peers"].get("NumPy", next(iter(case["peers"].values()))) / case["ours"], 2
        )
        for name, case in result["cases"].items()
    }


def check(result: dict[str, Any], records: dict[str, dict[str, float]]) -> Report:
    report, processor = Report(), result["machine"]["processor"]
    for name, ratio in baseline_ratios(result).items():
        if processor not in records:
            sys.exit(f"There is no record for {processor}. Run `make bench-record` on main.")
        # A case that is newer than this processor's record is held to its target.
        record = records[processor].get(name) or result["cases"][name]["target"]
        report.check(name, ratio, (1 - ALLOWED_LOSS) * record)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("actions", nargs="+", choices=[*SETTINGS, "check", "record"])
    actions, report = parser.parse_args().actions, Report()
    if actions == ["check"]:
        check(with_compiling(run("one")), read("records")).finish(keep=False)
    for action in actions:
        if action == "record":
            result = with_compiling(read("speed-one") if "one" in actions else run("one"))
            ratios = {result["machine"]["processor"]: baseline_ratios(result)}
            write("records", read("records") | ratios)
        elif action == "avx2" and REGISTER_BYTES <= 32:  # "one" has measured this.
            (RESULTS / "speed-avx2.json").unlink(missing_ok=True)
        else:
            result = run(action)
            write(f"speed-{action}", result | {"header": report.header()})
            judge(report, action, result)
    report.finish(keep=False)


if __name__ == "__main__":
    main()
