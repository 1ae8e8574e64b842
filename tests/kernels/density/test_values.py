"""The likelihood value by value, against plain loops in double precision."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastmeta._kernels.density import neighbours, perceptron, value_net, values
from fastmeta._kernels.density.dense import BATCH
from fastmeta._kernels.density.logistic_head import (
    N_COMPONENTS,
    N_NOTES,
    N_OUTPUTS,
    N_TARGETS,
    score,
)
from fastmeta._kernels.density.value_net import DEPTH, WIDTH
from fastmeta._kernels.density.values import MAX_SEEN, RATES, SOFT_LIMIT, Base, Sites, Values

NO_NET = np.empty(0, np.float32)
# The number of values and of neighbours, whether signs matter, and whether values have widths.
FORMS = [(1, 0, False, False), (7, 3, True, True), (150, 20, True, False), (40, 2, False, True)]


def problem(n_values, k, signed, has_widths, n=5):
    rng = np.random.default_rng(0)

    def single(*shape, sd=1.0):
        return rng.normal(0, sd, shape).astype(np.float32)

    centres = rng.normal(size=(n, n_values))
    centres[1, 2::5] = np.nan
    widths = np.abs(single(n, n_values * has_widths)) * (rng.random(n_values * has_widths) < 0.7)
    earlier = np.arange(n_values)[:, None] - 1 - np.arange(k)
    sites = Sites(
        np.where(earlier < 0, n_values, earlier),
        np.arange(n_values) % 3,
        np.arange(n_values) % 2,
        np.exp(single(n_values, sd=0.3)),
        single(n_values, 2),
        signed,
    )
    logs, offsets = single(n, n_values, sd=0.3), single(n, n_values * bool(k), sd=0.2)
    means, links = rng.normal(size=(n, n_values)), single(n, 3, k, sd=0.1)
    base = Base(means, logs, np.exp(-logs), links, single(n, 3), offsets)
    weights = single(value_net.count_weights(values.count_inputs(sites, 3)), sd=0.15)
    return Values(centres, widths.astype(np.float32)), sites, base, weights


def soft(x):
    return x / np.sqrt(1 + (x / SOFT_LIMIT) ** 2)


def twin_examples(data, sites, base, row, point):
    centres, (n, k) = data.centres[row], sites.neighbours.shape
    residuals = np.append(np.nan_to_num((centres - base.means[point]) / sites.units), 0)
    shown = soft(residuals) if sites.signed else (abs(soft(residuals)) - 0.75) * (residuals != 0)
    levels, variances, out = np.zeros((2, len(RATES))), np.ones((2, len(RATES))), []
    for i, (value, near, channel) in enumerate(
        zip(centres, sites.neighbours, sites.channels, strict=True)
    ):
        left = residuals[i] - base.links[point, sites.classes[i]] @ residuals[near]
        left = (left - base.offsets[point, i] if k else left) * sites.units[i]
        log_scale, width = base.log_scales[point, i], data.widths[row, i] if data.widths.size else 0
        z = left / np.exp(log_scale)
        example = [z, width / np.exp(log_scale), log_scale, value, width, 0]
        example += [soft(value - left), soft(log_scale)]
        if k:
            example.append(soft(np.nan_to_num(np.append(centres, 0)[near[0]])) * sites.signed)
            example += [
                *np.column_stack([levels[channel], 4 * (variances[channel] ** 0.25 - 1)]).flat
            ]
        out.append([*example, *shown[near[:MAX_SEEN]], *sites.traits[i], *base.inputs[point]])
        if not np.isnan(value):
            levels[channel] += np.sqrt(RATES) * soft(z) * sites.signed - RATES * levels[channel]
            variances[channel] += RATES * (min(z * z, values.MAX_SQUARE) - variances[channel])
    width = N_TARGETS + values.count_inputs(sites, base.inputs.shape[1])
    return np.pad(np.reshape(out, (n, -1)), ((0, 0), (0, width - len(out[0]))))


def twin_log_densities(weights, examples):
    below, rest = examples[:, N_TARGETS:].astype(float), weights.astype(float)
    for _ in range(DEPTH):
        layer, rest = np.split(rest, [(below.shape[1] + 1) * WIDTH])
        x = below @ layer[:-WIDTH].reshape(-1, WIDTH) + layer[-WIDTH:]
        below = x * (1 + x / np.sqrt(1 + x**2)) / 2
    last, biases = np.split(rest, [N_OUTPUTS * WIDTH])
    outputs = below @ last.reshape(-1, WIDTH).T + biases[:N_OUTPUTS]
    logits, modes, log_precisions, log_powers = outputs.reshape(-1, N_COMPONENTS, 4).T
    targets = examples[:, :N_TARGETS].astype(float).reshape(-1, 2, 3)
    value, width, log_unit = targets[:, np.arange(N_COMPONENTS) % 2].T
    scales, signs = np.exp(-log_precisions), np.resize([1, 1, -1, -1], (N_COMPONENTS, 1))
    law = stats.genlogistic(np.exp(log_powers), -log_powers * scales, scales)
    value = signs * (value - modes)
    mass = law.cdf(value + width / 2) - law.cdf(value - width / 2)
    densities = np.where(width > 0, mass / np.maximum(width, 1e-300), law.pdf(value))
    return np.log((special.softmax(logits, axis=0) * densities / np.exp(log_unit)).sum(axis=0))


@pytest.mark.parametrize("form", FORMS)
def test_the_examples_match_their_twin(form):
    data, sites, base, _ = problem(*form)
    order = np.random.default_rng(0).permutation(form[0])
    found = values.examples_of(data, sites, base, np.tile(order, (5, 1))).reshape(5, form[0], -1)
    for row, own in enumerate(found):
        present = ~np.isnan(data.centres[row, order])
        assert_array_equal(np.isnan(own[:, 0]), ~present)
        expected = twin_examples(data, sites, base, row, row)[order]
        assert_allclose(own[present], expected[present], 2e-4, 2e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("has_net", [True, False])
def test_the_sums_match_their_twin(form, has_net):
    data, sites, base, weights = problem(*form)
    pairs, positions = np.indices((5, 5)).reshape(2, -1), np.arange(0, form[0], 2)
    weights, expected = weights if has_net else NO_NET, []
    for row, point in pairs.T:
        own = twin_examples(data, sites, base, row, point)[positions]
        own = own[~np.isnan(own[:, 3])]
        normal = stats.norm.logpdf(own[:, 0]) - own[:, 1] ** 2 / 24 - own[:, 2]
        expected.append((twin_log_densities(weights, own) if has_net else normal).sum())
    found = values.log_likelihoods(data, sites, base, weights, positions, pairs)
    assert_allclose(found, expected, 1e-4, 1e-3)
    # A pair's bits depend neither on its lanes nor on its block.
    many = values.log_likelihoods(data, sites, base, weights, positions, np.tile(pairs[:, 3:], 40))
    assert_array_equal(many, np.tile(found[3:], 40))


@njit
def score_head(outputs, targets, notes):
    score(outputs, targets, notes, len(notes) == 0)


@pytest.mark.parametrize("log_power", [-3.5, 0, 3.5])
@pytest.mark.parametrize("width", [0.01, 1, 200])
def test_the_masses_of_all_intervals_sum_to_one(log_power, width):
    n = BATCH * int(np.ceil(1_000 / width / BATCH))
    outputs = np.tile(np.float32([0, 0.3, 0.2, log_power]), N_COMPONENTS).repeat(BATCH)
    notes, total = np.zeros(N_NOTES * BATCH, np.float32), 0
    for centres in (width * (np.arange(n) - n // 2)).reshape(-1, BATCH):
        targets = np.tile([centres, 0 * centres + width, 0 * centres], (2, 1)).astype(np.float32)
        score_head(outputs, targets.ravel(), notes)
        total += width * np.exp(notes[:BATCH].astype(float)).sum()
    assert total == pytest.approx(1, abs=1e-4)


def test_a_value_far_beyond_all_others_keeps_its_order():
    data, sites, base, weights = problem(*FORMS[0])
    data.centres[:, 0] = 1e2, 1e3, 1e30, 1e300, -1e300
    pairs = np.array([range(5), [0] * 5])
    for own in weights, NO_NET:
        found = values.log_likelihoods(data, sites, base, own, np.zeros(1, int), pairs)
        assert np.isfinite(found).all()
        assert found[0] > found[1] > found[2:].max()


def test_a_scale_far_too_small_gives_no_count_a_high_chance():
    data, sites, base, weights = problem(*FORMS[3])
    data.widths[:], base.log_scales[1] = 0.1, -30
    base, pairs = base._replace(precisions=np.exp(-base.log_scales)), np.array([[0, 0], [0, 1]])
    usual, tiny = values.log_likelihoods(data, sites, base, weights, np.arange(40), pairs)
    assert tiny < usual


def test_the_replicas_end_with_the_mean_of_their_gradients():
    data, sites, base, weights = problem(*FORMS[3], n=9)
    examples = values.examples_of(data, sites, base, np.tile(np.arange(40), (9, 1)))[80:]
    states, rng = np.zeros((2, 5, len(weights)), np.float32), np.random.default_rng(1)
    states[:, 0], batches = weights, np.arange(2 * BATCH).reshape(1, 2, BATCH)
    value_net.train_replicas(states, examples, batches, np.array([[0.0, 1, 1, 0]]), 0.0, 1)
    for part in np.array_split(np.arange(len(weights) - 64), 12):
        direction = np.zeros(len(weights))
        direction[part] = 1e-6 * rng.normal(size=len(part))
        up, down = (
            twin_log_densities(weights + sign * direction, examples[batches.ravel()]).mean()
            for sign in (1, -1)
        )
        assert states[:, 4] @ direction == pytest.approx((down - up) / 2, rel=5e-3, abs=2e-10)


@pytest.mark.parametrize("side", [-1, 1])
def test_no_gradient_pushes_an_output_further_past_its_limit(side):
    data, sites, base, weights = problem(*FORMS[3], n=9)
    examples = values.examples_of(data, sites, base, np.tile(np.arange(40), (9, 1)))[80:]
    last = perceptron.first_weight(values.count_inputs(sites, 3), value_net.WIDTH, value_net.DEPTH)
    log_powers = last + N_OUTPUTS * value_net.WIDTH + np.arange(3, N_OUTPUTS, 4)
    states = np.zeros((1, 5, len(weights)), np.float32)
    states[:, 0], states[0, 0, log_powers] = weights, 20 * side
    batches = np.arange(BATCH)[None, None]
    value_net.train_replicas(states, examples, batches, np.array([[0.0, 1, 1, 0]]), 0.0, 1)
    inward = side * states[0, 4, log_powers]
    assert inward.min() >= 0 < inward.max()


@pytest.mark.parametrize(("k", "m"), [(1, 1), (4, 13), (9, 600)])
def test_the_products_and_innovations_match_their_twins(k, m):
    rng = np.random.default_rng(0)
    residuals, columns = (
        rng.standard_normal((70, m + 1), np.float32),
        rng.integers(m + 1, size=(k, m)),
    )
    table = residuals[:, columns].astype(float)
    assert_allclose(neighbours.products_of(residuals, columns), table @ table.mT, 1e-5, 1e-4)
    links, classes = rng.standard_normal((70, 3, k), np.float32), rng.integers(3, size=m)
    found = neighbours.innovations_of(residuals, np.ascontiguousarray(columns.T), classes, links)
    assert_allclose(found, residuals[:, :m] - (links[:, classes] * table.mT).sum(axis=2), 0, 1e-4)
