"""Check that both sides of each case agree, then time both. No time is asserted."""

import time
import timeit

import pytest

from bench.speed.registry import CASES

ROUNDS = 7
SECONDS_FOR_POOLS_TO_SLEEP = 0.15  # An idle BLAS or OpenMP thread spins, and would slow the next.


@pytest.mark.parametrize("name", CASES)
def test_case(name, benchmark):
    ours, peers, check = CASES[name].build()
    start = time.perf_counter()
    result = ours()
    first_call = time.perf_counter() - start
    for peer in peers.values():
        check(result, peer())
    time.sleep(SECONDS_FOR_POOLS_TO_SLEEP)
    benchmark.pedantic(ours, rounds=ROUNDS)
    if benchmark.disabled:
        return
    seconds = {}
    for label, peer in peers.items():
        time.sleep(SECONDS_FOR_POOLS_TO_SLEEP)
        seconds[label] = min(timeit.repeat(peer, number=1, repeat=ROUNDS))
    work = {key: value for key, value in CASES[name]._asdict().items() if key != "build"}
    benchmark.extra_info.update(work, peers=seconds, first_call=first_call)
