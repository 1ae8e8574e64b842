import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmeta as fm
from bench.accuracy import real_models
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.decentred import Decentred, NormalLikelihood

X = np.array([1.0, 2.0, 3.0])


def noisy(theta, rng):
    return rng.normal(theta, 1)


def draws(prior, n=20_000):
    return fm.Model(noisy, prior).sample_prior(n, 0)


@pytest.fixture(scope="module")
def schools():
    model = real_models.hierarchy(real_models.SCHOOL_ERRORS)
    return model, fm.fit(model, real_models.SCHOOL_EFFECTS, n_simulations=4000, random_state=0)


def test_eight_schools_has_the_exact_posterior_down_to_the_neck(schools):
    mean, sd = real_models.exact_hierarchy(real_models.SCHOOL_ERRORS, real_models.SCHOOL_EFFECTS)
    assert schools[1].names[:3] == ("mu", "tau", "effect[0]")
    assert (schools[1].mean - mean) / sd == pytest.approx(0, abs=0.15)
    assert schools[1].sd == pytest.approx(sd, rel=0.15)
    mu, tau, effect = (every := schools[1].sample(10_000, 0)).T[:3]
    assert len(np.unique(every, axis=0)) == 10_000
    assert np.mean(tau < 0.5) == pytest.approx(0.094, abs=0.025)
    assert np.std(((effect - mu) / tau)[tau < 0.5]) == pytest.approx(1, abs=0.1)


def test_a_file_keeps_the_draws_and_asks_for_the_functions(schools, tmp_path):
    model, estimate = schools
    estimate.save(tmp_path / "first")
    fm.load(tmp_path / "first").save(tmp_path / "second")
    bare, whole = fm.load(tmp_path / "second"), fm.load(tmp_path / "second", model)
    assert np.array_equal(bare.sample(50, 1), estimate.sample(50, 1))
    assert whole.log_prob(estimate.mean) == estimate.log_prob(estimate.mean)
    with pytest.raises(ValueError, match=r"load\(path, model\)"):
        bare.log_prob(estimate.mean)
    other = {**model.prior, "effect": fm.Vector(lambda mu, tau: stats.norm(mu, 2 * tau), 8)}
    with pytest.raises(ValueError, match="functions in the model's prior"):
        fm.load(tmp_path / "first", fm.Model(model.simulate, other))


def test_an_estimate_s_vector_is_a_prior_under_its_name(schools):
    model = pickle.loads(pickle.dumps(fm.Model(noisy, {("effect", "tau"): schools[1]})))
    theta = model.sample_prior(4000, 0)
    assert model.names == (*schools[1].names[2:], "tau") and theta[:, -1].min() >= 0
    assert theta[:, :-1].std(axis=0) == pytest.approx(schools[1].sd[2:], rel=0.1)


def test_a_hierarchy_takes_another_prior(schools):
    model, estimate = schools
    narrow = estimate.with_prior({**model.prior, "tau": stats.halfnorm(scale=0.1)})
    precision = 1 / 25 + (real_models.SCHOOL_ERRORS**-2).sum()
    assert narrow.mean[1] == pytest.approx(0.08, abs=0.01)
    assert narrow.sd[2:] == pytest.approx(precision**-0.5, rel=0.1)


@pytest.mark.parametrize(
    ("function", "mean"),
    [
        (lambda a: stats.norm(a, 0.1), lambda a: a + 0 * X),
        (lambda a: stats.norm(a * X, 0.1), lambda a: a * X),
        (lambda a: stats.norm(a[:, None] * X, 0.1), lambda a: a * X),
        (lambda a, sd=0.1: stats.Normal(mu=a, sigma=sd), lambda a: a + 0 * X),
        (lambda a, v: stats.norm(a + v, 0.1), lambda a: a + X),
        (lambda a, v: stats.norm(v.sum(axis=-1), 0.1 + 0 * a), lambda a: 6 + 0 * a),
        (lambda a: (a - 0.1 * 3**0.5, a + 0.1 * 3**0.5), lambda a: a + 0 * X),
    ],
)
@pytest.mark.parametrize("n", [3, 3000])
def test_a_vector_follows_its_function_however_that_broadcasts(function, mean, n):
    prior = {"b": fm.Vector(function, 3), "a": (0, 9), "v": fm.Vector(stats.norm(X, 1e-9), 3)}
    theta = draws(prior, n)
    errors = theta[:, :3] - mean(theta[:, [3]])
    assert abs(errors).max() < 0.5
    if n > 3:
        assert np.cov(errors.T) == pytest.approx(0.01 * np.eye(3), abs=0.001)


@pytest.mark.parametrize(
    "function",
    [lambda a: stats.gamma(3, scale=a), lambda a: stats.beta(a, 2), lambda a: (a, a**2 + 1)],
)
def test_decentring_has_its_inverse_and_its_slope(function):
    prior = fm.Model(noisy, {"a": (1, 3), "b": function})._prior
    theta = prior.sample(50, np.random.default_rng(0))
    change = Decentred(prior.support, tuple(prior.dependents), (NormalLikelihood(0.4, 0.7),))
    moved, log_slopes = change.forward(theta)
    assert change.backward(moved)[0] == pytest.approx(theta)
    step = change.backward(moved + np.array([0, 1e-6]))[0] - theta
    assert np.log(step[:, 1] / 1e-6) == pytest.approx(log_slopes, abs=1e-4)


def test_decentring_frees_groups_from_their_parents_however_much_data_each_has():
    rng, noise = np.random.default_rng(0), np.geomspace(0.05, 50, 12)
    mu, tau = rng.normal(size=(2, 4000, 1))
    tau, data = np.exp(tau), rng.normal(0, np.hypot(1, noise))
    share = tau**2 / (tau**2 + noise**2)
    exact = rng.standard_normal(share.shape)
    theta = np.hstack([mu, tau, mu + share * (data - mu) + np.sqrt(share) * noise * exact])
    prior = real_models.hierarchy(noise)._prior
    moved = Decentred.best(theta, prior.support, tuple(prior.dependents)).forward(theta)[0]
    assert np.sqrt(np.square(moved[:, 2:] - exact).mean(axis=0)).max() < 0.15


@pytest.mark.parametrize("method", ["fit", "local", "density"])
def test_bounds_that_move_are_kept_and_shape_the_posterior(method, tmp_path):
    model, data = fm.Model(noisy, {"top": (0, 4), "x": lambda top: (0, top)}), [1.5, 2.0]
    top, x = (points := real_models.grid((0, 4, 400), (0, 4, 400))).T
    logs = np.where(x < top, -np.log(top) - np.square(points - data).sum(axis=1) / 2, -np.inf)
    mean, sd = real_models.moments(points, logs)
    if method == "fit":
        estimate = fm.fit(model, data, n_simulations=2000, random_state=0)
    else:
        estimate = fm.train(model, n_simulations=5000, method=method, random_state=0).estimate(data)
    estimate.save(tmp_path / "file")
    assert (estimate.mean - mean) / sd == pytest.approx(0, abs=0.2)
    for each in estimate, fm.load(tmp_path / "file"), fm.load(tmp_path / "file", model):
        assert (np.diff(each.sample(2000, 0)) <= 1e-9).all()


def test_whole_numbers_may_depend_on_others():
    n, k = draws({"n": stats.randint(1, 9), "k": lambda n: stats.binom(n, 0.5)}).T
    assert (k <= n).all() and not np.any(k % 1)
    assert k.mean() == pytest.approx(2.25, abs=0.05)


def test_a_vector_takes_labels_and_joint_priors():
    prior = {"w": fm.Vector(stats.dirichlet([1, 1]), ["a", "b"]), "y": fm.Vector((0, 1), [2020])}
    assert fm.Model(noisy, prior).names == ("w[a]", "w[b]", "y[2020]")
    assert draws(prior)[:, :2].sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"a": lambda b: stats.norm(b), "b": lambda a: stats.norm(a)}, "cycle: (a → b|b → a)"),
        ({"a": lambda a: stats.norm(a)}, "cycle: a → a"),
        ({"a": (0, 1), "b": lambda aa: stats.norm(aa)}, "'b' takes 'aa'"),
        ({"a": (0, 1), "b": lambda a: a + 1}, "must return a univariate"),
        ({"a": (0, 1), "b": lambda a: stats.norm(1 if a > 0 else 2)}, "array of many values"),
        ({"a": fm.Vector((0, 1), 3), "b": lambda a: stats.norm(a.mean())}, "mixes different"),
        ({"a": (0, 1), "b": lambda a: stats.norm(0, a / a.max())}, "mixes different"),
        ({"a": (-1, 1), "b": lambda a: stats.norm(0, a)}, "invalid arguments at a=-"),
        ({"a": (0, 1), ("b", "c"): lambda a: stats.norm(a)}, "one name or a Vector"),
        ({"a": fm.Vector(stats.norm([0, 1]), 3)}, "for 3 elements"),
        ({"a": fm.Vector((0, 1), ["x", "x"])}, "twice"),
        ({("a", "b"): np.ones((20, 2))}, "at least 100 draws"),
        ({("a", "b"): np.arange(400.5).repeat(2).reshape(-1, 2) / 7}, "no density"),
    ],
)
def test_bad_priors_are_refused_by_name(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fm.Model(noisy, prior)


def test_draws_keep_their_shape_their_bounds_and_their_names():
    rng = np.random.default_rng(0)
    rate, side = rng.gamma(1.5, size=5000), rng.choice([1, 10], 5000)
    table = pd.DataFrame({"side": side, "x": rng.normal(3 * (side > 1), 0.4) - rate, "rate": rate})
    model = fm.Model(noisy, {("rate", "x", "side"): table})
    theta, given = model.sample_prior(20_000, 0), table[list(model.names)].to_numpy()
    assert theta[:, 0].min() >= 0 and set(theta[:, 2]) == {1, 10}
    assert np.corrcoef(theta.T) == pytest.approx(np.corrcoef(given.T), abs=0.06)
    assert np.mean(abs(theta[:, 0] + theta[:, 1] - 1.5) < 0.3) < 0.02
    assert np.array_equal(pickle.loads(pickle.dumps(model)).sample_prior(20_000, 0), theta)


def test_normal_draws_have_a_normal_density():
    prior = fm.Model(noisy, {"a": np.random.default_rng(0).normal(-3, 2, 20_000)})._prior
    logs = PriorDensity.of(prior, np.random.default_rng(0))(np.array([[-3.0], [3.0]]))
    assert logs[0] - logs[1] == pytest.approx(4.5, abs=0.15)


def test_an_estimate_as_a_prior_adds_the_data_up(tmp_path):
    options = {"n_simulations": 2000, "random_state": 0}
    first = fm.fit(fm.Model(noisy, {"a": stats.norm(), "b": stats.norm()}), [1, -2], **options)
    second = fm.fit(fm.Model(noisy, {("b", "a"): first}), [-1, 2], **options)
    assert second.mean == pytest.approx([-1, 1], abs=0.1)
    assert second.sd == pytest.approx(3**-0.5, rel=0.1)
    second.save(tmp_path / "file")
    assert fm.load(tmp_path / "file").log_prob([-1, 1]) == second.log_prob([-1, 1])
