"""Noticing a vectorised simulator that gives every row of a batch the same random draw."""

import collections
import copy
import sys
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from fastmeta._base.containers import as_array
from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.data.finding import keyed
from fastmeta._inference.simulate.call import Call
from fastmeta._runs.checkpoints import SavedRun

# A second row clears nearly every model. Only a suspect pays for more, which rule out chance.
_BATCH_SIZES = 2, 16
_MOST_ROWS = 1 + sum(_BATCH_SIZES)
_LEAST_SEED = 10_000  # An integer this large is taken for a seed, and not for a value of the data.
_NOT_DRAWS = "bit_generator", "spawn", "bytes", "counts", "base"  # Attributes of `_Counting`.


def warn_if_noise_is_shared(call: Call, saved: SavedRun, budget: int) -> int:
    """Repeat a call of one row with more rows, and return how many data sets that simulated.

    A run that resumes has the verdict in its notes.
    """
    if call.model.batched and not saved.has_begun and budget >= _MOST_ROWS:
        saved.notes["shared noise"] = _search(call)
    n_simulated, place = saved.notes.get("shared noise", (0, None))
    if place is not None:
        warn(
            f"With batched=True, the simulator draws as many random numbers{place} for "
            f"{_BATCH_SIZES[-1]} rows of theta as for one. The rows of a batch then share their "
            "noise, and the intervals will be wrong. Give each draw the batch's axis, as in "
            "rng.normal(size=(len(theta), k)).",
            SimulationWarning,
        )
    return int(n_simulated)


def _search(call: Call) -> tuple[int, str | None]:
    """Return the number of data sets simulated, and where a shared draw is, if there is one."""
    n_simulated = 1
    try:
        suspects = _draws(call, 1)
        for n in _BATCH_SIZES:
            n_simulated += n
            suspects &= _draws(call, n)
            if not suspects:
                return n_simulated, None
    except Exception:  # The run itself reports a simulator that fails.
        return n_simulated, None
    return n_simulated, min(str(site[0]) for site, _ in suspects)


def _draws(call: Call, n: int) -> set[tuple[tuple[Any, ...], Any]]:
    """List each place that draws, with how much it draws for ``n`` copies of θ."""
    rng = _Counting(copy.deepcopy(call.rng.bit_generator))
    rng.base = sys._getframe()
    result = replace(call, theta=call.theta.repeat(n, axis=0)).using(rng)
    found = {(site, count) for site, count in rng.counts.items() if count}
    state = str(rng.bit_generator.state)
    if state != str(call.rng.bit_generator.state) and not found and _alike(result):
        return {(("",), state)}  # Compiled code goes uncounted, but shows in the generator's state.
    return found


def _alike(result: Any) -> bool:
    arrays = map(as_array, keyed(result, "The simulator's output").values())
    return all((rows == rows[0]).all() for rows in arrays)


class _Counting(np.random.Generator):
    """A generator that counts the values drawn at each place in the code."""

    def __init__(self, bits: Any) -> None:
        super().__init__(bits)
        self.counts: collections.Counter[tuple[Any, ...]] = collections.Counter()
        self.base: FrameType | None = None

    def __getattribute__(self, name: str) -> Any:
        method = super().__getattribute__(name)
        if name.startswith("_") or name in _NOT_DRAWS:
            return method

        def counted(*arguments: Any, **options: Any) -> Any:
            drawn = method(*arguments, **options)
            # One large integer seeds another generator, which may well serve every row.
            if name != "integers" or np.max(np.abs(drawn), initial=0) < _LEAST_SEED:
                self.counts[_site(self.base)] += np.size(arguments[0] if drawn is None else drawn)
            return drawn

        return counted


def _site(base: FrameType | None) -> tuple[Any, ...]:
    """Identify the calls that led to a draw. The first item names the simulator's own line."""
    frames, frame = [], sys._getframe(2)
    while frame.f_back and frame.f_back is not base:
        frames.append(frame)
        frame = frame.f_back
    place = f" at line {frames[-1].f_lineno} of {frames[-1].f_code.co_name}" if frames else ""
    return place, *((frame.f_code, frame.f_lasti) for frame in frames)
