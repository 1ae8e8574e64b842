import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmeta as fm


@parametrize_with_checks([fm.QuadraticFeatures(), fm.QuadraticFeatures("all")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 3, 8, 19])
def test_both_forms(d, dtype):
    x = np.random.default_rng(0).normal(size=(70, d)).astype(dtype, order="F")
    unique = PolynomialFeatures(include_bias=False).fit_transform(x)
    np.testing.assert_array_equal(fm.QuadraticFeatures().fit_transform(x), unique, strict=True)
    both = np.hstack([x, (x[:, :, None] * x[:, None]).reshape(70, -1)])
    np.testing.assert_array_equal(fm.QuadraticFeatures("all").fit_transform(x), both, strict=True)


def test_names():
    transformer = fm.QuadraticFeatures("all").set_output(transform="pandas")
    frame = transformer.fit_transform(pd.DataFrame({"a": [2], "b": [3]}))
    assert frame.iloc[0].to_dict() == {"a": 2, "b": 3, "a^2": 4, "a b": 6, "b a": 6, "b^2": 9}


def test_grid_search():
    pipeline = make_pipeline(fm.QuadraticFeatures(), LogisticRegression())
    search = GridSearchCV(pipeline, {"quadraticfeatures__cross_terms": ["unique", "all"]}, cv=3)
    search.fit(*make_circles(300, noise=0.1, factor=0.5, random_state=0))
    assert search.cv_results_["mean_test_score"].min() > 0.95


def test_refusals():
    with pytest.raises(ValueError, match=r"would need 400,0\d\d\.\d GB"):
        fm.QuadraticFeatures().fit_transform(np.zeros((100, 1_000_000)))
    with pytest.raises(ValueError, match="overflows float32"):
        fm.QuadraticFeatures().fit_transform(np.float32([[1e30]]))


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (-np.inf, "inf"), (1e200, "overflows")]
)
def test_one_bad_value_is_found_wherever_it_is(value, cause):
    fitted = fm.QuadraticFeatures().fit(np.zeros((1, 3)))
    for place in range(60):
        X = np.full((20, 3), 1e154)  # Their squares are finite, though the sum of those is not.
        assert np.isfinite(fitted.transform(X)).all()
        X.flat[place] = value
        with pytest.raises(ValueError, match=cause):
            fitted.transform(X)
