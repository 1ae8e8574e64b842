import matplotlib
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
