"""Compiling a module's kernels in a second process, while this one compiles and simulates the rest.

Numba compiles one function at a time in a process. The other process only fills the cache, so if it
fails, the kernels are compiled here as usual.
"""

import atexit
import contextlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numba

from fastmeta._kernels.machinery.notice import tell_once

_MAX_SECONDS = 300
_processes: dict[str, subprocess.Popen[bytes]] = {}


def compile_ahead(run_kernels: Callable[[], None]) -> None:
    """Start a function of a kernels' module in another process, if there is a core for it."""
    module = run_kernels.__module__
    # Where Python is embedded or frozen, the executable is the application itself.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    has_core = multiprocessing.parent_process() is None and numba.get_num_threads() > 1
    if is_python and has_core and module not in _processes:
        # Python's imports ignore an entry that is not a string, such as a Path.
        folders = [entry for entry in sys.path if isinstance(entry, str)]
        places = {
            "PYTHONPATH": os.pathsep.join(folders),
            "NUMBA_CACHE_DIR": os.fspath(numba.config.CACHE_DIR),
        }
        command = [sys.executable, "-Pc", f"import {module} as own; own.{run_kernels.__name__}()"]
        quiet = subprocess.DEVNULL
        with contextlib.suppress(OSError):
            process = _processes[module] = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, stderr=quiet, env=os.environ | places
            )
            atexit.register(process.wait)
            atexit.register(process.kill)


def wait_for(module: str) -> None:
    """Let the process that compiles a module's kernels finish, if there is one."""
    if (process := _processes.get(module)) and process.poll() is None:
        tell_once(True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_MAX_SECONDS)
