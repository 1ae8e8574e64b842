import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmeta as fm
from tests import models
from tests.release.cases import Counter

PRIOR = {"a": stats.norm(0, 1), "b": stats.norm(1, 2)}
MIX = np.array([[1.0, 1.0], [0.0, 0.5]])
DATA = np.array([1.5, 0.4])


def simulate(theta, rng):
    return rng.normal(theta @ MIX.T, 0.2)


def exact(data=DATA, means=(0, 1), sds=(1, 2)):
    covariance = np.linalg.inv(MIX.T @ MIX / 0.04 + np.diag(1 / np.square(sds)))
    mean = covariance @ (MIX.T @ data / 0.04 + np.divide(means, np.square(sds)))
    return stats.multivariate_normal(mean, covariance)


def assert_exact(estimate, law):
    sd = np.sqrt(law.cov.diagonal())
    assert_allclose((estimate.mean - law.mean) / sd, 0, atol=0.2)
    assert_allclose(estimate.sd, sd, rtol=0.12)


def fit(function=simulate, data=DATA, prior=PRIOR, n=1_000, model=(), **options):
    model = fm.Model(function, prior, **dict(model))
    return fm.fit(model, data, n_simulations=n, **{"random_state": 0, **options})


@pytest.fixture(scope="module")
def estimate():
    return fit(n=2_000)


def test_the_joint_posterior(estimate):
    law, draws = exact(), estimate.sample(30_000, 0)
    assert_exact(estimate, law)
    assert estimate.converged is True
    correlation = law.cov[0, 1] / np.sqrt(law.cov.diagonal().prod())
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(correlation, abs=0.03)
    assert_allclose(estimate.interval(), np.quantile(draws, [0.05, 0.95], axis=0).T, atol=0.03)
    assert len(np.unique(draws[:, 0])) == len(draws)
    assert [estimate.sample(n).shape for n in (0, 1)] == [(0, 2), (1, 2)]


def test_the_density_and_its_mode(estimate):
    law, points = exact(), exact().rvs((20, 10), random_state=0)
    assert np.abs(estimate.log_prob(points) - law.logpdf(points)).mean() < 0.1
    alone = [estimate.log_prob(point.tolist()) for point in points[0]]
    # BLAS may round one row differently from the same row in a batch.
    assert_allclose(alone, estimate.log_prob(points)[0], rtol=0, atol=1e-12)
    assert_allclose(estimate.mode(), law.mean, atol=0.06)
    assert estimate.log_prob(estimate.mode()) >= estimate.log_prob(estimate.sample(999, 0)).max()
    with pytest.raises(ValueError, match=r"shape \(..., 2\)"):
        estimate.log_prob([1, 2, 3])


def test_the_density_sums_to_one_over_the_support():
    prior, options = {"a": stats.poisson(1), "b": (0, 1)}, {"constraint": lambda t: t[1] < 0.8}
    estimate = fit(prior=prior, model=options)
    grid = np.stack(np.meshgrid(np.arange(6), np.arange(0.001, 1, 0.002)), axis=-1)
    assert np.exp(estimate.log_prob(grid)).sum() * 0.002 == pytest.approx(1, abs=0.02)
    off = [[0.5, 0.5], [-1, 0.5], [1, 0.9], [1, np.inf]]
    assert estimate.log_prob(off).tolist() == [-np.inf] * 4


@pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning", "ignore:.*gave NaN")
@pytest.mark.filterwarnings("ignore:.*has no noise")
@pytest.mark.parametrize("n", [100, 777])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "function", [simulate, lambda t, rng: t, lambda t, rng: np.where(t[..., :1] < 0, np.nan, t)]
)
def test_the_budget_is_hard(function, batched, n, tmp_path):
    counter = Counter(function)
    found = fit(counter, n=n, model={"batched": batched}, checkpoint=tmp_path / "run")
    assert counter.n_rows == found.n_simulations == n
    assert n - 10 < len(found.simulations) < n


def train_on_50_values(n):
    return fm.train(models.normal(statistics="raw"), n_simulations=n)


def test_too_small_a_budget_is_refused_at_once():
    with pytest.raises(ValueError, match="n_simulations is 99, and 2 parameters need at least 100"):
        fit(counter := Counter(simulate), n=99)
    for run, least in (lambda n: fit(n=n), 100), (train_on_50_values, 153):
        for n in -1, 0, 1, least - 1:
            with pytest.raises(ValueError, match=f"at least {least}\\."):
                run(n)
    with pytest.raises(ValueError, match="GB"):
        fit(n=10**12)
    assert counter.n_rows == 0


@pytest.mark.parametrize("n", [0, 500])
def test_simulations_serve_other_data_and_another_prior(estimate, n):
    prior, data = {"b": stats.norm(0.5, 0.5), "a": stats.norm(0, 1)}, np.array([1.3, 0.5])
    counter = Counter(lambda theta, rng: simulate(theta[::-1], rng))
    found = fit(counter, data, prior, n, simulations=estimate.simulations)
    law = exact(data, (0, 0.5), (1, 0.5))
    assert_exact(found, stats.multivariate_normal(law.mean[::-1], law.cov[::-1, ::-1]))
    assert counter.n_rows == found.n_simulations == n
    assert len(found.simulations) == len(estimate.simulations) + max(n - 1, 0)


def test_a_table_from_any_law_is_used():
    rng = np.random.default_rng(0)
    theta = rng.uniform([-1, -1], [3, 2.5], (2_000, 2))
    table = pd.DataFrame(theta, columns=["a", "b"])[["b", "a"]]
    pair = table, simulate(theta, rng)
    with pytest.warns(fm.ConvergenceWarning, match="leave out part of the prior"):
        assert_exact(fit(n=0, simulations=pair), exact())
    assert_exact(fit(n=300, simulations=pair), exact())


def test_simulations_of_a_changed_simulator_are_noticed(estimate):
    with pytest.warns(UserWarning) as caught:
        fit(lambda theta, rng: simulate(theta, rng) + 1, n=100, simulations=estimate.simulations)
    assert "its simulator has changed" in str(caught[0].message)


def test_a_table_that_misses_the_posterior_says_so_or_is_mended():
    rng = np.random.default_rng(0)
    theta = rng.normal([-2, 4], 0.1, (500, 2))
    pair = theta, simulate(theta, rng)
    with pytest.warns(UserWarning) as caught:
        assert fit(n=0, simulations=pair).converged is False
    assert fm.ConvergenceWarning in [each.category for each in caught]
    assert_exact(fit(simulations=pair), exact())


def test_unsuitable_simulations_are_refused(estimate):
    bank = estimate.simulations
    for options, message in [
        ({"simulations": 3}, "pair"),
        ({"simulations": (np.zeros((5, 2)), np.zeros((4, 2)))}, "5 rows of theta, but 4"),
        ({"simulations": bank, "prior": {"a": (0, 1), "c": (0, 1)}}, "but the model has"),
        ({"simulations": bank, "model": {"statistics": np.cumsum}}, "functions of your own"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fit(**options)


def test_a_model_that_cannot_make_the_data_warns():
    def ring(theta, rng):
        return rng.normal([np.cos(theta[0]), np.sin(theta[0])], 0.05)

    for function, data, prior in [
        (ring, [0, 0], {"a": (0, 6.3)}),
        (simulate, [9, 9], dict.fromkeys("ab", (0, 1))),
        (lambda t, rng: rng.normal(t[0], 1, 60), np.arange(60) % 2, {"a": (-3, 3)}),
    ]:
        with pytest.warns(UserWarning) as caught:
            assert fit(function, data, prior).fit_p_value < 0.01
        assert fm.MisfitWarning in [each.category for each in caught]


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, estimate):
    with pytest.raises(KeyboardInterrupt):
        fit(first := Counter(simulate, 1_100), n=2_000, checkpoint=tmp_path / "run")
    with ThreadPoolExecutor(2) as pool:
        found = fit(
            second := Counter(simulate), n=2_000, checkpoint=tmp_path / "run", executor=pool
        )
    assert models.bits(found) == models.bits(estimate)
    assert first.n_rows + second.n_rows < 2_000 + 10  # The probe, and an unfinished block.
    for change in {"data": DATA + 1}, {"function": lambda t, rng: rng.normal(t)}, {"n": 500}:
        with pytest.raises(ValueError, match="from another run"):
            fit(**{"n": 2_000, **change}, checkpoint=tmp_path / "run")


def test_an_estimate_is_saved_whole(tmp_path, estimate):
    quick = estimate.estimator
    refined = quick.refine(DATA, n_rounds=2, n_simulations=300, random_state=0)
    linear = fm.train(quick.model, n_simulations=300, method="linear", random_state=0)
    iterated = linear.refine(DATA, radius=0.1, n_rounds=2, n_simulations=100, random_state=0)
    for each in estimate, estimate.history[1], refined, iterated, quick.estimate_many([DATA] * 3):
        each.save(tmp_path / "first")
        fm.load(tmp_path / "first", quick.model).save(tmp_path / "second")
        assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
        for copy in fm.load(tmp_path / "second"), pickle.loads(pickle.dumps(each)):
            assert (models.bits(copy), str(copy)) == (models.bits(each), str(each))
            assert list(map(str, copy.history)) == list(map(str, each.history))
            assert copy.n_simulations == each.n_simulations
    estimate.save(tmp_path / "first")
    loaded = fm.load(tmp_path / "first")
    assert loaded.log_prob(DATA) == estimate.log_prob(DATA)
    assert_array_equal(loaded.simulations.statistics, estimate.simulations.statistics)
    assert models.bits(loaded.estimator.estimate(DATA)) == models.bits(quick.estimate(DATA))
    assert_exact(fit(n=0, simulations=loaded.simulations), exact())


def test_the_plots(estimate):
    assert [len(axes) for axes in (estimate.plot(), estimate.plot_fit(DATA))] == [2, 1]
    means = estimate.plot_history()[0].lines[0].get_ydata()
    assert_array_equal(means, [each.mean[0] for each in estimate.history])
    plt.close("all")


def test_the_statistics_are_chosen_within_the_budget():
    data = np.random.default_rng(0).uniform(0, 3, 80)
    found = fit(lambda t, rng: rng.uniform(0, t[0], 80), data, {"top": (1, 10)}, 3_000)
    assert found.estimator.statistics != "raw"
    assert found.mean[0] == pytest.approx(data.max() * 79 / 78, abs=0.02)
    assert found.sd[0] == pytest.approx(data.max() / 79, rel=0.3)


@pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
def test_more_statistics_than_simulations_give_no_false_certainty():
    def simulate(theta, rng):
        return rng.normal(np.linspace(0, 1, 150) * theta[0] + theta[1], 3)

    found = fit(
        simulate, simulate([0, 1], np.random.default_rng(0)), n=120, model={"statistics": "raw"}
    )
    assert np.all(found.sd > 0.25)


@pytest.mark.parametrize("heads", [3, 22, 30])
def test_discrete_data_give_no_false_certainty(heads):
    found = fit(
        lambda t, rng: rng.random(30) < t[0], np.arange(30) * 7 % 30 < heads, {"a": (0, 1)}, 2_000
    )
    law = stats.beta(1 + heads, 31 - heads)
    assert found.mean[0] == pytest.approx(law.mean(), abs=0.25 * law.std())
    assert found.sd[0] == pytest.approx(law.std(), rel=0.2)
