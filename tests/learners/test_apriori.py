import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_wine, make_circles
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmeta as fm
from bench.papers.zelinka_fixed_points import maximum_likelihood
from bench.papers.zelinka_table1 import INPUTS, TARGETS
from fastmeta._learners.neuron import apriori_map

unconverged = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")


@unconverged
@parametrize_with_checks([fm.AprioriClassifier(), fm.AprioriClassifier(2, n_simulations=20)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("t", TARGETS)
def test_truth_tables(t):
    np.testing.assert_array_equal(fm.AprioriClassifier().fit(INPUTS, t).predict(INPUTS), t)


def test_units_and_labels_do_not_matter():
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(fm.AprioriClassifier(), X, y).mean() > 0.93
    misses = apriori_map.cache_info().misses
    moved, names = (X + 1e5) * np.logspace(-6, 6, 13), np.array(["a", "b", "c"])[y]
    plain, other = fm.AprioriClassifier().fit(X, y), fm.AprioriClassifier().fit(moved, names)
    np.testing.assert_allclose(other.predict_proba(moved), plain.predict_proba(X), atol=1e-6)
    assert apriori_map.cache_info().misses == misses


def test_rounds_reach_maximum_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (400, 2))
    terms = fm.QuadraticFeatures().fit_transform(X - X.mean(axis=0))
    y = rng.random(400) < expit(terms @ [0.5, -0.3, 0.1, 0.2, -0.1])
    fit = fm.AprioriClassifier(40, random_state=0).fit(X, y)
    best = maximum_likelihood(terms, y, intercept=True)
    assert fit.converged_
    np.testing.assert_allclose(fit.coef_, best.coef_, atol=1e-6)
    np.testing.assert_allclose(fit.decision_function(X), best.decision_function(terms), atol=1e-6)


@unconverged
def test_grid_search():
    pipeline = make_pipeline(fm.AprioriClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"aprioriclassifier__n_rounds": [0, 3]}, cv=3)
    assert search.fit(*make_circles(300, noise=0.1, factor=0.5, random_state=0)).best_score_ > 0.95


@pytest.mark.parametrize(("d", "n_rounds"), [(1_000_000, 0), (70, 1)])
def test_too_wide(d, n_rounds):
    with pytest.raises(ValueError, match=r"would need .* GB"):
        fm.AprioriClassifier(n_rounds).fit(np.zeros((4, d)), [0, 1, 0, 1])
