"""The models behind the fixtures. Old files were trained on them, so add cases and change none."""

import numpy as np
import pandas as pd
from numba import njit
from scipy import stats

import fastmeta as fm

BOX = {"a": (0, 1), "b": (0, 1)}
X = np.linspace(-2, 2, 20)
SAMPLE = stats.norm(0.4, 0.6).ppf(np.linspace(0.02, 0.98, 25))


def noisy(theta, rng):
    return rng.normal(theta, 0.1)


def labelled(theta, rng):
    return pd.Series(noisy(theta, rng), ["u", "v"])


def line(theta, rng, x):
    return theta[0] * x + theta[1] * rng.standard_normal(len(x))


def normal_inputs(rng, n):
    return rng.standard_normal(n)


def sample(theta, rng, n):
    return rng.normal(theta[0], theta[1], n)


def mean_and_sd(values):
    return [values.mean(), values.std()]


def ordered(theta):
    return theta[0] < theta[1]


def trained(model, n=400, **options):
    return fm.train(model, n_simulations=n, random_state=0, **options)


def refined(model, data, method="local", **options):
    estimator = trained(model, method=method)
    return estimator.refine(data, n_simulations=400, random_state=0, **options).estimator


def simulated_elsewhere(model, _):
    theta = model.sample_prior(400, random_state=0)
    rows = noisy(theta, np.random.default_rng(0))
    return fm.from_simulations(theta, rows, prior=model.prior, random_state=0)


SUPERVISED = fm.Model(line, {"slope": (-2, 2), "sd": (0.1, 1)}, inputs=normal_inputs, size=20)
PAIR = (X, 0.7 * X + 0.4 * np.cos(9 * X))
SIZED = fm.Model(sample, {"mu": (-1, 1), "sd": (0.2, 1)}, size=(10, 60), statistics=mean_and_sd)


def summed(theta, rng):
    return rng.normal([theta[0] + theta[1], theta[0]], [1e-3, 0.3])


def curve(theta, rng):
    return rng.normal(theta[0] + theta[1] * X[::4], 0.1)


def catch(theta, rng):
    weights = rng.normal(theta[1], 0.3, rng.poisson(20 * theta[0]))
    late = rng.normal(theta[1], 0.3, 3)
    return {"weights": weights, "late": np.where(late > 0.8, np.nan, late)}


HIERARCHY = {"mu": (0, 1), "group": fm.Vector(lambda mu: stats.norm(mu, 0.2), ["x", "y"])}

# A name maps to a model, a data set, and the way from both to an estimator.
ESTIMATORS = {
    "linear": (fm.Model(noisy, BOX), [0.3, 0.6], lambda m, _: trained(m, method="linear")),
    "refined": (
        fm.Model(noisy, {"a": (-9, 9), "b": stats.lognorm(2)}),
        [0.3, 0.6],
        lambda m, data: refined(m, data, n_rounds=2),
    ),
    "supervised": (SUPERVISED, PAIR, lambda m, _: trained(m)),
    "algorithm2": (SUPERVISED, PAIR, lambda m, data: refined(m, data, "linear", radius=0.1)),
    "sizes": (SIZED, SAMPLE, lambda m, _: trained(m, 4_000)),
    "refined-size": (SIZED, SAMPLE, lambda m, data: refined(m, data, n_rounds=1)),
    "user": (
        fm.Model(sample, SIZED.prior, size=25, statistics=["moments", mean_and_sd]),
        SAMPLE,
        lambda m, _: trained(m),
    ),
    "discrete": (
        fm.Model(noisy, {"k": stats.poisson(3), "a": (0, 1)}),
        [2.1, 0.6],
        lambda m, _: trained(m),
    ),
    "dirichlet": (
        fm.Model(noisy, {("a", "b", "c"): stats.dirichlet([1, 2, 3])}),
        [0.1, 0.3, 0.6],
        lambda m, _: trained(m),
    ),
    "constraint": (
        fm.Model(labelled, BOX, constraint=ordered),
        [0.5, 0.5],
        lambda m, _: trained(m),
    ),
    "elsewhere": (fm.Model(noisy, BOX), [0.3, 0.6], simulated_elsewhere),
    "density": (
        fm.Model(noisy, {"k": stats.poisson(3), "a": (0, 1)}),
        [2.1, 0.9],
        lambda m, _: trained(m, method="density"),
    ),
    "ridges": (fm.Model(summed, BOX), [0.9, 0.3], lambda m, _: trained(m, 2_000)),
    "new-prior": (
        fm.Model(noisy, BOX),
        [0.3, 0.6],
        lambda m, data: (
            trained(m).estimate(data).with_prior(BOX | {"a": stats.beta(2, 3)}).estimator
        ),
    ),
    "gaps": (
        fm.Model(curve, BOX, missing=0.3),
        [-0.7, np.nan, 0.3, 0.8, 1.2],
        lambda m, _: trained(m),
    ),
    "named": (
        fm.Model(catch, BOX, missing="simulated"),
        {"weights": [0.2, 0.9, 0.5, 0.6, 0.4, 0.75], "late": [0.4, np.nan, 0.7]},
        lambda m, _: trained(m, 1_000),
    ),
    "hierarchy": (fm.Model(noisy, HIERARCHY), [0.5, 0.3, 0.6], lambda m, _: trained(m)),
}


def fragile(theta, rng):
    """Three shares and a whole number fail together, and two more parameters have a mirror mode."""
    values = rng.normal(np.column_stack([theta[:, :4], theta[:, 4:] ** 2]), 0.1)
    return np.where(theta[:, :1] > 0.6, np.nan, values)


EVERY_PRIOR = {
    ("a", "b", "c"): stats.dirichlet([1, 2, 3]),
    "k": stats.poisson(1),
    ("x", "y"): stats.multivariate_t([0, 0], df=9),
}
FITTED = fm.Model(fragile, EVERY_PRIOR, batched=True, constraint=lambda theta: theta[5] > 0)
FITTED_DATA = [0.3, 0.3, 0.4, 1, 1, 1]


def run_fit(checkpoint, limit=10**9):
    """Return the estimate, and how many data sets were simulated."""
    model = fm.Model(counter := Counter(noisy, limit), BOX)
    options = {"n_simulations": 400, "random_state": 0, "checkpoint": checkpoint}
    return fm.fit(model, [0.3, 0.6], **options), counter.n_rows


def figures(estimate):
    return {
        "mean": estimate.mean.tolist(),
        "sd": estimate.sd.tolist(),
        "interval": estimate.interval().tolist(),
        "fit_p_value": np.asarray(estimate.fit_p_value).tolist(),
    }


class Counter:
    """Count the data sets of a batched simulator, and interrupt it after ``limit`` of them."""

    def __init__(self, simulate, limit=10**9):
        self.simulate, self.limit, self.n_rows = simulate, limit, 0

    def __call__(self, theta, *arguments):
        if self.n_rows > self.limit:
            raise KeyboardInterrupt
        self.n_rows += len(np.atleast_2d(theta))
        return self.simulate(theta, *arguments)


# Whole numbers keep the checkpoints small once they are compressed.
def counts(theta, rng):
    values = rng.poisson(10 * theta).astype(float)
    values[rng.random(len(theta)) < 0.01] = np.nan
    return values


def uniform_draws(theta, rng):
    return np.floor(rng.uniform(0, theta, (len(theta), 8)))


@njit
def successes(theta, rng, n):
    return rng.random(n) < theta[0]


def tenths(theta, rng, n):
    return successes(theta / 10, rng, n)


def total(values):
    return [values.sum()]


RATES = {"a": stats.lognorm(1, scale=0.3), "b": (0, 1)}

# A name maps to a simulator, the rest of its model, the options of train, the number of
# simulations after which the run was interrupted, and a data set.
TRAININGS = {
    "streaming": (
        counts,
        {"prior": RATES, "constraint": ordered, "batched": True},
        {"n_simulations": 300_000},
        250_000,
        [3, 6],
    ),
    "streaming-linear": (
        counts,
        {"prior": {"a": (0, 1)}, "batched": True},
        {"n_simulations": 300_000, "method": "linear"},
        250_000,
        [3],
    ),
    "streaming-sizes": (
        successes,
        {"prior": {"a": (0, 1)}, "size": (5, 8), "statistics": total},
        {"n_simulations": 240_000},
        235_000,
        [1, 0, 0, 1, 0, 1],
    ),
    "streaming-whole": (
        tenths,
        {"prior": {"k": stats.randint(1, 10)}, "size": (5, 8), "statistics": total},
        {"n_simulations": 240_000},
        235_000,
        [1, 0, 0, 1, 0, 1],
    ),
    "streaming-whole-linear": (
        counts,
        {"prior": {"k": stats.randint(0, 3)}, "batched": True},
        {"n_simulations": 300_000, "method": "linear"},
        250_000,
        [9],
    ),
    "density": (
        counts,
        {"prior": {"k": stats.randint(0, 3)}, "batched": True},
        {"n_simulations": 270_000, "method": "density"},
        240_000,
        [15],
    ),
    "auto": (
        uniform_draws,
        {"prior": {"top": (1, 30)}, "batched": True},
        {"n_simulations": 11_000},
        8_500,
        [0, 9, 3, 4, 7, 11, 2, 6],
    ),
}


# Since version 2 a checkpoint holds θ, which takes megabytes unless it is discrete.
ONLY_IN_VERSION_1 = "streaming", "streaming-linear", "streaming-sizes"


def run_training(name, checkpoint, limit=10**9):
    """Return the estimate, and how many data sets were simulated."""
    simulate, model, options, _, data = TRAININGS[name]
    counter = Counter(simulate, limit)
    estimator = fm.train(
        fm.Model(counter, **model), checkpoint=checkpoint, random_state=0, progress=False, **options
    )
    return estimator.estimate(data), counter.n_rows


def run_prediction(checkpoint, executor=None):
    samples = np.linspace(0.05, 0.95, 40) ** 2
    options = {"n_neurons": 4, "target_error": 0.06, "sizes": [2, 5], "n_nets": 80}
    return fm.tls.predict(
        samples,
        **options,
        method="quenched",
        n_uniform=50,
        random_state=0,
        checkpoint=checkpoint,
        executor=executor,
    )
