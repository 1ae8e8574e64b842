import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from fastmeta._inference.campaign.budgets import Total
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.simulate.first_bank import new_bank, probe_for
from fastmeta._inference.simulate.results import FinishedBlock
from fastmeta._runs.seeds import root_seed
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
MODEL, DATA = fm.Model(models.noisy_theta, {"a": (-1, 1), "b": (-1, 1)}), [0.2, -0.3]


def test_a_campaign_is_told_by_hand_with_blocks_in_any_order():
    bank = new_bank(MODEL, DATA, probe_for(MODEL, DATA, 9), None)
    seed, draws = root_seed(0, "test"), MODEL.sample_prior(2000, random_state=0)
    campaign = Loop(
        bank,
        Learning(MODEL, bank, draws, seed),
        Total(1000, 50, 0, False, MODEL.names),
        seed,
        Rounds(bank, (), "local", draws, draws.std(axis=0)),
    )
    rng = np.random.default_rng(0)
    while (theta := campaign.ask()) is not None:
        assert campaign.ask() is theta
        results, data = campaign.bank._blank_results(theta), rng.normal(theta, 0.1)
        results.put(FinishedBlock(9, data[9:], data[9:]))
        with pytest.raises(RuntimeError, match="all the results"):
            campaign.tell(results)
        results.put(FinishedBlock(0, data[:9], data[:9]))
        campaign.tell(results)
    rounds = campaign.estimate()
    assert rounds.results[-1].n_simulated == len(rounds.bank) == 1000
    assert_array_equal(rounds.bank._values(np.arange(1000)), rounds.bank.statistics)
    assert_allclose(rounds.results[-1].posterior.theta.mean(axis=0), DATA, atol=0.03)


def test_rounds_that_only_search_leave_no_history():
    model = fm.Model(models.normal_sample, {"mu": (-500, 500), "sigma": (0.1, 300)})
    data = np.random.default_rng(0).normal(1, 2, 50)
    estimate = fm.fit(model, data, n_simulations=2_000, random_state=0)
    # The search took several rounds of 100, and the first posterior is already close.
    assert 500 < estimate.history[0].n_simulations < estimate.n_simulations == 2_000
    assert_allclose(estimate.history[0].mean, [data.mean(), data.std()], atol=0.3)
