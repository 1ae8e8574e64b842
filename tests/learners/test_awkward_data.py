"""Labelled columns, masked values and wild rows, in every learner."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import make_circles

import fastmeta as fm
from tests.containers import TABLES, each
from tests.kernels import naive
from tests.kernels.strategies import float_types, generators


def views_of(n, k, strength=3.0):
    rng = np.random.default_rng(0)
    y = rng.integers(k, size=n)
    return np.hstack(softmax(rng.normal(strength * np.eye(k)[y], 1, (2, n, k)), axis=2)), y


X, Y = views_of(200, 2)
LEARNERS = [
    (lambda: fm.CompetitiveNet(3, random_state=0), "transform"),
    (fm.AprioriClassifier, "predict_proba"),
    (lambda: fm.PosteriorFusion(method="product"), "predict_proba"),
    (fm.QuadraticFeatures, "transform"),
]


@pytest.mark.parametrize(("make", "method"), LEARNERS)
@pytest.mark.parametrize("hold", **each(TABLES))
def test_columns_are_matched_by_name(make, method, hold):
    apply = getattr(make().fit(hold(X, list("abcd")), Y), method)
    assert_allclose(apply(hold(X[:, ::-1], list("DCBA"))), getattr(make().fit(X, Y), method)(X))
    with pytest.raises(ValueError, match=r"lacks \['d'\]"):
        apply(hold(X, list("abce")))


@pytest.mark.parametrize(("make", "method"), LEARNERS)
def test_masked_values_are_refused_as_nan(make, method):
    masked = np.ma.masked_equal(X, X[3, 1])
    for call in lambda: make().fit(masked, Y), lambda: getattr(make().fit(X, Y), method)(masked):
        with pytest.raises(ValueError, match="NaN"):
            call()


def test_fusion_warns_of_columns_in_another_order():
    (X, y), names = views_of(300, 4), ["low", "mid", "high", "top"]
    labels = pd.Categorical.from_codes(y, names, ordered=True)
    with pytest.warns(UserWarning, match=r"another order, \['low', 'mid', 'high', 'top'\]"):
        fm.PosteriorFusion(method="product").fit(X, labels)
    in_sorted_order = X[:, [2, 0, 1, 3, 6, 4, 5, 7]]
    for views, classes in (X, names), (in_sorted_order, None):
        fusion = fm.PosteriorFusion(method="product", classes=classes).fit(views, labels)
        assert fusion.score(views, labels) > 0.95
    with pytest.warns(UserWarning, match="view 1 seem"):
        fm.PosteriorFusion(method="average").fit(X[:, [0, 1, 2, 3, 5, 4, 6, 7]], y)


@pytest.mark.parametrize(("k", "places"), [(55, 2), (300, 2), (1_000, 3)])
@pytest.mark.parametrize("strength", [0.0, 3.0])
def test_fusion_takes_rounded_probabilities_of_many_classes(k, places, strength):
    X = views_of(300, k, strength)[0]
    fusion = fm.PosteriorFusion(method="average", classes=range(k)).fit(X.round(places))
    assert_allclose(fusion.predict_proba(X.round(places)).sum(axis=1), 1)
    assert np.mean(fusion.predict(X.round(places)) == fusion.predict(X)) > 0.7
    with pytest.raises(ValueError, match="must sum to 1"):
        fusion.predict(3 * X.round(places))


@given(generators, st.integers(1, 9), float_types, st.sampled_from([1, 30, 150]), st.integers(2, 9))
def test_the_label_is_the_nearest_unit(rng, d, dtype, n_wild, decades):
    points = rng.normal(size=(300, d))
    points[:n_wild] += 10.0**decades
    points = points.astype(dtype)
    net = fm.CompetitiveNet(12, random_state=0, init=rng.permutation(points)[:12], max_epochs=1)
    net.fit(points[-20:]).cluster_centers_ = units = np.vstack([net.init, points[:1]])
    points[-1] = -(10.0**decades)
    distances = naive.squared_distances(points.astype(float), units.astype(float))
    found = distances[np.arange(300), net.predict(points)]
    assert_allclose(found, distances.min(axis=1), rtol=1e-3 if dtype == np.float32 else 1e-6)


@pytest.mark.parametrize("conscience", [False, True])
def test_one_wild_point_leaves_a_net_as_good(conscience):
    points = np.random.default_rng(0).standard_normal((2_000, 2), np.float32)
    clean, spoiled = (
        fm.CompetitiveNet(k, conscience=conscience, random_state=0).fit(data)
        for k, data in [(20, points), (21, np.vstack([points, np.float32([[999999, 999999]])]))]
    )
    distances = naive.squared_distances(points, spoiled.cluster_centers_)
    assert_array_equal(spoiled.labels_[:-1], distances.argmin(axis=1))
    assert spoiled.score(points) > 1.1 * clean.score(points)


@pytest.mark.parametrize("n", [200, 5_000])
@pytest.mark.parametrize("wild", [[30, 30], [-999999, 0], [0, 12]])
@pytest.mark.parametrize("label", [0, 1])
def test_one_wild_point_leaves_a_classifier_as_good(n, wild, label):
    (X, y), test = (make_circles(m, noise=0.1, factor=0.5, random_state=m) for m in (n, 2_000))
    spoiled = fm.AprioriClassifier().fit(np.insert(X, 7, wild, 0), np.insert(y, 7, label))
    assert spoiled.score(*test) > fm.AprioriClassifier().fit(X, y).score(*test) - 0.02


def test_a_rare_class_far_off_is_not_tamed():
    X = np.random.default_rng(0).normal(size=(1_000, 2))
    X[:5] += 30
    assert_allclose(fm.AprioriClassifier().fit(X, np.arange(1_000) < 5).mean_, X.mean(axis=0))
