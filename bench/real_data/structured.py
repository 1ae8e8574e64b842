"""Trials, a grid, a hidden state, a change point and a panel, each with a known likelihood."""

import numpy as np
from numba import njit
from numpy.random import Generator, default_rng
from scipy import special, stats

import fastmeta as fm
from bench.real_data.case import Array, Case, r_data
from bench.real_data.exact import N_DRAWS, by_metropolis, draws_from_grid

# Bins of the decision time over the squared gap between the bounds: 200 for each choice.
_EDGES = np.geomspace(0.003, 3, 201)
_BIN_STARTS, _BIN_WIDTHS = np.tile(_EDGES[:-1], 2), np.tile(np.diff(_EDGES), 2)
_BIN_IS_UPPER = np.repeat([False, True], 200)


def _passage_density(time: Array, upper: Array, drift: float, gap: float, bias: float) -> Array:
    """Return the density with which a drifting Wiener process first meets the given bound."""
    drift, bias = np.where(upper, -drift, drift), np.where(upper, 1 - bias, bias)
    scaled = np.maximum(time, 1e-9) / gap**2
    # A sum over mirror images needs few terms at early times, and a sum of sines at late ones.
    images, waves = bias + 2 * np.arange(-2, 3)[:, None], np.pi * np.arange(1, 4)[:, None]
    early = (images * np.exp(-(images**2) / 2 / scaled)).sum(0) / np.sqrt(2 * np.pi * scaled**3)
    late = (waves * np.exp(-(waves**2) * scaled / 2) * np.sin(waves * bias)).sum(0)
    without_drift = np.where(scaled < 0.5, early, late) / gap**2
    return without_drift * np.exp(-drift * gap * bias - drift**2 * time / 2) + 1e-300


def simulate_decisions(theta: Array, rng: Generator, n: int = 100) -> Array:
    """Return n rows of a response time and a choice."""
    drift, gap, bias, delay = theta
    middles = (_BIN_STARTS + _BIN_WIDTHS / 2) * gap**2
    mass = np.cumsum(_passage_density(middles, _BIN_IS_UPPER, drift, gap, bias) * _BIN_WIDTHS)
    bins = np.searchsorted(mass, rng.random(n) * mass[-1])
    times = delay + (_BIN_STARTS[bins] + _BIN_WIDTHS[bins] * rng.random(n)) * gap**2
    return np.column_stack([times, _BIN_IS_UPPER[bins]])


def decisions(wide: bool = False) -> Case:
    """The drift-diffusion model of choices between two options, on simulated trials.

    With ``wide`` each range is 100 times as long, except that of the bias ``w``, which is a share.
    """
    prior = {"v": (-2, 2), "a": (0.5, 2), "w": (0.3, 0.7), "delay": (0.2, 1.8)}
    if wide:
        prior = {"v": (-200, 200), "a": (0.05, 150.05), "w": (0.01, 0.99), "delay": (0, 160)}
    truth = 0.8, 1.4, 0.45, 0.5
    trials = simulate_decisions(np.array(truth), default_rng(3))
    times, upper = trials[:, 0], trials[:, 1] > 0

    def log_likelihood(theta: Array) -> float:
        return np.log(_passage_density(times - theta[3], upper, *theta[:3])).sum()

    return by_metropolis(fm.Model(simulate_decisions, prior), trials, log_likelihood, truth)


def conditions() -> Case:
    """The same model with a drift for each of three conditions, which are given as inputs."""

    def inputs(rng: Generator, n: int) -> Array:
        return rng.integers(3, size=n).astype(float)

    def simulate(theta: Array, rng: Generator, x: Array) -> Array:
        trials = np.empty((len(x), 2))
        for condition, drift in enumerate(theta[:3]):
            own = x == condition
            trials[own] = simulate_decisions(np.r_[drift, theta[3], 0.5, theta[4]], rng, own.sum())
        return trials

    truth, rng = (0.3, 1.2, 2.2, 1.4, 0.35), default_rng(0)
    trials = simulate(np.array(truth), rng, x := inputs(rng, 150))

    def log_likelihood(theta: Array) -> float:
        times, drifts = trials[:, 0] - theta[4], theta[x.astype(int)]
        return np.log(_passage_density(times, trials[:, 1] > 0, drifts, theta[3], 0.5)).sum()

    prior = dict.fromkeys(["v0", "v1", "v2"], (-4, 4)) | {"a": (0.5, 2.5), "delay": (0.1, 0.8)}
    model = fm.Model(simulate, prior, inputs=inputs, size=len(x))
    return by_metropolis(model, (x, trials), log_likelihood, truth)


def field() -> Case:
    """A simulated Matérn field with noise, on a torus, where Fourier modes are independent."""
    side = 32
    laplacian = 4 * np.sin(np.pi * np.arange(side) / side) ** 2  # Its eigenvalues along one axis.

    def spectrum(theta: Array) -> Array:
        reach, sd, noise = theta
        shape = (reach**-2 + laplacian + laplacian[:, None]) ** -2
        return sd**2 * (shape / shape.mean()) + noise**2

    def simulate(theta: Array, rng: Generator) -> Array:
        white = np.fft.fft2(rng.standard_normal((side, side)))
        return np.fft.ifft2(white * np.sqrt(spectrum(theta))).real

    truth = 3, 1.2, 0.3
    grid = simulate(np.array(truth), default_rng(5))
    periodogram = abs(np.fft.fft2(grid)) ** 2 / grid.size

    def log_likelihood(theta: Array) -> float:
        variances = spectrum(theta)
        return -np.sum(np.log(variances) + periodogram / variances) / 2

    model = fm.Model(simulate, {"range": (0.5, 8), "sd": (0.2, 3), "noise": (0.05, 1)})
    return by_metropolis(model, grid, log_likelihood, truth)


@njit
def _simulate_volatility(theta: Array, rng: Generator) -> Array:
    level, memory, sd = theta
    returns, state = np.empty(500), sd * rng.standard_normal()
    for day in range(len(returns)):
        returns[day] = np.exp((level + state) / 2) * rng.standard_normal()
        state = memory * state + sd * (1 - memory**2) ** 0.5 * rng.standard_normal()
    return returns


@njit
def _forward_algorithm(initial: Array, transitions: Array, emissions: Array) -> float:
    """Return the log likelihood of a hidden Markov chain, given a row of emissions per step."""
    belief, total = initial, 0.0
    for emission in emissions:
        joint = belief * emission + 1e-300
        total += np.log(joint.sum())
        belief = joint @ transitions / joint.sum()
    return total


def volatility() -> Case:
    """Stochastic volatility, for 500 daily returns of the pound in dollars (Ecdat::Garch)."""
    returns = 100 * np.diff(np.log(r_data("Ecdat", "Garch")["bp"].to_numpy()[:501]))
    states = np.linspace(-4.5, 4.5, 50)  # The hidden log variance, standardised.
    initial = special.softmax(-(states**2) / 2)

    def log_likelihood(theta: Array) -> float:
        level, memory, sd = theta
        jumps, variances = states - memory * states[:, None], np.exp(level + sd * states)
        transitions = special.softmax(-(jumps**2) / 2 / (1 - memory**2), axis=1)
        emissions = np.exp(np.outer(returns**2, -0.5 / variances)) / np.sqrt(variances)
        return _forward_algorithm(initial, transitions, emissions)

    model = fm.Model(_simulate_volatility, {"level": (-4, 2), "memory": (0, 0.98), "sd": (0.1, 2)})
    return by_metropolis(model, returns, log_likelihood, (-1, 0.8, 0.7))


def change_point(counts: Array, times: Array, name: str, rates: tuple[float, float]) -> Case:
    """Make a case of Poisson counts at consecutive whole times, whose rate changes once.

    The time of the change has many small modes, so it is drawn by enumeration. Given that time,
    each rate has a gamma law cut to the prior's range.
    """

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.poisson(np.where(times < theta[0], theta[1], theta[2]))

    def draw() -> Array:
        rng, n_before = default_rng(0), np.arange(1, len(counts))
        sum_before = np.cumsum(counts)[:-1]
        shape = 1 + np.array([sum_before, counts.sum() - sum_before])
        exposure = np.array([n_before, len(counts) - n_before])
        low, high = (stats.gamma.cdf(end * exposure, shape) for end in rates)
        log_mass = special.gammaln(shape) - shape * np.log(exposure) + np.log(high - low)
        split = draws_from_grid(n_before - 1, log_mass.sum(axis=0), rng)
        levels = rng.uniform(low[:, split], high[:, split])
        before, after = stats.gamma.ppf(levels, shape[:, split]) / exposure[:, split]
        return np.column_stack([times[split] + rng.random(N_DRAWS), before, after])

    prior = {name: (int(times[0]), int(times[-1])), "before": rates, "after": rates}
    return Case(fm.Model(simulate, prior), counts, draw)


def coal() -> Case:
    """Explosions in British coal mines in each year from 1851 to 1962 (boot::coal)."""
    years, dates = np.arange(1851, 1963), r_data("boot", "coal")["date"].to_numpy()
    counts = np.bincount(dates.astype(int) - years[0]).astype(float)
    return change_point(counts, years, "year", (0.05, 8))


def panel(n_people: int = 50, n_waves: int = 40) -> Case:
    """A simulated table with a stationary AR(1) series in each row."""

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        level, carry, noise = theta
        table = noise * rng.standard_normal((n_people, n_waves))
        for series in table:
            series[0] /= (1 - carry**2) ** 0.5
            for wave in range(1, n_waves):
                series[wave] += carry * series[wave - 1]
        return level + table

    truth = 1, 0.6, 0.8
    table = simulate(np.array(truth), default_rng(0))
    # These sums of products are sufficient, so the likelihood is cheap at any size.
    lagged = np.array([table[:, 1:].ravel(), table[:, :-1].ravel(), np.ones(table[:, 1:].size)])
    products = lagged @ lagged.T

    def log_likelihood(theta: Array) -> float:
        level, carry, noise = theta
        weights, fresh_share = np.array([1, -carry, level * (carry - 1)]), 1 - carry**2
        squares = weights @ products @ weights + fresh_share * np.sum((table[:, 0] - level) ** 2)
        log_scales = table.size * np.log(noise) - n_people * np.log(fresh_share) / 2
        return -log_scales - squares / 2 / noise**2

    model = fm.Model(simulate, {"level": (-3, 3), "carry": (-0.9, 0.9), "noise": (0.2, 2)})
    return by_metropolis(model, table, log_likelihood, truth)
