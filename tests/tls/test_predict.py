import csv
import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmeta import tls
from tests.tls import naive

HERE = Path(__file__).parent
REFERENCE = json.loads((HERE / "reference.json").read_text())
GAUSSIAN = list(csv.DictReader((HERE / "gaussian.csv").read_text().splitlines()))
SAMPLES = naive.density_grid(500)
PAPER = {"n_neurons": 20, "target_error": 0.01, "domain": (0, 1), "random_state": 0}


def predict(samples=SAMPLES, **options):
    return tls.predict(samples, **{**PAPER, "sizes": [0, 10], "n_nets": 300, **options})


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_fixed_nets_match_exact_integration(case):
    result = tls.predict(
        naive.density_grid(200_000),
        prior=[REFERENCE["nets"][case["net"]]] * 11,
        target_error=case["target_error"],
        error=case["error"],
        sizes=[0],
        n_uniform=None,
        domain=(0, 1),
    )
    for name in ("beta", "z", "g"):
        assert_allclose(getattr(result, name), case[name], rtol=1e-6)
    if case["error"] == "absolute":
        assert_allclose(result.expected_error, case["true_absolute_error"], rtol=1e-6)


@pytest.mark.parametrize("method", ["annealed", "quenched"])
@pytest.mark.parametrize("target", [0.25, 0.05])
def test_the_gaussian_example_in_closed_form_and_by_monte_carlo(method, target):
    rows = [row for row in GAUSSIAN if float(row["target_error"]) == target]
    sizes, expected = [int(r["m"]) for r in rows], [float(r[f"{method}_app"]) for r in rows]
    common = {"target_error": target, "method": method}
    closed = tls.gaussian_app(
        sizes, mean=0.3, variance=0.25, prior_mean=-0.5, prior_variance=1, **common
    )
    assert_allclose(closed, expected, rtol=1e-12)
    result = predict(
        stats.norm(0.3, 0.5).ppf((np.arange(500) + 0.5) / 500),
        n_neurons=1,
        prior=stats.norm(-0.5, 1),
        error="squared",
        domain=(-12, 12),
        sizes=sizes[2:4],
        n_nets=50_000 if method == "annealed" else 4_000,
        beta="per-net" if method == "annealed" else 1 / (2 * target),
        **common,
    )
    assert_allclose(result.app, expected[2:4], rtol=0.01)


@pytest.mark.filterwarnings("ignore::fastmeta.tls.SmallSampleWarning")
@pytest.mark.parametrize(("target", "paper"), [(0.01, [0.017, 0.019]), (0.02, [0.021, 0.023])])
def test_small_samples_give_the_papers_probable_errors(target, paper):
    options = {"target_error": target, "sizes": [40, 20], "n_nets": 1000, "n_uniform": 300}
    draws = np.random.default_rng(0).random((50, 100)) ** 2
    errors = [predict(x, random_state=i, **options).probable_error for i, x in enumerate(draws)]
    assert_allclose(np.mean(errors, axis=0), paper, atol=0.001)


def test_exact_integrals_give_the_known_app_and_warn_of_a_low_ess():
    with pytest.warns(tls.SmallSampleWarning, match="from size 1,000,000"):
        result = predict(n_nets=100_000, n_uniform=None, sizes=[20, 10**6])
    assert_allclose(result.app, [1.187, result.g.max()], atol=0.01)


@pytest.mark.filterwarnings("ignore::fastmeta.tls.UnreachedTargetWarning")
@pytest.mark.parametrize(("size", "target"), [(20, 0.01), (40, 0.02)])
def test_the_quenched_error_predicts_training_and_the_annealed_one_does_not(size, target):
    trials = tls.train_trials(SAMPLES, **{**PAPER, "target_error": target}, size=size)
    measured = trials.error[trials.reached].mean()
    quenched = predict(method="quenched", sizes=[size], target_error=target)
    annealed = predict(sizes=[size], target_error=target, n_nets=50_000)
    assert_allclose(quenched.expected_error, measured, rtol=0.05)
    assert annealed.expected_error[0] > 1.1 * measured


def test_reweighted_draws_agree_with_chains():
    options = {"n_neurons": 3, "target_error": 0.1, "sizes": [6], "method": "quenched"}
    chains = predict(n_nets=1_000, **options)
    draws = predict(prior=lambda rng: rng.random(3), n_nets=2_000, n_sets=1_000, **options)
    assert_allclose([draws.expected_error, draws.app], [chains.expected_error, chains.app], 0.03)


def test_the_fused_kernel_follows_the_equations_in_three_dimensions():
    rng = np.random.default_rng(0)
    samples, nets, box = rng.random((70, 3)), rng.random((200, 4, 3)), (0, [1, 2, 3])
    options = {"prior": nets, "n_neurons": 4, "n_nets": None, "sizes": [3], "domain": box}
    result = predict(samples, target_error=0.6, n_uniform=50_000, **options)
    table = naive.error_table(nets, samples, False)
    uniform = tls.error_table(nets, rng.random((50_000, 3)) * box[1])
    z = 6 * np.exp(-result.beta[:, None] * uniform).mean(axis=1)
    g = np.exp(-result.beta[:, None] * table).mean(axis=1) / result.z
    assert_allclose([result.beta, result.z], [tls.solve_beta(uniform, 0.6), z], rtol=0.07)
    assert_allclose(result.g, g, rtol=1e-10)
    assert_allclose(result.app, (g**4).sum() / (g**3).sum())
    assert_allclose(result.ess, (g**3).sum() ** 2 / (g**6).sum())
    assert_allclose(result.expected_error, np.average(table.mean(axis=1), weights=g**3))
    assert np.isnan(result.probable_error).all()


def test_solve_beta_per_net_and_pooled():
    table = np.array([[0, 1, 2.0], [0, 0.1, 0.8], [1, 2, 3], [0.7, 0.7, 0.7]])
    betas = tls.solve_beta(table, 0.7)
    assert_allclose(betas, [naive.solve_beta(row, 0.7) for row in table])
    assert betas[0] > 0 > betas[1]
    (pooled,) = set(tls.solve_beta(table, 0.7, pooled=True))
    assert_allclose(np.mean([naive.model_error(row, pooled) for row in table]), 0.7)
    assert np.isnan(tls.solve_beta(table, 9, pooled=True)).all()


def test_a_pooled_beta_meets_the_target_on_average():
    nets = np.random.default_rng(0).random((300, 20))
    (beta,) = set(predict(prior=nets, beta="pooled").beta)
    table = tls.error_table(nets, np.linspace(0, 1, 20_001))
    assert_allclose(np.mean([naive.model_error(row, beta) for row in table]), 0.01, rtol=1e-3)


def test_a_histogram_of_g_approaches_the_moments():
    exact, fine, coarse = (predict(n_bins=n_bins) for n_bins in (None, 200, 2))
    assert_allclose([fine.app, fine.ess], [exact.app, exact.ess], rtol=1e-3)
    assert coarse.app[1] < 0.99 * exact.app[1]


@pytest.mark.filterwarnings("ignore::fastmeta.tls.SmallSampleWarning")
def test_saturation_is_the_first_size_near_the_plateau():
    point = predict().saturation(0.05)
    around = predict(sizes=[point.size - 1, point.size])
    assert around.app[0] < 0.95 * around.g.max() <= around.app[1]
    assert point.passes_check
    assert not predict(naive.density_grid(10)).saturation(1e-4).passes_check


def test_named_priors_have_their_densities():
    def mean_weight(prior, seed=0):  # A lone neuron's error at x = 2 is its weight less 2.
        options = {"n_neurons": 1, "n_nets": 20_000, "sizes": [0], "domain": (2, 3)}
        return predict([2.0], prior=prior, random_state=seed, **options).expected_error[0]

    assert_allclose([mean_weight("uniform"), mean_weight("skewed")], [1 / 2, 2 / 3], atol=0.01)
    assert np.std([mean_weight("piecewise", seed) for seed in range(8)]) > 0.02


def residual(row, line):
    return (row[1] - line[0] - line[1] * row[0]) ** 2


def random_line(rng):
    return rng.normal(0.0, 0.5, 2)


@pytest.mark.parametrize("method", ["annealed", "quenched"])
def test_a_supervised_model_learns_alike_compiled_or_not(method):
    x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 60))
    options = {"n_neurons": None, "domain": ([-1, -3], [1, 3]), "n_uniform": 100, "n_sets": 10}
    options |= {"target_error": 0.1, "sizes": [0, 3], "method": method, "beta": 5}
    rows = np.column_stack([x, 0.5 * x + 0.4 * noise])
    plain = predict(rows, error=residual, prior=random_line, **options)
    fast = predict(rows, error=njit(residual), prior=njit(random_line), **options)
    assert_allclose([fast.app, fast.expected_error], [plain.app, plain.expected_error])
    assert fast.expected_error[1] < 0.5 * fast.expected_error[0]


def test_a_users_error_can_restate_the_built_in_one_and_may_raise():
    @njit
    def nearest(x, omega):
        if x[0] > 1:
            raise KeyError("too far")
        return np.abs(omega - x[0]).min()

    options = {"prior": np.random.default_rng(0).random((300, 20)), "n_uniform": 200}
    assert_allclose(predict(error=nearest, **options).g, predict(**options).g, rtol=1e-9)
    with pytest.raises(KeyError, match="too far"):
        predict(error=nearest, domain=(0, 2), **options)


def test_negative_betas_work_and_nets_with_no_root_are_counted():
    assert 0.8 < (predict(target_error=0.03, n_nets=2_000).beta < 0).mean() < 0.93
    with pytest.warns(tls.UnreachedTargetWarning, match="of 300 nets"):
        result = predict(target_error=0.09, sizes=[0])
    assert result.n_dropped[0] == np.isnan(result.beta).sum() > 30
    assert_allclose(result.app, np.nanmean(result.g))


@pytest.mark.parametrize("convert", [list, pd.Series, np.float32, np.uint8, lambda x: x[::-1]])
def test_any_container_gives_the_same_result(convert):
    values = np.arange(100.0)
    values.setflags(write=False)
    options = {"domain": None, "target_error": 1}
    assert_allclose(predict(convert(values), **options).g, predict(values, **options).g, 1e-12)


def test_an_offset_changes_nothing():
    assert_allclose(predict(SAMPLES + 1e6, domain=(1e6, 1e6 + 1)).app, predict().app, rtol=1e-6)


def test_thousands_of_columns_keep_a_finite_log_app():
    samples = 10 * np.random.default_rng(0).random((30, 2_000))
    result = predict(samples, n_neurons=2, domain=(0, 10), target_error=181, n_nets=40, sizes=[0])
    assert_allclose(result.log_app, -2_000 * np.log(10), atol=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_error": 2}, "No net can reach"),
        ({"target_error": 2, "beta": "pooled"}, "No pooled β"),
        ({"target_error": 2, "method": "quenched", "sizes": [5], "n_nets": 20}, "No net can"),
        ({"target_error": 0}, "target_error must be a positive"),
        ({"samples": [0.1, np.nan]}, "samples must be finite"),
        ({"samples": [[0, 1], [1, 1]], "domain": None}, "constant in column 1"),
        ({"samples": [[0, 1], [1, 0]], "n_uniform": None}, "one dimension"),
        ({"domain": (0.5, 1)}, "outside the domain"),
        ({"domain": (1, 0)}, "low < high"),
        ({"domain": 1}, r"\(low, high\)"),
        ({"sizes": [2.5]}, "whole number"),
        ({"n_nets": 10**10}, "the limit is"),
        ({"n_neurons": None}, "n_neurons is needed"),
        ({"prior": stats.norm()}, "inside the domain"),
        ({"prior": np.zeros((300, 5))}, "have 5 neurons"),
        ({"prior": np.zeros((5, 20))}, "only 5 nets"),
        ({"error": lambda x, omega: omega}, "one number"),
        ({"error": lambda x, omega: np.nan}, "must be finite"),
        ({"method": "quenched", "n_bins": 5}, "belong to"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        predict(**options)


def test_a_prediction_shows_pickles_and_plots():
    result = predict(sizes=[10, 0])
    assert f"{result.app[0]:.4g}" in repr(pickle.loads(pickle.dumps(result)))
    assert "<th>ESS</th>" in result._repr_html_()
    figure, axes = plt.subplots(1, 2)
    assert list(result.plot(axes)) == list(axes)
    assert_array_equal(axes[1].lines[0].get_ydata(), result.ess[::-1])
    plt.close(figure)
