"""A fit that fails leaves its learner as it was."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import fastmeta as fm
from fastmeta._learners import competitive_training

X = np.random.default_rng(0).dirichlet([1, 1], (60, 2)).reshape(60, 4)
Y = X[:, 0] > 0.5
WIDE = np.random.default_rng(1).random((60, 400))

# Each is refused only after scikit-learn's validation has stored the new width.
REFUSED = [
    (fm.CompetitiveNet(5, random_state=0), "fit", WIDE[:3], "predict"),
    (fm.CompetitiveNet(5, random_state=0), "fit", 1e200 * WIDE, "transform"),
    (fm.AprioriClassifier(), "fit", 1e200 * WIDE, "predict_proba"),
    (fm.PosteriorFusion(random_state=0), "fit", WIDE, "predict_proba"),
    (fm.QuadraticFeatures(), "fit", np.nan * WIDE, "transform"),
    (fm.QuadraticFeatures(), "fit_transform", 1e200 * WIDE, "transform"),
]


@pytest.mark.parametrize(("blank", "method", "bad", "use"), REFUSED)
def test_a_refused_fit_changes_nothing(blank, method, bad, use):
    learner = pickle.loads(pickle.dumps(blank))
    with pytest.raises(ValueError):
        getattr(learner, method)(bad, Y[: len(bad)])
    with pytest.raises(NotFittedError):
        getattr(learner, use)(X)
    before = getattr(learner.fit(X, Y), use)(X)
    with pytest.raises(ValueError):
        getattr(learner, method)(bad, Y[: len(bad)])
    assert learner.n_features_in_ == 4
    assert_array_equal(getattr(learner, use)(X), before)
    with pytest.raises(ValueError, match="400 features"):
        getattr(learner, use)(WIDE)


def test_an_interrupted_batch_is_forgotten(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    net, twin = (fm.CompetitiveNet(5, random_state=0).partial_fit(X) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(competitive_training, "assign", interrupt)
        net.partial_fit(X)
    assert_array_equal(net.partial_fit(X).cluster_centers_, twin.partial_fit(X).cluster_centers_)


def test_a_warning_that_is_raised_counts_as_a_failure():
    net = fm.CompetitiveNet(5, random_state=0).fit(X)
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match="distinct"):
        net.fit(np.ones((9, 2)))
    assert net.cluster_centers_.shape == (5, 4)


@pytest.mark.parametrize("shape", [(5, 2), (5, 9), (0, 4), (4,)])
def test_assigned_units_must_fit_the_data(shape):
    net = fm.CompetitiveNet(5, random_state=0).fit(X)
    net.cluster_centers_ = np.ones(shape)
    for use in net.predict, net.transform, net.score:
        with pytest.raises(ValueError, match="units have the shape"):
            use(X)
