import numpy as np
import pytest
from numba import njit
from scipy import stats

import fastmeta as fm

LABELS = ["north", "$outh$"]
PRIOR = {"base": stats.norm(0, 10), "shift": fm.Vector(stats.norm(0, 10), LABELS)}
DATA = np.array([1.0, 4.0, -2.0])


def noisy(theta, rng):
    return rng.normal(theta, 1)


@pytest.fixture(scope="module")
def estimate():
    return fm.fit(fm.Model(noisy, PRIOR), DATA, n_simulations=2000, random_state=0)


@pytest.fixture(scope="module")
def many():
    estimator = fm.train(fm.Model(noisy, PRIOR), n_simulations=4000, random_state=0)
    return estimator.estimate_many({"p": DATA, "q": -DATA})


def test_derived_quantities_have_the_exact_posterior(estimate, tmp_path):
    derived = estimate.derive(
        level=lambda base, shift: base + shift,
        gap=lambda shift: shift[..., 0] - shift[..., 1],
        above=lambda base: base > 0,
    )
    assert derived.names == ("level[north]", "level[$outh$]", "gap", "above")
    assert derived.mean == pytest.approx([4.95, -0.99, 5.94, 0.84], abs=0.15)
    assert derived.sd[:3] == pytest.approx(2**0.5, rel=0.08)
    assert len(np.unique(derived.sample(9000, 0)[:, 0])) == 9000
    assert derived.derive(twice=lambda gap: 2 * gap).sd == pytest.approx(2 * derived.sd[2])
    derived.save(tmp_path / "file")
    loaded = fm.load(tmp_path / "file")
    assert str(loaded) == str(derived) and len(loaded.plot()) == 4
    assert np.array_equal(loaded.sample(9, 0), derived.sample(9, 0))
    for call in derived.mode, lambda: derived.predict(1), lambda: derived.log_prob([0] * 4):
        with pytest.raises(ValueError, match="density"):
            call()


def test_many_data_sets_are_derived_at_once(many):
    frame = many.derive(total=lambda base, shift: base + shift.sum(axis=-1)).to_frame()
    assert frame["mean"].to_dict() == pytest.approx(
        {("p", "total"): 3, ("q", "total"): -3}, abs=0.3
    )


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({}, "needs a function"),
        ({"x": 3}, "must be a function"),
        ({"x": lambda bass: bass}, "takes 'bass'"),
        ({"x": lambda base: base.mean()}, "gave shape"),
        ({"x": lambda shift: shift / shift.sum()}, "mixes different draws"),
        ({"x": lambda base: np.log(base)}, "x is NaN or inf in 1"),
    ],
)
def test_bad_functions_are_refused(estimate, functions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimate.derive(**functions)


def test_predictions_add_the_noise_to_the_posterior(estimate, many):
    new = estimate.predict(4000, random_state=0)
    assert new.mean(axis=0) == pytest.approx(DATA, abs=0.15)
    assert new.std(axis=0) == pytest.approx(2**0.5, rel=0.07)
    assert np.array_equal(new, estimate.predict(4000, random_state=0))
    with pytest.raises(ValueError, match="takes none"):
        estimate.predict(1, inputs=[1])
    with pytest.raises(ValueError, match="one data set"):
        many.predict(1)


def test_predictions_at_new_inputs_come_from_one_call(tmp_path):
    @njit
    def grow(theta, rng, x):
        return theta[0] * np.cumsum(x) + rng.normal(0, 0.1, len(x))

    model = fm.Model(grow, {"rate": (0, 5)}, inputs=lambda rng, n: rng.random(n), size=4)
    x = np.full(4, 0.5)
    fm.fit(model, (x, 2 * x.cumsum()), n_simulations=1000, random_state=0).save(tmp_path / "file")
    loaded = fm.load(tmp_path / "file", model)
    assert loaded.predict(200).mean(axis=0) == pytest.approx([1, 2, 3, 4], abs=0.1)
    assert loaded.predict(200, inputs=[1] * 7).mean(axis=0) == pytest.approx(
        np.arange(2, 15, 2), rel=0.03
    )
    with pytest.raises(ValueError, match=r"load\(path, model\)"):
        fm.load(tmp_path / "file").predict(1)


def test_predictions_have_the_observed_length_and_replace_failures():
    def simulate(theta, rng, n):
        return np.nan if rng.random() < 0.2 else rng.poisson(theta[0], n)

    with pytest.warns(fm.SimulationWarning):
        estimator = fm.train(
            fm.Model(simulate, {"a": (1, 9)}, size=(5, 30)), n_simulations=2000, random_state=0
        )
    with pytest.warns(fm.SimulationWarning):
        new = estimator.estimate([3, 5, 4, 2, 6, 7, 4]).predict(50, random_state=0)
    assert new.shape == (50, 7) and new.dtype == np.int64


def test_the_pairs_show_the_draws_under_their_names(estimate):
    axes = estimate.plot_pairs()
    axes[0, 0].figure.canvas.draw()
    assert [ax.get_xlabel() for ax in axes[-1]] == list(estimate.names)
    assert axes[2, 0].collections[0].get_offsets().mean(axis=0).data == pytest.approx(
        [1, -2], abs=0.15
    )
    assert estimate.plot_pairs(names=["shift"]).shape == (2, 2)
    with pytest.raises(ValueError, match="'bass'"):
        estimate.plot_pairs(names=["bass"])


def test_arviz_summarises_and_plots_with_labels(many):
    import arviz

    model = fm.Model(noisy, {"base": stats.norm(0, 10), "by": fm.Vector((-9, 9), [2020, 2021])})
    data = fm.fit(model, DATA, n_simulations=1000, random_state=0).to_arviz(400)
    summary = arviz.summary(data)
    assert list(summary.index) == ["base", "by[2020]", "by[2021]"]
    assert summary["mean"].to_numpy(float) == pytest.approx(DATA, abs=0.3)
    assert arviz.plot_pair(data) is not None
    shift = many.to_arviz().posterior["shift"]
    assert float(shift.sel(dataset="q", shift_dim_0="north").mean()) == pytest.approx(-4, abs=0.3)
