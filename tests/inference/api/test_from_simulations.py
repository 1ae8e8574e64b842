import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastmeta as fm
from tests import models

THETA, DATA = models.simulate(models.normal(), 2_000)
OBSERVED = np.arange(50) % 5


def fit(theta=THETA, data=DATA, **options):
    return fm.from_simulations(
        theta,
        data,
        prior=models.NORMAL_PRIOR,
        statistics=models.mean_and_sd,
        random_state=0,
        **options,
    )


def test_sorted_rows_are_as_good_as_training(normal):
    order = THETA[:, 0].argsort()
    assert_allclose(
        fit(THETA[order], DATA[order]).estimate(OBSERVED).interval(),
        normal.estimate(OBSERVED).interval(),
        atol=0.1,
    )


def test_columns_are_matched_by_name():
    frame = pd.DataFrame({"run": np.arange(2_000), "sigma": THETA[:, 1], "mu": THETA[:, 0]})
    assert models.bits(fit(frame, list(DATA)).estimate(OBSERVED)) == models.bits(
        fit().estimate(OBSERVED)
    )


def test_there_is_no_model_to_simulate():
    for call in fit().assess, lambda: fit().refine(OBSERVED):
        with pytest.raises(ValueError, match="has no model"):
            call()


def test_what_is_left_out_is_reported():
    with pytest.warns(fm.SimulationWarning, match="10 of 2,000"):
        assert fit(data=np.vstack([DATA[:10] * np.nan, DATA[10:]])).n_failed == 10
    with pytest.warns(fm.SimulationWarning, match="break the constraint"):
        assert fit(constraint=lambda theta: theta[0] > 0).n_simulations == (THETA[:, 0] > 0).sum()
    with pytest.warns(fm.SimulationWarning, match="mu in theta do not look like draws"):
        fit(THETA[THETA[:, 0] > 0], DATA[THETA[:, 0] > 0])


@pytest.mark.parametrize(
    ("theta", "data", "message"),
    [
        (THETA[:, ::-1], DATA, "sigma in theta lie outside"),
        (THETA[:, :1], DATA, "shape"),
        (THETA * np.nan, DATA, "finite"),
        (THETA, DATA[:5], "2,000 rows, but data has 5"),
        (THETA[:20], DATA[:20], "Too few"),
        (THETA, DATA * np.nan, "All simulations failed"),
    ],
)
def test_bad_tables(theta, data, message):
    with pytest.raises(ValueError, match=message):
        fit(theta, data)
