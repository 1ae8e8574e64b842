"""Check that both sides of each case agree, then time both. No time is asserted."""

import time
import timeit

import pytest

from bench.speed.registry import CASES

ROUNDS = 7
SWEEPS = 5
SECONDS_PER_TURN = 0.15
SECONDS_FOR_POOLS_TO_SLEEP = 0.15  # An idle BLAS or OpenMP thread spins, and would slow the next.


@pytest.mark.parametrize("name", CASES)
def test_case(name, benchmark):
    ours, peers, check = CASES[name].build()
    start = time.perf_counter()
    result = ours()
    first_call = time.perf_counter() - start
    for peer in peers.values():
        check(result, peer())
    benchmark.pedantic(ours, rounds=ROUNDS)
    if benchmark.disabled:
        return
    # The sides take turns, so that a burst of other load cannot fall on one of them alone.
    sweeps = [[fastest(side) for side in (ours, *peers.values())] for _ in range(SWEEPS)]
    our_time, *their_times = map(min, zip(*sweeps, strict=True))
    work = {key: value for key, value in CASES[name]._asdict().items() if key != "build"}
    seconds = dict(zip(peers, their_times, strict=True))
    benchmark.extra_info.update(work, ours=our_time, peers=seconds, first_call=first_call)


def fastest(side):
    time.sleep(SECONDS_FOR_POOLS_TO_SLEEP)
    times = []
    while sum(times) < SECONDS_PER_TURN or len(times) < 2:
        times.append(timeit.timeit(side, number=1))
    return min(times)
