"""Eight models of R's data sets, kept apart to test `fit`. Do not tune anything on them."""

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy import special, stats

import fastmeta as fm
from bench.real_data.case import Array, Case, r_data
from bench.real_data.exact import by_metropolis
from bench.real_data.published import linear_model


def _log_normal_density(residuals: Array, sd: float) -> float:
    """Return the joint log density of independent normal residuals, up to a constant."""
    return -len(residuals) * np.log(sd) - residuals @ residuals / 2 / sd**2


def labour() -> Case:
    """Logistic regression: whether each of 753 married women had paid work (carData::Mroz)."""
    frame = r_data("carData", "Mroz")
    working = (frame["lfp"] == "yes").to_numpy(float)
    design = np.column_stack(
        [np.ones(len(frame)), frame["k5"], frame["age"], frame["wc"] == "yes", frame["inc"]]
    )

    def simulate(theta: Array, rng: Generator) -> Array:
        return (rng.logistic(size=len(design)) < design @ theta).astype(float)

    def log_likelihood(theta: Array) -> float:
        log_odds = design @ theta
        return working @ log_odds - np.logaddexp(0, log_odds).sum()

    scales = {"intercept": 10, "young_children": 2.5, "age": 0.5, "college": 2.5, "income": 0.5}
    model = fm.Model(simulate, {name: stats.norm(0, scale) for name, scale in scales.items()})
    return by_metropolis(model, working, log_likelihood, (3, -1.4, -0.06, 1, -0.03))


def claims() -> Case:
    """Poisson regression through ``inputs``: claims by 64 classes of driver (MASS::Insurance)."""
    frame = r_data("MASS", "Insurance")
    # The classes of engine and of age each appear in rising order.
    engine, age = (frame[column].factorize()[0] for column in ("Group", "Age"))
    classes = np.column_stack([np.log(frame["Holders"]), engine, age, frame["District"] == 4])
    counts = frame["Claims"].to_numpy(float)

    def log_rates(theta: Array, x: Array) -> Array:
        return x[:, 0] + theta[0] + x[:, 1:] @ theta[1:]

    def inputs(rng: Generator, n: int) -> Array:
        return rng.choice(classes, n)

    def simulate(theta: Array, rng: Generator, x: Array) -> Array:
        return rng.poisson(np.exp(np.minimum(log_rates(theta, x), 30))).astype(float)

    def log_likelihood(theta: Array) -> float:
        logs = log_rates(theta, classes)
        return counts @ logs - np.exp(logs).sum()

    prior = {"intercept": stats.norm(0, 5)}
    prior |= {name: stats.norm(0, 1) for name in ("engine", "age", "city")}
    model = fm.Model(simulate, prior, inputs=inputs, size=len(counts))
    return by_metropolis(model, (classes, counts), log_likelihood, (-1.8, 0.2, -0.2, 0.2))


def lynx_cycle() -> Case:
    """AR(3) for the log of the lynx trapped each year, given the first three (datasets::lynx)."""
    logs = np.log10(r_data("datasets", "lynx")["value"].to_numpy(float))
    lags = np.column_stack([logs[2:-1], logs[1:-2], logs[:-3]])

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        constant, first, second, third, sigma = theta
        series = logs.copy()
        for t in range(3, len(series)):
            expected = first * series[t - 1] + second * series[t - 2] + third * series[t - 3]
            series[t] = rng.normal(constant + expected, sigma)
        return series[3:]

    def log_likelihood(theta: Array) -> float:
        return _log_normal_density(logs[3:] - theta[0] - lags @ theta[1:4], theta[4])

    prior = {"constant": stats.norm(0, 5)} | {f"lag{k}": stats.norm(0, 1) for k in (1, 2, 3)}
    model = fm.Model(simulate, prior | {"sigma": stats.halfnorm(0, 2)})
    return by_metropolis(model, logs[3:], log_likelihood, (1.2, 1.3, -0.6, -0.1, 0.23))


def pines() -> Case:
    """A Gompertz growth curve, for 84 heights of loblolly pines (datasets::Loblolly)."""
    frame = r_data("datasets", "Loblolly")
    ages, heights = frame["age"].to_numpy(float), frame["height"].to_numpy(float)

    def curve(theta: Array) -> Array:
        full_height, rate, fastest_age, _ = theta
        return full_height * np.exp(-np.exp(-rate * (ages - fastest_age)))

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(curve(theta), theta[3])

    def log_likelihood(theta: Array) -> float:
        return _log_normal_density(heights - curve(theta), theta[3])

    prior = {"full_height": (0, 300), "rate": (0, 2), "fastest_age": (0, 50)}
    model = fm.Model(simulate, prior | {"sigma": stats.halfcauchy(0, 5)})
    return by_metropolis(model, heights, log_likelihood, (66, 0.15, 9, 2))


def hill_races() -> Case:
    """Student-t regression: the records of 35 Scottish races, with outliers (MASS::hills)."""
    frame = r_data("MASS", "hills")
    design = np.column_stack([np.ones(len(frame)), frame["dist"], frame["climb"]])
    minutes = frame["time"].to_numpy(float)

    def simulate(theta: Array, rng: Generator) -> Array:
        return design @ theta[:3] + theta[3] * rng.standard_t(theta[4], len(design))

    def log_likelihood(theta: Array) -> float:
        scale, nu = theta[3:]
        squares = ((minutes - design @ theta[:3]) / scale) ** 2
        log_normaliser = np.log(scale * nu**0.5) + special.betaln(0.5, nu / 2)
        return -np.sum(log_normaliser + (nu + 1) / 2 * np.log1p(squares / nu))

    prior = {
        "intercept": stats.norm(0, 100),
        "per_mile": stats.norm(0, 20),
        "per_foot": stats.norm(0, 0.1),
        "scale": stats.halfcauchy(0, 10),
        "nu": stats.gamma(2, loc=1, scale=10),
    }
    start = -9, 6.6, 0.007, 4, 2
    return by_metropolis(fm.Model(simulate, prior), minutes, log_likelihood, start)


def nile() -> Case:
    """A random walk seen through noise, for a century of the Nile's flow (datasets::Nile)."""
    flows = r_data("datasets", "Nile")["value"].to_numpy(float)

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        level, step_sd, noise_sd = theta
        series = np.empty(len(flows))
        for year in range(len(series)):
            series[year] = rng.normal(level, noise_sd)
            level += rng.normal(0, step_sd)
        return series

    @njit
    def kalman_filter(theta: Array) -> float:
        level, step_sd, noise_sd = theta
        level_variance, total = 0.0, 0.0
        for flow in flows:
            error, variance = flow - level, level_variance + noise_sd**2
            total -= (np.log(variance) + error**2 / variance) / 2
            gain = level_variance / variance
            level += gain * error
            level_variance = (1 - gain) * level_variance + step_sd**2
        return total

    prior = {"first_level": (0, 5000), "step_sd": (0, 1000), "noise_sd": (1, 1000)}
    return by_metropolis(fm.Model(simulate, prior), flows, kalman_filter, (1100, 40, 120))


def warming() -> Case:
    """A trend on uncentred years, for the temperature of New Haven (datasets::nhtemp)."""
    frame = r_data("datasets", "nhtemp")
    design = np.column_stack([np.ones(len(frame)), frame["time"]])
    degrees = frame["value"].to_numpy(float)

    def log_likelihood(theta: Array) -> float:
        return _log_normal_density(degrees - design @ theta[:2], theta[2])

    model = linear_model(design, [stats.norm(0, 1000), stats.norm(0, 1)], stats.halfcauchy(0, 5))
    return by_metropolis(model, degrees, log_likelihood, (-20.5, 0.0369, 1.1))


def students() -> Case:
    """Two named arrays with gaps: the hand spans and heights of 237 students (MASS::survey)."""
    frame = r_data("MASS", "survey")
    spans, heights = frame["Wr.Hnd"].to_numpy(float), frame["Height"].to_numpy(float)
    has_span, has_height = np.isfinite(spans), np.isfinite(heights)

    def simulate(theta: Array, rng: Generator) -> dict[str, Array]:
        mean_span, mean_height, span_sd, height_sd, correlation = theta
        shared, own = rng.standard_normal((2, len(spans)))
        tallness = correlation * shared + (1 - correlation**2) ** 0.5 * own
        return {"span": mean_span + span_sd * shared, "height": mean_height + height_sd * tallness}

    def log_likelihood(theta: Array) -> float:
        mean_span, mean_height, span_sd, height_sd, correlation = theta
        wider, taller = spans - mean_span, heights - mean_height
        unexplained = (taller - correlation * height_sd / span_sd * wider)[has_span & has_height]
        return (
            _log_normal_density(wider[has_span], span_sd)
            + _log_normal_density(unexplained, height_sd * (1 - correlation**2) ** 0.5)
            + _log_normal_density(taller[has_height & ~has_span], height_sd)
        )

    prior = {
        "mean_span": (0, 50),
        "mean_height": (50, 300),
        "span_sd": stats.halfcauchy(0, 5),
        "height_sd": stats.halfcauchy(0, 20),
        "correlation": (-1, 1),
    }
    data, start = {"span": spans, "height": heights}, (18.7, 172, 1.9, 10, 0.6)
    return by_metropolis(fm.Model(simulate, prior), data, log_likelihood, start)
