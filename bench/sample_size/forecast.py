"""Forecasts for CompetitiveNet from pilots of 1,000, against learning curves measured in full.

``python -m bench.sample_size.forecast`` judges the reporting half of the data sets; with
``choosing`` it shows the half on which the method was chosen.
"""

import sys
import warnings

import numpy as np
from scipy.optimize import curve_fit

import fastmeta as fm
from bench.report import Report
from bench.sample_size.forecast_data import CHOOSING, REPORTING, population

UNITS, N_PILOTS, PILOT, TOLERANCE = (5, 10, 20, 40), 10, 1_000, 0.1
FAR = 10 * PILOT


def fit_power_law(sizes: np.ndarray, errors: np.ndarray) -> tuple[float, float, float]:
    """Fit a + b (m / largest)^-c with c from 0.5 to 1, on relative errors."""
    scale = errors[-1] or 1.0
    (a, b, c), _ = curve_fit(
        lambda m, a, b, c: a + b * m**-c,
        sizes / sizes[-1],
        errors / scale,
        p0=(0.8, 0.2, 0.75),
        sigma=np.maximum(errors / scale, 0.01),
        bounds=([0, 0, 0.5], [np.inf, np.inf, 1]),
        max_nfev=10_000,
    )
    return a * scale, b * scale * sizes[-1] ** c, c


def true_curve(points: np.ndarray, k: int, rng: np.random.Generator) -> tuple[float, float]:
    """Measure the sample size, and the error at 10 times the pilot, by training at many sizes."""
    test = points if len(points) <= 30_000 else rng.choice(points, 30_000, replace=False)

    def error(m: int, n_fits: int) -> float:
        net = fm.CompetitiveNet(k, random_state=rng)
        scores = [net.fit(rng.choice(points, m)).score(test) for _ in range(n_fits)]
        return -float(np.mean(scores)) / len(test)

    sizes = np.geomspace(k, FAR, 16).round().astype(int)
    errors = np.array([error(m, 30 if m < 1_500 else 10) for m in sizes])
    excess = np.maximum(np.minimum.accumulate(errors) / error(100_000, 5) - 1, 1e-4)
    return np.exp(np.interp(-np.log(TOLERANCE), -np.log(excess), np.log(sizes))), errors[-1]


def judge(name: str, k: int, rng: np.random.Generator) -> list[dict[str, float]]:
    points = population(name)
    size, far_error = true_curve(points, k, rng)
    cases = []
    for _ in range(N_PILOTS):
        pilot = rng.choice(points, PILOT)
        result = fm.forecast(fm.CompetitiveNet(k), pilot, random_state=rng, progress=False)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            answer = result.sample_size(TOLERANCE)
        a, b, c = fit_power_law(result.sizes, result.test_error)
        low, high = result.interval(FAR)
        cases.append(
            {
                "size": size,
                "ours": answer / size,
                "power": (b / (TOLERANCE * a)) ** (1 / c) / size,
                "25k": 25 * k / size,
                "our error": result.error(FAR) / far_error - 1,
                "power error": (a + b * FAR**-c) / far_error - 1,
                "covered": low <= far_error <= high,
                "warned": bool(caught),
                "per unit": size / k,
            }
        )
    return cases


def main() -> None:
    warnings.simplefilter("ignore")
    report, rng, cases = Report(), np.random.default_rng(0), []

    def column(name: str, rows: list[dict[str, float]] = cases) -> np.ndarray:
        return np.array([row[name] for row in rows])

    def close(name: str, rows: list[dict[str, float]] = cases) -> np.ndarray:
        return np.abs(np.log(column(name, rows))) <= np.log(1.5)

    for name in CHOOSING if sys.argv[1:] == ["choosing"] else REPORTING:
        rows = [row for k in UNITS for row in judge(name, k, rng)]
        cases += rows
        report.show(f"{name}: true sizes", column("size", rows)[::N_PILOTS].round())
        report.show(
            "  median forecast / true", np.median(column("ours", rows).reshape(-1, N_PILOTS), 1)
        )
        report.show(
            "  within 1.5x, band's coverage",
            [close("ours", rows).mean(), column("covered", rows).mean()],
        )
    share = float(close("ours").mean())
    report.check("Sample size within 1.5x", share, 0.75)
    for peer in ("power", "25k"):
        report.check(f"  the same for the peer {peer!r}", close(peer).mean(), high=share - 1e-9)
    report.check("Median error at 10x the pilot", np.median(np.abs(column("our error"))), high=0.04)
    report.show("  the same for the power law", np.median(np.abs(column("power error"))))
    report.show("Coverage of the 90% band at 10x the pilot", column("covered").mean())
    report.show("Share of answers with a warning", column("warned").mean())
    report.show(
        "True samples per unit: least, median, most", np.quantile(column("per unit"), [0, 0.5, 1])
    )
    report.finish()


if __name__ == "__main__":
    main()
