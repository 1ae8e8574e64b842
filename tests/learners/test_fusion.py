import numpy as np
import pytest
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastmeta as fm
from bench.papers.fusion_digits import METHODS
from bench.papers.fusion_tasks import digits, phonemes
from bench.papers.zelinka_fixed_points import net_scores, small_fusion
from fastmeta._learners import fusion

pytestmark = pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")

NOT_PROBABILITIES = dict.fromkeys(
    [
        "check_classifier_data_not_an_array",
        "check_classifiers_classes",
        "check_classifiers_train",
        "check_dict_unchanged",
        "check_dont_overwrite_parameters",
        "check_dtype_object",
        "check_estimators_dtypes",
        "check_estimators_fit_returns_self",
        "check_estimators_nan_inf",
        "check_estimators_overwrite_params",
        "check_estimators_pickle",
        "check_f_contiguous_array_estimator",
        "check_fit2d_1sample",
        "check_fit2d_predict1d",
        "check_fit_check_is_fitted",
        "check_fit_idempotent",
        "check_fit_score_takes_y",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_n_features_in",
        "check_n_features_in_after_fitting",
        "check_pipeline_consistency",
        "check_readonly_memmap_input",
        "check_supervised_y_2d",
    ],
    "It feeds rows that are not probabilities, which are refused.",
)


def failures(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_only_the_declared_checks_fail():
    assert failures(fm.PosteriorFusion()).keys() == NOT_PROBABILITIES.keys()


@pytest.mark.parametrize("method", ["log-linear", "mse", "aposteriori"])
def test_the_declared_checks_pass_on_probabilities(method, monkeypatch):
    def as_views(X, n_views):
        if X.min() < 0:
            raise ValueError("Negative values in data")
        scores = np.column_stack([X[:, 0], X[:, -1], X.mean(axis=1) / 2, np.zeros(len(X))])
        return softmax(np.stack([scores, scores / 2], axis=1), axis=2)

    def seen_classes(views, y, classes):
        return np.unique(y), np.arange(len(np.unique(y)))

    monkeypatch.setattr(fusion, "split_views", as_views)
    monkeypatch.setattr(fusion, "match_classes", seen_classes)
    assert failures(fm.PosteriorFusion(method=method, n_rounds=3, n_simulations=10)) == {}


def test_fixed_rules_need_no_labels():
    views = np.array([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]])
    weights = -1 / (views * np.log(views)).sum(axis=1)
    rules = {"average": views.sum(0), "product": views.prod(0), "entropy": weights @ views}
    for method, expected in rules.items():
        fused = fm.PosteriorFusion(3, method).fit([views.ravel()]).predict_proba([views.ravel()])
        np.testing.assert_allclose(fused[0], expected / expected.sum())


def test_the_default_beats_the_product_rule():
    default, product = (
        np.mean([model.fit(*phi).score(*psi) for phi, psi in map(digits, range(3))])
        for model in (fm.PosteriorFusion(random_state=0), fm.PosteriorFusion(method="product"))
    )
    assert default > product + 0.015


@pytest.mark.parametrize("unit", ["linear", "sigmoid", "softmax"])
def test_fixed_point_is_the_best_fit(unit):
    X, y = small_fusion(0)
    fit = fm.PosteriorFusion(method="aposteriori", unit=unit, n_rounds=100, random_state=0)
    x, best = net_scores(X, y, unit)
    np.testing.assert_allclose(x @ fit.fit(X, y).coef_.T, best, atol=1e-6)
    assert fit.converged_


@pytest.mark.parametrize("literal", [False, True])
def test_few_draws_stay_finite_and_warn(literal):
    X, y = small_fusion(0)
    options = {"unit": "softmax", "radius": 10, "n_simulations": 5, "literal": literal}
    with pytest.warns(fm.ConvergenceWarning):
        fit = fm.PosteriorFusion(method="aposteriori", random_state=0, **options).fit(X, y)
    assert fit.converged_ is False
    assert np.isfinite(fit.predict_proba(X)).all()
    assert literal or fit.score(X, y) > 0.7


def test_maps_improve_and_carry_over_to_other_data():
    phi, psi = phonemes(0, n=8_000, n_classes=12)
    fit = fm.PosteriorFusion(method="aposteriori", random_state=0).fit(*phi)
    apriori, mse = (fm.PosteriorFusion(method=m).fit(*phi).score(*psi) for m in ("apriori", "mse"))
    reused = fm.PosteriorFusion(method="aposteriori", map=fit.map_)
    assert len(fit.history_) == 26
    np.testing.assert_array_equal(reused.fit(*phi).coef_, fit.coef_)
    assert not np.allclose(reused.fit(*psi).coef_, fit.coef_)
    assert apriori < reused.score(*psi) == pytest.approx(mse, abs=0.01)
    with pytest.raises(ValueError, match="3 classes"):
        reused.fit(*small_fusion(0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("names", [np.arange(4), np.array(list("abcd"))])
def test_zeros_ones_and_a_missing_class(method, names):
    X, y = small_fusion(0, k=4)
    X[:40] = np.eye(4)[X[:40].reshape(-1, 4).argmax(axis=1)].reshape(40, 8)
    seen = y != 1
    fit = fm.PosteriorFusion(method=method, random_state=0).fit(X[seen], names[y[seen]])
    fused = fit.predict_proba(X)
    assert (fused >= 0).all()
    np.testing.assert_allclose(fused.sum(axis=1), 1)
    assert fit.score(X[seen], names[y[seen]]) > 0.6


@pytest.mark.parametrize(
    ("row", "message"),
    [([1.1, -0.1, 1, 0], "Negative"), ([0.5, 0.5, 0.5, 0.2], "sum to 0.7"), ([1] * 5, "split")],
)
def test_bad_rows(row, message):
    with pytest.raises(ValueError, match=message):
        fm.PosteriorFusion().fit([row, row], [0, 1])


def test_grid_search():
    pipeline = make_pipeline(fm.PosteriorFusion(random_state=0))
    search = GridSearchCV(pipeline, {"posteriorfusion__method": METHODS}, cv=2)
    assert search.fit(*small_fusion(0)).cv_results_["mean_test_score"].min() > 0.65
