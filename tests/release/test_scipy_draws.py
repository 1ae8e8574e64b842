"""Priors keep their draws across releases and processes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastmeta as fm
from fastmeta._inference.model import factors
from tests.release.cases import Counter, noisy

PRIOR = {("a", "b"): stats.multivariate_normal([0, 1], [[1, 0.5], [0.5, 2]])}


@pytest.mark.parametrize(
    "run",
    [
        lambda model, path: fm.fit(model, [0, 1], n_simulations=600, checkpoint=path),
        lambda model, path: fm.train(model, n_simulations=600, checkpoint=path),
    ],
)
@pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
def test_files_that_know_a_prior_by_scipys_draws_still_open(run, tmp_path, monkeypatch):
    first, second = Counter(noisy), Counter(noisy)
    with monkeypatch.context() as patch:
        patch.setattr(factors, "root_of", lambda law: None)
        older = fm.Model(first, PRIOR, batched=True)
    model = fm.Model(second, PRIOR, batched=True)
    assert not np.allclose(older.sample_prior(2, 0), model.sample_prior(2, 0))
    run(older, tmp_path / "run").save(tmp_path / "result")
    run(model, tmp_path / "run")
    assert second.n_rows < first.n_rows / 2
    assert fm.load(tmp_path / "result", model).names == model.names


def test_a_poisson_binom_reaches_a_worker_unchanged():
    model = fm.Model(noisy, {"k": fm.Vector(stats.poisson_binom([0.1, 0.5, 0.9]), 3)})
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).sample_prior(50, 0), model.sample_prior(50, 0)
    )
