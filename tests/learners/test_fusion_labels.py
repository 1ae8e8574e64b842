"""Which column a label belongs to, when some class never occurs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fastmeta as fm


def views_of(columns, strength=2):
    logits = np.random.default_rng(0).normal(strength * np.eye(4)[columns], 1, (2, len(columns), 4))
    return np.hstack(softmax(logits, axis=2))


@pytest.mark.parametrize("method", ["log-linear", "product", "mse"])
@pytest.mark.parametrize("dtype", [int, np.uint8, float])
@pytest.mark.parametrize(
    ("first", "seen"), [(1, [1, 2, 3]), (1, [2, 3]), (1, [1, 4]), (0, [1, 2, 3]), (0, [0, 2])]
)
def test_the_views_show_where_the_labels_start(method, dtype, first, seen):
    y, classes = np.resize(seen, 60).astype(dtype), np.arange(4) + first
    X = views_of(y.astype(int) - first)
    found, told = (
        fm.PosteriorFusion(method=method, classes=own, random_state=0).fit(X, y)
        for own in (None, classes)
    )
    assert_array_equal(found.classes_, classes)
    assert_allclose(found.predict_proba(X), told.predict_proba(X))


@pytest.mark.parametrize(("seen", "columns"), [([0, 1], [1, 2]), ([1, 3], [0, 1])])
def test_small_numbers_need_not_count_the_columns(seen, columns):
    X, y = views_of(np.resize(columns, 60)), np.resize(seen, 60)
    fusion = fm.PosteriorFusion(method="product").fit(X, y)
    assert_array_equal(fusion.classes_, seen)
    assert fusion.score(X, y) > 0.9


def test_views_that_do_not_show_it_bring_a_warning():
    y = np.resize([1, 2, 3], 60)
    with pytest.warns(UserWarning, match=r"0 to 3 or 1 to 4.*classes="):
        fm.PosteriorFusion(method="product").fit(views_of(y, strength=0), y)
