import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from tests import models

DATA = np.arange(50) % 5


@pytest.mark.parametrize(
    "held",
    [
        list,
        tuple,
        pd.Series,
        pd.DataFrame,
        np.float32,
        np.uint8,
        lambda y: y.repeat(2)[::2],
        lambda y: np.broadcast_to(y * 1.0, 50),
        lambda y: pd.Series(y, dtype="Int64"),
    ],
)
def test_data_as_users_hold_them(normal, held):
    assert models.bits(normal.estimate(held(DATA))) == models.bits(normal.estimate(DATA * 1.0))


@pytest.mark.parametrize("held", [np.asfortranarray, np.ndarray.tolist, pd.DataFrame, iter])
def test_many_equal_one_at_a_time(normal, held):
    datasets = np.array([DATA, DATA / 2, -DATA])
    many = normal.estimate_many(held(datasets))
    assert (many.interval().shape, many.sample(7).shape, many.converged) == (
        (3, 2, 2),
        (3, 7, 2),
        None,
    )
    for i, data in enumerate(datasets):
        one = normal.estimate(data)
        assert_array_equal([one.mean, one.sd], [many.mean[i], many.sd[i]])
        assert_array_equal(one.interval(), many.interval()[i])
        assert one.fit_p_value == many.fit_p_value[i]


def test_no_data_sets(normal):
    assert normal.estimate_many([]).interval().shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.where(np.arange(50) == 3, np.nan, 1), r"NaN or inf.*index \[3\]"),
        (np.full(50, np.inf), "NaN or inf"),
        (np.ma.masked_equal(DATA, 2), "NaN or inf"),
        (DATA[:49], r"shape \(49,\).*shape \(50,\)"),
        (DATA.reshape(25, 2), "shape"),
        (DATA * 1j, "real numbers"),
        ("counts.csv", "real numbers"),
        (DATA * 1e200, "statistics of the data must be finite"),
    ],
)
def test_a_bad_observation(normal, data, message):
    for method in normal.estimate, normal.refine:
        with pytest.raises(ValueError, match=message):
            method(data)


def test_bad_arguments(normal):
    with pytest.raises(ValueError, match="leading axis"):
        normal.estimate_many(DATA)
    with pytest.raises(ValueError, match="between 0 and 1"):
        normal.estimate(DATA).interval(90)
    with pytest.raises(ValueError, match="GB"):
        normal.estimate(DATA).sample(10**12)
    with pytest.raises(TypeError, match="random_state"):
        normal.assess(random_state=0.5)


def test_draws_agree_with_the_table(normal):
    estimate = normal.estimate(DATA)
    draws, frame = estimate.sample(50_000, np.random.default_rng(0)), estimate.to_frame()
    summary = [draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, [0.05, 0.95], axis=0)]
    assert_allclose(frame[["mean", "sd", "lower", "upper"]].T, summary, atol=0.01)
    assert str(estimate).splitlines()[1].split() == ["mu", *(f"{x:.2f}" for x in frame.iloc[0, :4])]
    assert normal.estimate_many([DATA] * 9).to_frame().loc[8].equals(frame)


def test_the_plots_draw_on_given_axes(normal):
    refined = normal.refine(DATA, n_rounds=1, n_simulations=500, random_state=0)
    result = normal.assess(n_simulations=200, random_state=0)
    figure, axes = plt.subplots(5, 2)
    for draw, row in zip(
        (refined.plot, refined.plot_history, result.plot_recovery, result.plot_coverage),
        axes,
        strict=False,
    ):
        assert list(draw(row)) == list(row)
    (fit,) = refined.plot_fit(DATA, axes[4, 0], sort=True)
    assert_array_equal(
        axes[1, 0].lines[0].get_ydata(), [normal.estimate(DATA).mean[0], refined.mean[0]]
    )
    assert_array_equal(axes[3, 1].lines[-1].get_ydata(), result.coverage_by_fifth[1])
    assert_array_equal(fit.lines[-1].get_ydata(), np.sort(DATA))
    with pytest.raises(ValueError, match="needs 2 axes"):
        refined.plot(axes[0, 0])
    plt.close(figure)


def test_a_missing_extra_says_how_to_install_it(normal, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"pip install.*\[pandas\]"):
        normal.estimate(DATA).to_frame()


def test_names_stay_text():
    name = r"<b>$\oops$"
    estimate = fm.train(
        fm.Model(models.noisy_theta, {name: (0, 1)}), n_simulations=500, random_state=0
    ).estimate([0.5])
    assert "&lt;b&gt;" in estimate._repr_html_()
    (ax,) = estimate.plot()
    ax.figure.canvas.draw()  # It would raise if the name were read as mathematics.
    assert ax.get_title() == name
    plt.close(ax.figure)
