"""Raw trials, series, regressions and grids under wide priors, against their true likelihoods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import fastmeta as fm
from fastmeta._inference.density.values.encoding import Channel
from tests import models

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastmeta.ConvergenceWarning", "ignore::fastmeta.MultimodalWarning"
)


def fit(simulate, box, truth, n):
    data = simulate(np.array(truth, float), np.random.default_rng(0))
    return fm.fit(fm.Model(simulate, box), data, n_simulations=n, random_state=0), data


def assert_right(estimate, box, log_likelihood):
    """Weigh a wide law around the estimate by the true likelihood, which takes a column per θ."""
    draws, (low, high) = estimate.sample(4_000, 0), np.transpose(list(box.values()))
    law = stats.multivariate_t(draws.mean(axis=0), 2 * np.cov(draws.T), df=5, seed=0)
    points = law.rvs(20_000)
    points = points[((low < points) & (points < high)).all(axis=1)]
    weights = special.softmax(log_likelihood(*points.T[..., None]) - law.logpdf(points))
    assert 1 / (weights @ weights) > 1_000
    levels = [0.16, 0.5, 0.84]
    exact = np.quantile(points, levels, axis=0, weights=weights, method="inverted_cdf")
    found = np.quantile(draws, levels, axis=0)
    assert np.max(np.abs(found[1] - exact[1]) / (exact[2] - exact[0]) * 2) < 0.35
    assert np.max(np.abs(np.log((found[2] - found[0]) / (exact[2] - exact[0])))) < np.log(1.3)


def normal(residuals, sd):
    return -(np.square(residuals / sd) / 2 + np.log(sd)).sum(axis=1)


def test_five_cauchy_values_keep_both_modes():
    model = fm.Model(lambda theta, rng: theta + rng.standard_cauchy(5), {"centre": (-10, 10)})
    draws = fm.fit(model, [-4, -4.3, 4, 4.5, 300], random_state=0).sample(8_000, 0)[:, 0]
    assert draws.mean() == pytest.approx(0.08, abs=0.35 * 3.9)
    assert draws.std() == pytest.approx(3.9, rel=0.1)
    assert np.mean(np.abs(draws) < 2) < 0.2  # One broad mode would put 0.4 there.


def test_a_table_of_37_columns():
    box = {"mean": (-5, 5), "sigma": (0.1, 5)}
    estimate, data = fit(lambda t, rng: rng.normal(*t, (50, 37)), box, (1, 2), 1_500)
    sds = data.std() / np.sqrt([data.size, 2 * data.size])
    assert_allclose((estimate.mean - [data.mean(), data.std()]) / sds, 0, atol=0.35)
    assert_allclose(estimate.sd, sds, rtol=0.2)


def test_response_times_whose_sign_is_the_choice():
    def simulate(theta, rng):
        delay, drift, share = theta
        return (delay + rng.wald(1 / drift, 1, 100)) * np.where(rng.random(100) < share, 1, -1)

    def log_likelihood(delay, drift, share):
        times = np.maximum(np.abs(data) - delay, 1e-9)
        passages = -np.square(1 - drift * times) / (2 * times) - 1.5 * np.log(times)
        return (passages + np.log(np.where(data > 0, share, 1 - share))).sum(axis=1)

    box = {"delay": (0.1, 1.5), "drift": (0.5, 4), "share": (0.1, 0.9)}
    estimate, data = fit(simulate, box, (0.5, 2, 0.7), 10_000)
    assert_right(estimate, box, log_likelihood)


def test_a_sharp_bound_that_follows_a_regression():
    sizes = np.random.default_rng(1).uniform(-1, 1, 40)

    def log_likelihood(level, slope):
        shortfalls = level + slope * sizes - data
        return np.where(shortfalls >= 0, -2 * shortfalls, -np.inf).sum(axis=1)

    box = {"level": (-5, 5), "slope": (-5, 5)}
    estimate, data = fit(
        lambda t, rng: t[0] + t[1] * sizes - rng.exponential(0.5, 40), box, (1, 0.7), 6_000
    )
    assert_right(estimate, box, log_likelihood)


def test_three_conditions_as_inputs_each_with_its_drift():
    def simulate(theta, rng, conditions):
        return 0.3 + rng.wald(theta[3] / theta[conditions.astype(int)], theta[3] ** 2)

    def log_likelihood(*theta):
        drifts, bound = np.hstack(theta[:3])[:, conditions.astype(int)], theta[3]
        return (np.log(bound) - np.square(bound - drifts * (times - 0.3)) / (2 * times - 0.6)).sum(
            1
        )

    def inputs(rng, n):
        return rng.integers(3, size=n).astype(float)

    box = dict.fromkeys(["hard", "medium", "easy"], (0.2, 6)) | {"bound": (0.5, 2.5)}
    rng = np.random.default_rng(0)
    times = simulate(np.array([1, 2, 3, 1.2]), rng, conditions := inputs(rng, 90))
    model = fm.Model(simulate, box, inputs=inputs, size=90)
    estimate = fm.fit(model, (conditions, times), n_simulations=6_000, random_state=0)
    assert_right(estimate, box, log_likelihood)


def test_a_value_that_repeats_has_its_interval_to_itself():
    rng = np.random.default_rng(0)
    times = np.minimum(rng.exponential(4, (200, 30)), 5)
    channel = Channel.fit(np.arange(30), times, times[0], np.ones((200, 1)) / 200**0.5, rng)
    centres, widths = channel.read(times)
    assert centres[times < 5].max() <= (centres - widths / 2)[times == 5].min()


def test_sales_that_are_nearly_all_zero():
    def simulate(theta, rng):
        buys, spent = rng.random((2_000, 2)) < theta[:2], np.zeros((2_000, 2))
        spent[buys] = rng.lognormal(theta[2:][np.nonzero(buys)[1]])
        return spent

    def log_likelihood(*theta):
        total = 0
        for spent, chance, level in zip(data.T, theta[:2], theta[2:], strict=True):
            logs = np.log(spent[spent > 0])
            total += stats.binom.logpmf(len(logs), 2_000, chance[:, 0]) + normal(logs - level, 1)
        return total

    box = dict.fromkeys("ab", (0.001, 0.2)) | dict.fromkeys(["level_a", "level_b"], (0, 7))
    estimate, data = fit(simulate, box, (0.028, 0.032, 3.5, 3.7), 2_500)
    assert_right(estimate, box, log_likelihood)


def test_a_rate_that_changes_at_an_unknown_time():
    def rates(change, before, after):
        return np.where(np.arange(60) < change, before, after)

    box = {"change": (0, 60), "before": (0.1, 20), "after": (0.1, 20)}
    estimate, data = fit(lambda t, rng: rng.poisson(rates(*t)), box, (37, 3, 6), 5_000)
    assert_right(estimate, box, lambda *t: (special.xlogy(data, rates(*t)) - rates(*t)).sum(axis=1))


DESIGN = np.vstack([np.ones(200), np.random.default_rng(1).normal(100, 15, 200)])
WIDE = {"level": (-1e4, 1e4), "slope": (-100, 100), "sd": (0.01, 1e3), "idle": (0, 1)}


def regression(theta, rng):
    return rng.normal(theta[:2] @ DESIGN, theta[2])


@pytest.fixture(scope="module")
def regressed():
    return fit(regression, WIDE, (20, 0.5, 3, 0.5), 3_000)


def test_a_hidden_design_under_a_prior_thousands_of_times_too_wide(regressed):
    estimate, data = regressed
    assert_right(estimate, WIDE, lambda a, b, sd, _: normal(data - a - b * DESIGN[1], sd))
    last_line = str(estimate).splitlines()[-1]
    assert last_line.startswith("learned from the values one by one")
    assert last_line.endswith("; the data left idle at the prior")


def test_one_thread_and_a_file_give_the_same_bits(regressed, set_threads, tmp_path):
    set_threads(1)
    estimate, again = regressed[0], fit(regression, WIDE, (20, 0.5, 3, 0.5), 3_000)[0]
    estimate.save(tmp_path / "estimate")
    for each in again, fm.load(tmp_path / "estimate"):
        assert (models.bits(each), str(each)) == (models.bits(estimate), str(estimate))


def test_a_series_that_explodes_over_half_of_the_prior(tmp_path):
    def simulate(theta, rng):
        return signal.lfilter([1], [1, -theta[1]], rng.normal(theta[0], theta[2], 100))

    box = {"drift": (-20, 20), "carry": (-2, 2), "sd": (0.01, 10)}
    estimate, data = fit(simulate, box, (0.1, 0.85, 0.2), 4_000)
    before = np.append(0, data[:-1])
    estimate.save(tmp_path / "estimate")
    assert models.bits(fm.load(tmp_path / "estimate")) == models.bits(estimate)
    assert_right(estimate, box, lambda drift, carry, sd: normal(data - drift - carry * before, sd))


def test_yes_and_no_sorted_by_the_answer():
    x = np.random.default_rng(1).normal(40, 8, 150)
    answers = np.random.default_rng(2).logistic(size=150) < 3 - 0.07 * x
    x, answers = x[answers.argsort(kind="stable")], np.sort(answers)
    box = {"level": (-30, 30), "slope": (-1, 1)}
    model = fm.Model(lambda t, rng: rng.logistic(size=150) < t[0] + t[1] * x, box)
    estimate = fm.fit(model, answers, n_simulations=4_000, random_state=0)
    assert_right(
        estimate, box, lambda a, b: special.log_expit((a + b * x) * (2 * answers - 1)).sum(1)
    )


def test_a_field_with_its_rows_shuffled_does_not_fit():
    waves = np.add.outer(*[np.sin(np.pi * np.arange(24) / 24) ** 2] * 2)

    def simulate(theta, rng):
        return (
            theta[1]
            * np.fft.ifft2(np.fft.fft2(rng.normal(size=(24, 24))) / (theta[0] + waves)).real
        )

    box = {"roughness": (0.02, 1), "sd": (0.2, 3)}
    estimate, data = fit(simulate, box, (0.1, 1), 1_000)
    assert estimate.fit_p_value > 0.01
    with pytest.warns(fm.MisfitWarning):
        shuffled = np.random.default_rng(0).permutation(data)
        fm.fit(fm.Model(simulate, box), shuffled, n_simulations=1_000, random_state=0)


def test_named_statistics_are_all_that_is_learned_from():
    model = models.normal(statistics=np.mean)
    data = np.random.default_rng(0).normal(0, 1, 50)
    estimate = fm.fit(model, data, n_simulations=1_000, random_state=0)
    assert "learned from the statistics (mean)" in str(estimate)
    assert estimate.sd[1] > 0.6  # The values would give 0.1.
