"""Refusing forked workers for code that GNU OpenMP would kill there."""

import inspect
import sys
from collections.abc import Iterable
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

CURE = (
    "A parallel=True function cannot run in a forked process, since GNU OpenMP kills it. Pass "
    'mp_context=multiprocessing.get_context("spawn") to the pool, or remove parallel=True.'
)


def forks_with_openmp(executor: Any) -> bool:
    """Tell whether an executor's workers would inherit Numba's OpenMP threads."""
    context = getattr(executor, "_mp_context", None)
    if context is None or context.get_start_method() != "fork" or sys.platform != "linux":
        return False
    numba.get_num_threads()  # This makes Numba choose its layer.
    return bool(numba.threading_layer() == "omp")


def require_safe_to_fork(executor: Any, functions: Iterable[Any]) -> None:
    """Raise if one of a user's functions would kill the workers that are yet to be forked."""
    # Workers that are there already may have been forked before the threads began.
    if forks_with_openmp(executor) and not getattr(executor, "_processes", None):
        for function in _reachable_from(functions):
            if isinstance(function, CPUDispatcher) and function.targetoptions.get("parallel"):
                raise ValueError(f"The executor forks, and cannot run {function.__name__}. {CURE}")


def _reachable_from(functions: Iterable[Any]) -> Iterable[Any]:
    """List functions, and those that they name as a global, in a closure or in a module."""
    found: dict[int, Any] = {}
    waiting = list(functions)
    while waiting:
        if id(each := waiting.pop()) in found or not callable(each):
            continue
        if str(getattr(each, "__module__", "")).startswith("fastmeta."):
            continue
        found[id(each)] = each
        if inspect.isfunction(code := getattr(each, "py_func", each)):
            names = code.__code__.co_names
            named = [code.__globals__.get(name) for name in names]
            for cell in code.__closure__ or ():
                named += [cell.cell_contents] if cell != type(cell)() else []
            modules = filter(inspect.ismodule, named)
            waiting += [*named, *(vars(own).get(name) for own in modules for name in names)]
    return found.values()
