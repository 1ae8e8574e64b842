"""Random streams that depend on a seed and a place in the work, never on who runs it."""

import numbers
import zlib

import numpy as np
from numpy.random import SFC64, Generator, SeedSequence

RandomState = int | np.integer | Generator | None


def root_seed(random_state: RandomState, purpose: str) -> SeedSequence:
    """Turn a user's ``random_state`` into a seed.

    ``purpose`` keeps jobs apart, so that ``assess(random_state=0)`` does not test on the very
    simulations of ``train(random_state=0)``.
    """
    if isinstance(random_state, Generator):
        return child(SeedSequence(random_state.integers(2**63, size=2).tolist()), purpose)
    if random_state is None:
        return child(SeedSequence(), purpose)
    if not isinstance(random_state, numbers.Integral):
        raise TypeError(
            f"random_state must be an int, a numpy.random.Generator or None, not {random_state!r}."
        )
    if random_state < 0:
        raise ValueError(f"random_state must not be negative, but is {random_state}.")
    return child(SeedSequence(int(random_state)), purpose)


def child(seed: SeedSequence, *place: int | str) -> SeedSequence:
    """Derive the independent seed of a named or numbered part of the work."""
    key = (zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in place)
    return SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def stream(seed: SeedSequence, *place: int | str) -> Generator:
    """Open the generator of a part of the work."""
    return Generator(SFC64(child(seed, *place)))
