import signal

import matplotlib
import numba
import pytest
from hypothesis import settings

import fastmeta as fm
from tests import models

matplotlib.use("Agg")
# No deadline, since a first call compiles.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def ma2():
    return fm.train(fm.examples.ma2(), n_simulations=10_000, random_state=0)


@pytest.fixture(scope="session")
def normal():
    return fm.train(models.normal(), n_simulations=5_000, random_state=0)


@pytest.fixture
def set_threads():
    """Give a way to set the number of threads until the test ends."""
    before = numba.get_num_threads()

    def set_to(n):
        if n > numba.config.NUMBA_NUM_THREADS:
            pytest.skip(f"It needs {n} threads")
        numba.set_num_threads(n)

    yield set_to
    numba.set_num_threads(before)


@pytest.fixture
def hears_ctrl_c():
    """A shell starts background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)
