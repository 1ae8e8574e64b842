"""Eleven models of posteriordb, with its data and its reference draws.

They are read from a NumPy archive. It has each field of a data set as ``data/<data set>/<field>``,
and draws of shape (n, p) as ``draws/<posterior>``, under posteriordb's names. The columns are in
the order of the priors here. A flat prior of posteriordb becomes a wide uniform one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy import stats

import fastmeta as fm
from bench.real_data.case import Array, Case

Archive = Mapping[str, Array]


def _fields(archive: Archive, data_set: str) -> dict[str, Array]:
    prefix = f"data/{data_set}/"
    return {key.removeprefix(prefix): archive[key] for key in archive if key.startswith(prefix)}


def _case(model: fm.Model, data: Array, archive: Archive, posterior: str) -> Case:
    draws = archive[f"draws/{posterior}"].astype(float)
    return Case(model, data, lambda: draws)


def _positive_normal(mean: float, sd: float) -> Any:
    return stats.truncnorm(-mean / sd, np.inf, loc=mean, scale=sd)


def linear_model(design: Array, coefficient_priors: list, noise_prior: Any) -> fm.Model:
    """Return a regression with normal noise on a fixed design."""
    design = np.ascontiguousarray(design, float)

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        coefficients, sigma = theta[:-1].copy(), theta[-1]
        return design @ coefficients + sigma * rng.standard_normal(len(design))

    prior = {f"b{i}": law for i, law in enumerate(coefficient_priors)}
    return fm.Model(simulate, {**prior, "sigma": noise_prior})


def kidiq_design(archive: Archive) -> Array:
    school, iq = archive["data/kidiq/mom_hs"], archive["data/kidiq/mom_iq"]
    return np.column_stack([np.ones(len(iq)), school, iq, school * iq])


def kidiq(archive: Archive) -> Case:
    """Children's test scores, by their mothers' schooling and IQ and the product of the two."""
    design, scores = kidiq_design(archive), archive["data/kidiq/kid_score"]
    model = linear_model(design, [(-200, 200)] * 2 + [(-5, 5)] * 2, stats.halfcauchy(0, 2.5))
    return _case(model, scores, archive, "kidiq-kidscore_interaction")


def nes(archive: Archive) -> Case:
    """Party identification in the American election study of 1992, with nine coefficients."""
    fields = _fields(archive, "nes1992")
    party = fields["partyid7"]
    columns = [np.ones(len(party)), fields["real_ideo"], fields["race_adj"]]
    columns += [fields["age_discrete"] == group for group in (2, 3, 4)]
    columns += [fields["educ1"], fields["gender"], fields["income"]]
    model = linear_model(np.column_stack(columns), [(-10, 10)] * len(columns), (0.01, 10))
    return _case(model, party, archive, "nes1992-nes")


def blr(archive: Archive, widen: float = 1) -> Case:
    """A regression on five correlated predictors. The prior is all but flat at the posterior."""
    fields, scale = _fields(archive, "sblrc"), 10 * widen
    model = linear_model(fields["X"], [stats.norm(0, scale)] * 5, stats.halfnorm(0, scale))
    return _case(model, fields["y"], archive, "sblrc-blr")


@njit
def _simulate_arma(theta: Array, rng: Generator) -> Array:
    mu, phi, carry, sigma = theta
    shocks, series = sigma * rng.standard_normal(200), np.empty(200)
    series[0] = mu * (1 + phi) + shocks[0]
    for t in range(1, len(series)):
        series[t] = mu + phi * series[t - 1] + carry * shocks[t - 1] + shocks[t]
    return series


def arma(archive: Archive) -> Case:
    """ARMA(1, 1). Most of the prior gives a series that explodes."""
    prior = {
        "mu": stats.norm(0, 10),
        "phi": stats.norm(0, 2),
        "theta": stats.truncnorm(-0.5, 0.5, scale=2),
        "sigma": stats.halfcauchy(0, 2.5),
    }
    return _case(fm.Model(_simulate_arma, prior), archive["data/arma/y"], archive, "arma-arma11")


@njit
def _simulate_garch(theta: Array, rng: Generator) -> Array:
    mu, alpha0, alpha1, beta1 = theta
    series, variance = np.empty(200), 0.25
    for t in range(len(series)):
        series[t] = mu + variance**0.5 * rng.standard_normal()
        variance = alpha0 + alpha1 * (series[t] - mu) ** 2 + beta1 * variance
    return series


@njit
def _is_stationary(theta: Array) -> bool:
    return theta[2] + theta[3] < 1


def garch(archive: Archive, widen: float = 1) -> Case:
    """GARCH(1, 1). Stationarity bounds the last two parameters, so they cannot be widened."""
    limit = 20 * widen
    prior = {"mu": (-limit, limit), "alpha0": (0, limit), "alpha1": (0, 1), "beta1": (0, 1)}
    model = fm.Model(_simulate_garch, prior, constraint=_is_stationary)
    return _case(model, archive["data/garch/y"], archive, "garch-garch11")


@njit
def _simulate_hmm(theta: Array, rng: Generator) -> Array:
    chance_of_first_state, means = theta[:2], theta[2:]
    series, state = np.empty(100), rng.integers(0, 2)
    for t in range(len(series)):
        series[t] = rng.normal(means[state], 1)
        state = 1 if rng.random() > chance_of_first_state[state] else 0
    return series


def hmm(archive: Archive) -> Case:
    """A Markov chain of two states, seen through normal noise."""
    prior = {"p11": (0, 1), "p21": (0, 1), "mu1": _positive_normal(3, 1), "mu2": stats.norm(10, 1)}
    series = archive["data/hmm_example/y"]
    return _case(fm.Model(_simulate_hmm, prior), series, archive, "hmm_example-hmm_example")


@njit
def _simulate_mixture(theta: Array, rng: Generator) -> Array:
    means, sds, share = theta[:2], theta[2:4], theta[4]
    values = np.empty(1000)
    for i in range(len(values)):
        component = 0 if rng.random() < share else 1
        values[i] = rng.normal(means[component], sds[component])
    return values


@njit
def _means_are_ordered(theta: Array) -> bool:
    return theta[0] < theta[1]


def mixture(archive: Archive) -> Case:
    """Two normal components."""
    prior = {
        "mu": fm.Vector(stats.norm(0, 2), 2),
        "sigma": fm.Vector(stats.halfnorm(0, 2), 2),
        "share": stats.beta(5, 5),
    }
    model = fm.Model(_simulate_mixture, prior, constraint=_means_are_ordered)
    name = "low_dim_gauss_mix"
    return _case(model, archive[f"data/{name}/y"], archive, f"{name}-{name}")


@njit
def _growth_rates(log_hares: float, log_lynx: float, theta: Array) -> tuple[float, float]:
    return theta[0] - theta[1] * np.exp(log_lynx), theta[3] * np.exp(log_hares) - theta[2]


@njit
def _simulate_lynx_hare(theta: Array, rng: Generator) -> Array:
    """Take ten Runge-Kutta steps a year, on the logarithms u of the hares and v of the lynx."""
    pelts, u, v, step = np.empty((21, 2)), np.log(theta[4]), np.log(theta[5]), 0.1
    for year in range(len(pelts)):
        pelts[year, 0] = np.exp(rng.normal(u, theta[6]))
        pelts[year, 1] = np.exp(rng.normal(v, theta[7]))
        for _ in range(10):
            u1, v1 = _growth_rates(u, v, theta)
            u2, v2 = _growth_rates(u + step / 2 * u1, v + step / 2 * v1, theta)
            u3, v3 = _growth_rates(u + step / 2 * u2, v + step / 2 * v2, theta)
            u4, v4 = _growth_rates(u + step * u3, v + step * v3, theta)
            u += step / 6 * (u1 + 2 * u2 + 2 * u3 + u4)
            v += step / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
    return pelts


def lynx_hare(archive: Archive) -> Case:
    """The Lotka-Volterra equations, for the pelts that the Hudson's Bay Company collected."""
    rates = [_positive_normal(1, 0.5), _positive_normal(0.05, 0.05)] * 2
    start, sigma = stats.lognorm(1, scale=10), stats.lognorm(1, scale=np.exp(-1))
    prior = dict(zip(("alpha", "beta", "gamma", "delta"), rates, strict=True))
    prior |= {"start": fm.Vector(start, 2), "sigma": fm.Vector(sigma, 2)}
    fields = _fields(archive, "hudson_lynx_hare")
    model, pelts = fm.Model(_simulate_lynx_hare, prior), np.vstack([fields["y_init"], fields["y"]])
    return _case(model, pelts, archive, "hudson_lynx_hare-lotka_volterra")


def absorption(archive: Archive) -> Case:
    """A drug in one compartment, with first-order uptake and Michaelis-Menten elimination."""
    name = "one_comp_mm_elim_abs"
    fields = _fields(archive, name)
    times, dose, volume = fields["times"], float(fields["D"]), float(fields["V"])

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        uptake, half_saturation, top_rate, sigma = theta
        measured, level, now = np.empty(len(times)), 0.0, 0.0
        for i in range(len(times)):
            step = (times[i] - now) / 50
            for _ in range(50):
                # Half of a step's uptake enters before its decay and half after. Unlike Euler's
                # method, this stays positive for the huge rates that the prior allows.
                taken_up = dose / volume * (np.exp(-uptake * now) - np.exp(-uptake * (now + step)))
                level += taken_up / 2
                level *= np.exp(-step * top_rate / volume / (half_saturation + level))
                level += taken_up / 2
                now += step
            measured[i] = level * np.exp(sigma * rng.standard_normal())
        return measured

    prior = {parameter: stats.halfcauchy() for parameter in ("ka", "Km", "Vm", "sigma")}
    return _case(fm.Model(simulate, prior), fields["C_hat"], archive, f"{name}-{name}")


def gp_counts(archive: Archive) -> Case:
    """Poisson counts whose log rate is a Gaussian process."""
    fields = _fields(archive, "gp_pois_regr")
    squared_distances, n = np.subtract.outer(fields["x"], fields["x"]) ** 2, len(fields["x"])

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        rho, alpha = theta
        covariance = alpha**2 * np.exp(-squared_distances / 2 / rho**2) + 1e-9 * np.eye(n)
        log_rates = np.linalg.cholesky(covariance) @ rng.standard_normal(n)
        return np.array([rng.poisson(rate) for rate in np.exp(np.minimum(log_rates, 30))])

    prior = {"rho": stats.gamma(25, scale=0.25), "alpha": stats.halfnorm(0, 2)}
    return _case(fm.Model(simulate, prior), fields["k"], archive, "gp_pois_regr-gp_pois_regr")


def schools(archive: Archive) -> Case:
    """The effects of coaching in eight schools, each measured with a known error."""
    fields = _fields(archive, "eight_schools")
    errors = fields["sigma"]

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        return theta[: len(errors)] + errors * rng.standard_normal(len(errors))

    prior = {
        "effect": fm.Vector(lambda mu, tau: stats.norm(mu, tau), len(errors)),
        "mu": stats.norm(0, 5),
        "tau": stats.halfcauchy(0, 5),
    }
    posterior = "eight_schools-eight_schools_noncentered"
    return _case(fm.Model(simulate, prior), fields["y"], archive, posterior)
