"""NumPyro's NUTS with the true likelihood, run until every parameter has 1,000 effective draws.

It has its defaults, one chain, and the 1,000 steps of warm-up of its documentation's examples.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as laws
from numpyro import factor, sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from bench.real_data.case import Array, Case
from bench.real_data.measure import Run
from bench.real_data.published import kidiq_design

N_WARM_UP, N_PILOT, N_EFFECTIVE = 1000, 2000, 1000

# It samples one site for each entry of the case's prior, and returns them in that order.
Program = Callable[[], list[Any]]


def _positive_normal(mean: Any, sd: Any) -> Any:
    return laws.TruncatedNormal(mean, sd, low=0.0)


def kidiq(case: Case, archive: Path) -> Program:
    with np.load(archive) as fields:
        design, limits = kidiq_design(fields), np.array([200.0, 200, 5, 5])

    def program() -> list[Any]:
        b, sigma = sample("b", laws.Uniform(-limits, limits)), sample("sigma", laws.HalfCauchy(2.5))
        sample("scores", laws.Normal(design @ b, sigma), obs=case.data)
        return [b, sigma]

    return program


def garch(case: Case, archive: Path) -> Program:
    def program() -> list[Any]:
        mu, alpha0 = sample("mu", laws.Uniform(-20, 20)), sample("alpha0", laws.Uniform(0, 20))
        alpha1 = sample("alpha1", laws.Uniform(0, 1))
        beta1 = sample("beta1", laws.Uniform(0, 1 - alpha1))
        factor("flat on the triangle", jnp.log1p(-alpha1))

        def step(variance: Any, value: Any) -> tuple[Any, Any]:
            return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

        variances = jax.lax.scan(step, 0.25, jnp.asarray(case.data))[1]
        sample("series", laws.Normal(mu, jnp.sqrt(variances)), obs=case.data)
        return [mu, alpha0, alpha1, beta1]

    return program


def lynx_hare(case: Case, archive: Path) -> Program:
    def program() -> list[Any]:
        prior = _positive_normal(np.array([1, 0.05] * 2), np.array([0.5, 0.05] * 2))
        alpha, beta, gamma, delta = rates = sample("rates", prior)
        start = sample("start", laws.LogNormal(np.log(10), 1).expand([2]))
        sigma = sample("sigma", laws.LogNormal(-1, 1).expand([2]))

        def growth(logs: Any) -> Any:
            return jnp.array([alpha - beta * jnp.exp(logs[1]), delta * jnp.exp(logs[0]) - gamma])

        def step(logs: Any, _: None, dt: float = 0.1) -> tuple[Any, Any]:
            k1 = growth(logs)
            k2 = growth(logs + dt / 2 * k1)
            k3 = growth(logs + dt / 2 * k2)
            return logs + dt / 6 * (k1 + 2 * k2 + 2 * k3 + growth(logs + dt * k3)), logs

        path = jax.lax.scan(step, jnp.log(start), length=201)[1][::10]
        sample("pelts", laws.LogNormal(path, sigma), obs=case.data)
        return [rates, start, sigma]

    return program


def hmm(case: Case, archive: Path) -> Program:
    def program() -> list[Any]:
        to_first = sample("to_first", laws.Uniform(0, 1).expand([2]))
        low = sample("low", _positive_normal(3.0, 1.0))
        # As in posteriordb the means are ordered, or a chain may settle with the states swapped.
        high = sample("high", laws.TruncatedNormal(10.0, 1.0, low=low))
        log_moves = jnp.log(jnp.column_stack([to_first, 1 - to_first]))
        emissions = laws.Normal(jnp.array([low, high])).log_prob(case.data[:, None])

        def forward(logs: Any, emission: Any) -> tuple[Any, None]:
            return jax.nn.logsumexp(logs[:, None] + log_moves, axis=0) + emission, None

        factor("series", jax.nn.logsumexp(jax.lax.scan(forward, emissions[0], emissions[1:])[0]))
        return [to_first, low, high]

    return program


def sleep(case: Case, archive: Path) -> Program:
    times = np.array([table["Reaction"] for _, table in case.data])

    def program() -> list[Any]:
        shared = [
            sample("start", laws.Normal(300, 100)),
            sample("start_sd", laws.HalfNormal(50)),
            sample("rise", laws.Normal(0, 30)),
            sample("rise_sd", laws.HalfNormal(20)),
            sample("noise", laws.HalfNormal(50)),
        ]
        with numpyro.plate("subjects", len(times)):
            intercept = sample("intercept", laws.Normal(*shared[:2]))
            slope = sample("slope", laws.Normal(*shared[2:4]))
        means = intercept[:, None] + slope[:, None] * np.arange(times.shape[1])
        sample("times", laws.Normal(means, shared[4]), obs=times)
        return [*shared, intercept, slope]

    return program


def _draws(program: Program, n_draws: int, key: Any) -> Any:
    def model() -> None:
        numpyro.deterministic("theta", jnp.hstack(program()))

    chain = MCMC(NUTS(model), num_warmup=N_WARM_UP, num_samples=n_draws, progress_bar=False)
    chain.run(key)
    return chain.get_samples()["theta"]


def _timed(run: Callable[[Any], Any], seed: int) -> tuple[Array, float]:
    start = time.process_time()
    return np.array(run(jax.random.key(seed)), float), time.process_time() - start


def run_nuts(name: str, case: Case, archive: Path) -> Run:
    """A pilot, which is not charged, finds how many draws are needed."""
    program = globals()[name](case, archive)
    pilot, _ = _timed(partial(_draws, program, N_PILOT), 0)
    n_draws = int(N_PILOT * N_EFFECTIVE / effective_sample_size(pilot[None]).min())
    jax.clear_caches()
    run = partial(_draws, program, n_draws)
    draws, with_compiling = _timed(run, 0)
    # Each call of MCMC.run compiles again, unless the whole of it is compiled beforehand.
    _, compiled = _timed(jax.jit(run).lower(jax.random.key(0)).compile(), 0)
    return {
        "method": f"NumPyro {numpyro.__version__}",
        **case.score(draws),
        "n_draws": n_draws,
        "cpu_seconds": round(compiled, 2),
        "with_compiling": round(with_compiling, 2),
    }
