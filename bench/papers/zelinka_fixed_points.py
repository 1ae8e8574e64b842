"""Algorithm 2 reaches least squares and maximum likelihood, and does not diverge."""

import warnings

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import fastmeta as fm
from bench.report import Report

Floats = NDArray[np.float64]


@njit
def normal_inputs(rng: np.random.Generator, n: int) -> Floats:
    return rng.standard_normal((n, 3))


@njit
def linear(theta: Floats, rng: np.random.Generator, x: Floats) -> Floats:
    return theta[0] * x[:, 0] + theta[1] * x[:, 1] + theta[2] * x[:, 2] + theta[3]


@njit
def sigmoid(theta: Floats, rng: np.random.Generator, x: Floats) -> Floats:
    return 1 / (1 + np.exp(-linear(theta, rng, x)))


def unit_estimator(unit: str, n_simulations: int = 5_000) -> fm.Estimator:
    prior = dict.fromkeys(["w1", "w2", "w3", "b"], (-5, 5))
    simulate = linear if unit == "linear" else sigmoid
    model = fm.Model(simulate, prior, inputs=normal_inputs, size=50, statistics="moments")
    return fm.train(
        model, n_simulations=n_simulations, method="linear", random_state=0, progress=False
    )


def unit_problem(unit: str, seed: int) -> tuple[tuple[Floats, Floats], Floats]:
    """Return data whose inputs are unlike the model's own, and the best fit to them."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 2, (230, 3)) @ np.array([[1, 0.5, 0], [0, 1, 0.5], [0, 0, 0.5]])
    scores = x @ [1, -1.5, 0.5] + 0.3
    if unit == "linear":
        t = scores + 0.3 * x[:, 0] ** 2 + rng.normal(0, 0.5, len(x))
        return (x, t), np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), t)[0]
    t = 1.0 * (rng.random(len(x)) < expit(scores))
    fit = maximum_likelihood(x, t, intercept=True)
    return (x, t), np.append(fit.coef_, fit.intercept_)


def maximum_likelihood(x: Floats, y: Floats, *, intercept: bool) -> LogisticRegression:
    options = {"C": np.inf, "solver": "newton-cg", "tol": 1e-13, "max_iter": 1000}
    with warnings.catch_warnings(action="ignore"):  # Its line search gives up at rounding error.
        return LogisticRegression(fit_intercept=intercept, **options).fit(x, y)


def small_fusion(seed: int, n: int = 400, k: int = 3) -> tuple[Floats, NDArray[np.int64]]:
    """Return two weak views, so that the classes are not separable."""
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    scores = np.eye(k)[y][:, None] + rng.standard_normal((n, 2, k))
    return softmax(scores, axis=2).reshape(n, -1), y


def net_scores(X: Floats, y: NDArray[np.int64], unit: str) -> tuple[Floats, Floats]:
    """Return equation 7's inputs, and the scores of the net that fits them best."""
    first, second = np.hsplit(X, 2)
    x, t = np.hstack([X, first * second]), np.eye(y.max() + 1)[y]
    basis = np.linalg.svd(x, full_matrices=False)[0][:, :-1]  # Both views sum to 1.
    if unit == "linear":
        return x, basis @ (basis.T @ t)
    basis = basis * np.sqrt(len(x))
    fits = [
        maximum_likelihood(basis, c, intercept=False) for c in (t.T if unit == "sigmoid" else [y])
    ]
    return x, np.column_stack([fit.decision_function(basis) for fit in fits])


def main() -> None:
    report = Report()
    warnings.simplefilter("ignore", fm.MisfitWarning)  # These simulators add no noise.
    warnings.simplefilter("ignore", fm.ConvergenceWarning)
    settings = [(radius, n) for radius in (0.01, 0.1, 1, 10) for n in (5, 100)]
    for unit in ("linear", "sigmoid"):
        estimator = unit_estimator(unit)
        for radius, n in settings:
            gaps, n_rounds = [], []
            for seed in range(5):
                data, best = unit_problem(unit, seed)
                fit = estimator.refine(data, radius=radius, n_simulations=n, random_state=seed)
                gaps.append(np.abs(fit.mean - best).max())
                n_rounds.append(len(fit.history) if fit.converged else np.inf)
                if not fit.converged:
                    before = np.abs(estimator.estimate(data).mean - best).max()
                    report.check(
                        "  not converged: its gap over Algorithm 1's", gaps.pop() / before, high=1
                    )
            label = f"refine, {unit}, radius {radius}, {n} draws"
            report.check(f"{label}: gap", max(gaps, default=0), high=1e-6)
            report.check(f"{label}: rounds", n_rounds, high=50 if n > 5 and radius <= 1 else np.inf)
    for unit in ("linear", "sigmoid", "softmax"):
        for radius, n in [(None, None), *settings]:
            gaps, converged = [], []
            for seed in range(5):
                X, y = small_fusion(seed)
                x, best = net_scores(X, y, unit)
                options = {"unit": unit, "radius": radius, "n_simulations": n, "n_rounds": 100}
                fit = fm.PosteriorFusion(method="aposteriori", random_state=seed, **options)
                gaps.append(np.abs(x @ fit.fit(X, y).coef_.T - best).max())
                converged.append(fit.converged_)
            label = f"fusion, {unit}, radius {radius}, {n} draws"
            limits = np.where(converged if n else True, 1e-6, np.abs(best).max())
            report.show(f"{label}: gap", max(gaps), f"({sum(converged)} of 5 converged)")
            report.check(f"{label}: over its limit", max(gaps / limits), high=1)
    report.finish()


if __name__ == "__main__":
    main()
