import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmeta import CompetitiveNet

DIGITS = load_digits().data
POINTS = np.random.default_rng(0).random((600, 2))
REORDERED = "Repeating rows changes the random order in which an online learner sees them."


def fit(X=POINTS, n_clusters=10, sample_weight=None, **options):
    return CompetitiveNet(n_clusters, random_state=0, **options).fit(X, None, sample_weight)


@pytest.mark.filterwarnings("ignore:The data have only")
@parametrize_with_checks(
    [CompetitiveNet(3), CompetitiveNet(3, conscience=True, init="uniform")],
    expected_failed_checks=lambda net: {"check_sample_weight_equivalence_on_dense_data": REORDERED},
)
def test_the_scikit_learn_contract(estimator, check):
    check(estimator)


def test_a_scaled_conscience_uses_every_unit_on_digits():
    fair, plain, published = (
        fit(DIGITS, 32, init="uniform", conscience=choice).win_frequency_
        for choice in (True, False, "published")
    )
    assert fair.all()
    assert entropy(fair, base=32) >= 0.99
    assert min((plain == 0).sum(), (published == 0).sum()) >= 20


def test_the_published_conscience_works_at_unit_scale():
    options = {"init": np.full((10, 2), 1.5), "learning_rate": 0.05}
    assert fit(conscience="published", **options).win_frequency_.all()
    assert not fit(**options).win_frequency_.all()


@pytest.mark.parametrize("X", [DIGITS, np.random.default_rng(0).random((4_000, 1)) ** 2])
def test_the_defaults_match_k_means(X):
    scores = [
        [kind(32, random_state=seed).fit(X[::2]).score(X[1::2]) for seed in range(3)]
        for kind in (CompetitiveNet, KMeans)
    ]
    assert np.sum(scores[0]) / np.sum(scores[1]) <= 1.03


def test_the_fitted_attributes_agree_with_the_distances():
    net = fit(error="absolute")
    distances = cdist(POINTS, net.cluster_centers_)
    assert_allclose(net.transform(POINTS), distances)
    assert_array_equal(net.predict(POINTS), distances.argmin(axis=1))
    assert_allclose(net.win_frequency_, np.bincount(net.labels_) / len(POINTS))
    assert_allclose(net.training_error_, distances.min(axis=1).mean())
    assert_allclose([net.inertia_, -net.score(POINTS)], (distances.min(axis=1) ** 2).sum())


def test_training_stops_at_the_target_or_says_that_it_could_not():
    net = fit(init="uniform", learning_rate=0.02, target_error=0.02)
    assert 0.019 < net.training_error_ <= 0.02
    assert 0 < net.n_steps_ < fit().n_steps_
    with pytest.warns(ConvergenceWarning, match="did not reach target_error"):
        fit(target_error=1e-6, max_epochs=2)


def test_weights_count_as_repeats_and_zero_weights_as_absence():
    weights = np.where(POINTS[:, 0] > 0.5, 9, 1)
    slowly = {"learning_rate": 2e-4, "max_epochs": 100}  # So that the unit hardly jitters.
    centre = fit(n_clusters=1, sample_weight=weights, **slowly).cluster_centers_[0]
    assert_allclose(centre, np.average(POINTS, axis=0, weights=weights), atol=0.01)
    kept = weights == 1
    assert_array_equal(fit(sample_weight=kept).cluster_centers_, fit(POINTS[kept]).cluster_centers_)


@pytest.mark.parametrize("options", [{}, {"conscience": True, "init": "uniform"}])
def test_a_stream_of_batches_learns_as_well_as_fit(options):
    net, rng = CompetitiveNet(10, random_state=0, **options), np.random.default_rng(1)
    for size in [20, 1, *[100] * 100]:
        net.partial_fit(rng.random((size, 2)))
    test = rng.random((5_000, 2))
    assert net.score(test) / fit(rng.random((10_000, 2))).score(test) < 1.05
    assert net.n_steps_ == 10_021


@pytest.mark.parametrize("convert", [np.ndarray.tolist, pd.DataFrame, np.asfortranarray, np.uint8])
def test_any_container_gives_the_same_net(convert):
    X = DIGITS[:200]
    assert_array_equal(fit(convert(X)).cluster_centers_, fit(X).cluster_centers_)


def test_float32_gives_the_same_net_rounded():
    centres = fit(np.float32(DIGITS[:200])).cluster_centers_
    assert_array_equal(centres, np.float32(fit(DIGITS[:200]).cluster_centers_), strict=True)


@pytest.mark.parametrize("conscience", [False, True])
def test_offsets_scales_and_constant_columns_change_no_label(conscience):
    expected = fit(conscience=conscience).labels_
    for X in (POINTS + 1e6, POINTS * 5_000, np.pad(POINTS, ((0, 0), (0, 2_000)))):
        assert_array_equal(fit(X, conscience=conscience).labels_, expected)


def test_nine_distinct_points_for_ten_units():
    with pytest.warns(ConvergenceWarning, match="only 9 distinct points"):
        assert fit(np.tile(POINTS[:9], (5, 1))).inertia_ == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": POINTS[:5]}, "n_samples=5 is less than n_clusters=10"),
        ({"X": POINTS * 1e200}, "Rescale"),
        ({"n_clusters": 0}, "n_clusters must be at least"),
        ({"init": np.zeros((3, 2))}, "init must have the shape"),
        ({"conscience": "strong"}, "conscience must be"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"sample_weight": -np.ones(600)}, "must not be negative"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)
