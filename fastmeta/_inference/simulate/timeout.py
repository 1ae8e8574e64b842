"""Giving up on a call that runs too long. It is timed where it runs, so no queue counts."""

import copy
import ctypes
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numba
import numpy as np
from numpy.random import Generator

from fastmeta._kernels.simulation.user_loops import is_compiled
from fastmeta._typing import Array


class TimedOut(Exception):
    """The call counts as failed, whatever the model's ``on_error``."""


TIMED_OUT = repr(TimedOut())  # As a block's error.


class Timed:
    """A simulator that runs in a daemon thread, so that a hung call frees its worker.

    ``late`` has the θ of the calls that timed out in this process.
    """

    is_timed = True

    def __init__(self, simulate: Callable[..., Any], seconds: float) -> None:
        self.simulate, self.seconds = simulate, seconds
        self.__wrapped__ = getattr(simulate, "py_func", simulate)  # For its arguments' names.
        self.late: list[Array] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Timed, (self.simulate, self.seconds)

    def __call__(self, theta: Array, rng: Generator, *extra: Any) -> Any:
        """Simulate, or raise `TimedOut`."""
        simulate, outcome = self.simulate, Future[Any]()
        own_rng = copy.deepcopy(rng)  # A hung call may go on drawing.
        arguments = theta.copy(), own_rng, *extra
        if is_compiled(simulate):
            simulate = _without_the_gil(simulate, tuple(map(numba.typeof, arguments)))

        def run() -> None:
            try:
                outcome.set_result(simulate(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

        (thread := threading.Thread(target=run, daemon=True)).start()
        if not wait([outcome], self.seconds).done:
            # This ends a loop in Python, which would otherwise go on taking a core.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            )
            self.late.append(theta.copy())
            raise TimedOut
        rng.bit_generator.state = own_rng.bit_generator.state
        return outcome.result()


@functools.lru_cache(maxsize=8)
def _without_the_gil(simulate: Any, types: tuple[Any, ...]) -> Any:
    """Compile before the clock starts."""
    options = {**simulate.targetoptions, "nogil": True}
    return numba.jit([types], **options)(simulate.py_func)


def describe_timeouts(theta: Array, names: tuple[str, ...], prior_draws: Array) -> str:
    """Count ``(k, p)`` parameters, and give the range of the one that sets them apart most."""
    low, high = theta.min(axis=0), theta.max(axis=0)
    shares = ((low <= prior_draws) & (prior_draws <= high)).mean(axis=0)
    if len(theta) == 1:
        return "1 run timed out, at " + ", ".join(
            f"{x}={y:.3g}" for x, y in zip(names, low, strict=True)
        )
    j = int(np.argmin(shares))
    return (
        f"{len(theta):,} runs timed out, with {names[j]} from {low[j]:.3g} to {high[j]:.3g} "
        f"({shares[j]:.0%} of its prior)"
    )
