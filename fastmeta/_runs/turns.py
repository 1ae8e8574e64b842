"""Taking turns at a user's code, where two threads in it would abort the process."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

from fastmeta._kernels.machinery.parallel import POOL_LOCK


class InTurns:
    """Work that runs on one thread at a time, if it might enter Numba's workqueue.

    What a function calls cannot be seen, so any ``parallel=True`` function in the process counts.
    """

    def __init__(self, work: Callable[..., Any]) -> None:
        self.work = work

    def __reduce__(self) -> tuple[Any, ...]:
        return InTurns, (self.work,)  # A worker has its own threading layer.

    @functools.cached_property
    def needs_turns(self) -> bool:
        """Decided in the process that does the work."""
        numba.get_num_threads()  # This makes Numba choose its layer.
        return numba.threading_layer() == "workqueue" and any(
            type(each) is CPUDispatcher
            and each.targetoptions.get("parallel")
            and not str(each.py_func.__module__).startswith("fastmeta.")
            for each in gc.get_referrers(CPUDispatcher)
        )

    def __call__(self, task: Any, stop: Any) -> Any:
        """Do one task."""
        if not self.needs_turns:
            return self.work(task, stop)
        with POOL_LOCK:
            return self.work(task, stop)
